"""Fingerprints of Python objects: digests of their code and data that are equal in every process."""

import dis
import hashlib
import inspect
import random
import site
import sys
import sysconfig
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from more_itertools import peekable
from torch import Tensor, nn

FINGERPRINT_LENGTH = 12  # hexadecimal digits
MAX_DEPTH = 64  # of nested objects, so that a linked structure cannot exceed the recursion limit
SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)
RNG_TYPES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1]))
# These depend on where a function is defined, such as in a module or a notebook cell, and not on what it computes.
IGNORED_OPCODES = {"COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL", "RESUME"}
BASE_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))

# A slot is a location that can change: (id of an object, one of its keys or attributes, or None for the whole object).
Slot = tuple[int, Hashable]
SlotDigests = dict[Slot, tuple[object, str]]  # each entry references its object, so that the id is not reused

ABSENT = "absent"  # the initial digest of an entry that a run added
_run_time_slots: SlotDigests = {}  # the slots that a run has changed, with their digests before that run


def compute_fingerprint(value: object, ignores_initial_parameters: bool = False) -> str:
    """Return a digest of `value` and of everything that it references. Library code contributes only its name.

    `ignores_initial_parameters` omits the values of trainable parameters, which differ whenever a module is rebuilt.
    """
    return _Hasher(ignores_initial_parameters).hash_value(value)[:FINGERPRINT_LENGTH]


@cache
def compute_code_checksum(target: Hashable) -> str:
    """Return the fingerprint that the class or function `target` had when this process first used it."""
    return compute_fingerprint(target, ignores_initial_parameters=True)


@contextmanager
def ignore_state_changes(value: object, ignores_initial_parameters: bool = False) -> Iterator[None]:
    """Treat whatever the block changes in `value`, such as a call counter, as unchanged in later fingerprints."""
    hasher = _Hasher(ignores_initial_parameters)
    hasher.hash_value(value)
    try:
        yield
    finally:
        _Hasher(ignores_initial_parameters, hasher.digests).hash_value(value)


def is_library_module(module_name: object) -> bool:
    """Return whether `module_name` names a module of the standard library, of an installed package, or of deepvfa."""
    if module_name == "__main__" or not isinstance(module_name, str):
        return False
    path = getattr(sys.modules.get(module_name), "__file__", None)
    if path is None:
        return module_name.partition(".")[0] in (*sys.stdlib_module_names, "torch", "numpy")
    return any(Path(path).is_relative_to(directory) for directory in LIBRARY_DIRECTORIES)


def _hash_parts(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class _Hasher:
    """One traversal of an object graph. Slots that differ from `initial_digests` are added to `_run_time_slots`."""

    def __init__(self, ignores_initial_parameters: bool, initial_digests: SlotDigests | None = None) -> None:
        self.digests: SlotDigests = {}
        self._ignores_initial_parameters, self._initial_digests = ignores_initial_parameters, initial_digests or {}
        self._depth = 0

    def hash_value(self, value: object) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) in SCALAR_TYPES:
            return _hash_parts(value)
        return self._hash_slot(value, None, lambda: _hash_parts(self._describe_object(value)))

    def _hash_entry(self, owner: object, key: Hashable, value: object) -> str:
        return self._hash_slot(owner, ("entry", key), lambda: self.hash_value(value))

    def _hash_entries(self, owner: object, entries: Mapping[Any, Any]) -> list[tuple[str, str]]:
        if (id(owner), None) in self._initial_digests:
            for slot in {(id(owner), ("entry", key)) for key in entries} - self._initial_digests.keys():
                _run_time_slots.setdefault(slot, (owner, ABSENT))
        keys = sorted(entries, key=self.hash_value)
        digests = [(self.hash_value(key), self._hash_entry(owner, key, entries[key])) for key in keys]
        return [pair for pair in digests if pair[1] != ABSENT]

    def _hash_items(self, items: Iterable[object]) -> list[object]:
        values = (item.item() if isinstance(item, np.generic) else item for item in items)
        return [value if type(value) in SCALAR_TYPES else [self.hash_value(value)] for value in values]

    def _hash_slot(self, owner: object, key: Hashable, compute_digest: Callable[[], str]) -> str:
        slot = (id(owner), key)
        if known := _run_time_slots.get(slot) or self.digests.get(slot):
            return known[1]
        if self._depth >= MAX_DEPTH:
            return "too deep"
        self.digests[slot] = (owner, "cycle")
        self._depth += 1
        digest = compute_digest()
        self._depth -= 1
        if (initial := self._initial_digests.get(slot)) and initial[1] != digest:
            # The initial digest is returned, so that only the innermost slot that changed counts as run-time state.
            _run_time_slots[slot], digest = initial, initial[1]
        self.digests[slot] = (owner, digest)
        return digest

    def _describe_object(self, value: Any) -> object:
        """Return a value whose repr identifies `value`."""
        match value:
            case _ if isinstance(value, RNG_TYPES):
                return type(value).__name__
            case nn.Parameter(requires_grad=True) if self._ignores_initial_parameters:
                return None if nn.parameter.is_lazy(value) else (tuple(value.shape), str(value.dtype))
            case Tensor() | np.ndarray():
                return self._describe_array(value)
            case list() | tuple():
                return self._hash_items(value)
            case set() | frozenset():
                return sorted(map(self.hash_value, value))
            case dict():
                return self._hash_entries(value, value)
            case ModuleType():
                return value.__name__
            case type():
                return self._describe_class(value)
            case FunctionType():
                return self._describe_function(value)
            case CellType():
                return self._hash_items(_get_cell_contents(value))
            case MethodType():
                return self._hash_items([value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return self.hash_value(value.__func__)
            case property():
                return self._hash_items([value.fget, value.fset])
            case nn.Module():
                return self._describe_module(value)
        return self._describe_instance(value)

    def _describe_array(self, array: Tensor | np.ndarray) -> object:
        if isinstance(array, Tensor):
            try:
                dense = array.detach().to_dense()
                array = (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)
            except (RuntimeError, TypeError, ValueError):  # it has no data: it is lazy, or was saved during tracing
                return type(array).__name__
        if array.dtype.hasobject:
            return array.shape, self._hash_items(array.flat)
        buffers = [array.filled(0), np.ma.getmaskarray(array)] if isinstance(array, np.ma.MaskedArray) else [array]
        digests = [hashlib.sha256(np.ravel(buffer).view(np.uint8).data).hexdigest() for buffer in buffers]
        return array.shape, array.dtype.str, digests

    def _describe_module(self, module: nn.Module) -> object:
        entries = {name: value for name, value in vars(module).items() if name not in BASE_MODULE_ATTRIBUTES}
        entries |= module._buffers
        if self._ignores_initial_parameters and is_library_module(type(module).__module__):
            # A library layer's buffers are state, which can be random, such as the vectors of `spectral_norm`.
            entries = {name: value for name, value in entries.items() if not isinstance(value, Tensor)}
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]  # their keys are counters
        entries |= module._parameters | module._modules
        return self._hash_items([type(module), *hooks]), list(module._modules), self._hash_entries(module, entries)

    def _describe_class(self, cls: type) -> object:
        if is_library_module(cls.__module__):
            return cls.__module__.partition(".")[0], cls.__qualname__
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("__") or (isinstance(member, FunctionType) and "annotate" not in name)
        }
        return cls.__name__, self._hash_items(cls.__bases__), self._hash_entries(cls, members)

    def _describe_instance(self, instance: Any) -> object:
        """Describe `instance` by what `pickle` would store, or by its type if it cannot be pickled, like a file."""
        try:
            reduced = instance.__reduce_ex__(4)
        except Exception:  # `__reduce__` and `__getstate__` can raise anything
            return self.hash_value(type(instance))
        if isinstance(reduced, str):  # the name of a global, or of a decorator's result such as `functools.cache`
            return reduced, self.hash_value(getattr(instance, "__wrapped__", None))
        constructor, arguments, state, *iterators = (*reduced, None, None, None)[:5]
        return (
            self._hash_items([constructor, arguments, *(list(iterator or ()) for iterator in iterators)]),
            self._hash_entries(instance, state) if isinstance(state, dict) else self.hash_value(state),
        )

    def _describe_function(self, function: FunctionType) -> object:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library_module(function.__globals__.get("__name__")):
            # A decorator's closure holds the function that it wraps.
            return code.co_qualname, self._hash_items(cells.values())
        defaults = self._hash_items([function.__defaults__, function.__kwdefaults__])
        attributes = self._hash_entries(function, vars(function))
        return list(self._iter_tokens(code, function.__globals__, cells)), defaults, attributes

    def _iter_tokens(self, code: CodeType, namespace: dict[str, Any], cells: dict[str, CellType]) -> Iterator[object]:
        """Yield the instructions of `code`, with the value in place of each constant, global and captured variable."""
        all_instructions = [item for item in dis.get_instructions(code) if item.opname not in IGNORED_OPCODES]
        offsets, instructions = [item.offset for item in all_instructions], peekable(all_instructions)
        for instruction in instructions:
            opname, argument = instruction.opname, instruction.argval
            if inspect.iscode(argument):
                inner_cells = {name: cell for name, cell in cells.items() if name in argument.co_freevars}
                yield list(self._iter_tokens(argument, namespace, inner_cells))
            elif opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                yield self.hash_value(argument)
            elif opname in ("LOAD_GLOBAL", "LOAD_NAME") and argument in namespace:
                yield self._hash_variable(namespace, argument, namespace[argument], instructions)
            elif opname == "LOAD_DEREF" and argument in cells and (contents := _get_cell_contents(cells[argument])):
                yield self._hash_variable(cells[argument], "cell_contents", contents[0], instructions)
            elif instruction.opcode in dis.hasjrel:
                yield opname, bisect_left(offsets, argument)
            else:
                yield opname, argument if isinstance(argument, str | tuple) else instruction.arg

    def _hash_variable(self, owner: Any, key: Hashable, value: Any, instructions: "peekable[dis.Instruction]") -> str:
        """Return the digest of the variable `key` of `owner`, or of the part of it that the next `instructions` read.

        So a function that reads `args.env_id` or `config["env_id"]` does not depend on the seed beside it.
        """
        match [(item.opname, "[]" if item.argrepr == "[]" else item.argval) for item in instructions[:2]]:
            case [("LOAD_ATTR", name), *_] if _has_data_attribute(value, name):
                part, instruction_count = getattr(value, name), 1
            case [("LOAD_CONST", name), ("BINARY_OP", "[]") | ("BINARY_SUBSCR", _)] if _has_item(value, name):
                part, instruction_count = value[name], 2
            case [("LOAD_ATTR", "get"), ("LOAD_CONST", name)] if isinstance(value, Mapping):
                return self._hash_entry(value, name, value.get(name))
            case _:
                return self._hash_entry(owner, key, value)
        for _ in range(instruction_count):
            next(instructions)
        return self._hash_variable(value, name, part, instructions)


def _has_data_attribute(value: object, name: str) -> bool:
    """Return whether the attribute `name` is stored in `value`, unlike a method or property, which reads the rest."""
    return hasattr(value, name) if isinstance(value, ModuleType) else name in getattr(value, "__dict__", ())


def _has_item(value: object, key: object) -> bool:
    return isinstance(value, Mapping) and key in value


def _get_cell_contents(cell: CellType) -> list[object]:
    """Return the value of `cell` in a list, which is empty if its variable is unbound."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
