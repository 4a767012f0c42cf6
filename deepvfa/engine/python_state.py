"""Snapshots of the Python state that custom code can reach: closures, globals, attributes, containers and tensors."""

import dis
import gc
import inspect
import logging
import random
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from deepvfa.engine import private_api

# The functions of these packages keep no state that affects their results, so they are not inspected.
LIBRARY_PACKAGES = {"deepvfa", "einops", "numpy", "torch", *sys.stdlib_module_names}
SCALAR_TYPES = (bool, int, float, complex, str, bytes, np.generic)
UNINSPECTED_TYPES = (logging.Logger, RemovableHandle, CodeType)
_MISSING = object()


class _Variable(NamedTuple):
    """One mutable location, as it was when the snapshot was taken."""

    name: str
    has_changed: Callable[[], bool]
    restore: Callable[[], object]
    read: Callable[[], Any]  # returns the current value, which `write` accepts and does not modify
    write: Callable[[Any], object]


class PythonSnapshot:
    """Records everything that is reachable from `roots`, a mapping from display names to objects."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        self.code_objects: set[CodeType] = set()  # of the reachable functions outside `LIBRARY_PACKAGES`
        self.iterator_names: list[str] = []  # an iterator's position can be neither compared nor restored
        self.values: list[tuple[str, object]] = []  # every reachable object, with its name, in a deterministic order
        self._variables: list[_Variable] = []
        queue, visited_ids = deque(roots.items()), set()
        while queue:
            name, value = queue.popleft()
            is_scalar = value is None or isinstance(value, SCALAR_TYPES)
            if is_scalar or id(value) not in visited_ids:
                visited_ids.add(id(value))
                self.values.append((name, value))
                queue.extend(() if is_scalar else self._record_object(name, value))

    def find_changed_variable(self) -> str | None:
        """Return the name of a variable that no longer has its recorded value, or None."""
        return next((variable.name for variable in self._variables if variable.has_changed()), None)

    def index_variables(self) -> dict[str, _Variable]:
        """Return the variables by a key that is equal in every process: the name, and an index among equal names."""
        counts, variables = Counter[str](), {}
        for variable in self._variables:
            variables[f"{variable.name}#{counts[variable.name]}"] = variable
            counts[variable.name] += 1
        return variables

    @contextmanager
    def restore_on_exit(self) -> Iterator[None]:
        """Give each variable its recorded value when the block exits."""
        try:
            yield
        finally:
            for variable in self._variables:
                if variable.has_changed():
                    variable.restore()

    def _record_object(self, name: str, value: Any) -> Iterator[tuple[str, object]]:
        """Record the mutable locations of `value`, and yield the objects that it refers to, with their names."""
        match value:
            case _ if isinstance(value, UNINSPECTED_TYPES) or inspect.ismodule(value):
                pass  # a function records the attributes of the modules that it names
            case Tensor() | np.ndarray():
                self._record_array(name, value)
            case random.Random() if not isinstance(value, random.SystemRandom):
                self._record_generator(name, value.getstate, value.setstate)
            case np.random.RandomState() | torch.Generator():
                self._record_generator(name, value.get_state, value.set_state)
            case np.random.Generator():
                self._record_generator(
                    name, lambda: value.bit_generator.state, partial(setattr, value.bit_generator, "state")
                )
            case type():
                yield from self._record_class(value)
            case FunctionType():
                yield from self._record_function(name, value)
            case MethodType():
                yield from [(name, value.__self__), (name, value.__func__)]
            case nn.RNNBase():
                yield name, type(value)
                keys = [key for key in vars(value) if key not in private_api.RNN_CACHE_ATTRIBUTES]
                yield from self._record_attributes(f"{name}.", value, keys)
            case Iterator():
                self.iterator_names.append(name)
            case _:
                yield from self._record_instance(name, value)

    def _record_instance(self, name: str, value: Any) -> Iterator[tuple[str, object]]:
        yield name, type(value)
        if isinstance(value, dict | list | set | deque | bytearray):
            self._record_container(name, value)
        if isinstance(value, dict):
            yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
        elif isinstance(value, nn.Module):  # so that names are those of the state dict
            yield from ((f"{name}.{key}", child) for key, child in value.named_children())
        attributes = getattr(value, "__dict__", None)
        if not _is_library_object(type(value)):
            members = [member for cls in type(value).__mro__ for member in vars(cls).items()]
            slots = [key for key, member in members if isinstance(member, MemberDescriptorType) and key != "__dict__"]
            yield from self._record_attributes(f"{name}.", value, slots)
        if isinstance(attributes, dict):
            yield from self._record_attributes(f"{name}.", value, list(attributes))
            self._record_container(f"{name}.__dict__", attributes)
        if not isinstance(value, dict):  # the items of a container, or the fields of a C object such as a `partial`
            yield from ((name, item) for item in gc.get_referents(value) if item is not attributes)

    def _record_class(self, cls: type) -> Iterator[tuple[str, object]]:
        if not _is_library_object(cls):
            # A module's constructor has already run, so the state that only it refers to cannot affect a call.
            keys = [key for key in vars(cls) if not key.startswith("__") or callable(vars(cls)[key])]
            keys = [key for key in keys if key != "__init__" or not issubclass(cls, nn.Module)]
            yield from self._record_attributes(f"{cls.__name__}.", cls, keys)
            yield from ((base.__name__, base) for base in cls.__bases__)

    def _record_function(self, name: str, function: FunctionType) -> Iterator[tuple[str, object]]:
        code = function.__code__
        cells = [
            self._record_attribute(variable_name, cell, "cell_contents")
            for variable_name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        yield from cells
        # A decorator's wrapper has the `__module__` of the function that it wraps, but the globals of its own module.
        if _get_package(function.__globals__.get("__name__")) in LIBRARY_PACKAGES:
            return
        code_objects = list(_iter_code_objects(code))
        self.code_objects.update(code_objects)
        yield from [(name, function.__defaults__), (name, function.__kwdefaults__), (name, vars(function))]
        instructions = [instruction for code in code_objects for instruction in dis.get_instructions(code)]
        global_names = dict.fromkeys(item.argval for item in instructions if item.opname.endswith("_GLOBAL"))
        entries = [self._record_global(function.__globals__, name) for name in global_names]
        yield from entries

        # Of each module that the function refers to or imports, record the attributes that it may name.
        names = dict.fromkeys(name for code in code_objects for name in code.co_names)
        imported_modules = [sys.modules.get(item.argval) for item in instructions if item.opname == "IMPORT_NAME"]
        modules = [*imported_modules, *(value for _, value in [*cells, *entries])]
        namespaces, visited_ids = deque(_list_namespaces(modules)), set()
        while namespaces:
            if id(namespace := namespaces.popleft()) not in visited_ids:
                visited_ids.add(id(namespace))
                entries = [self._record_global(namespace, name) for name in names]
                namespaces.extend(_list_namespaces(value for _, value in entries))
                yield from entries

    def _record_reference(
        self, name: str, read: Callable[[], object], write: Callable[[object], object]
    ) -> tuple[str, object]:
        """Record a variable that refers to an object, or to `_MISSING` if it is unset."""
        value = read()
        self._variables.append(_Variable(name, lambda: not _is_same(read(), value), partial(write, value), read, write))
        return name, value

    def _record_global(self, namespace: dict[str, Any], name: str) -> tuple[str, object]:
        def write_global(value: object) -> None:
            namespace.pop(name) if value is _MISSING else namespace.update({name: value})

        return self._record_reference(name, partial(namespace.get, name, _MISSING), write_global)

    def _record_attributes(self, prefix: str, owner: object, keys: Iterable[str]) -> list[tuple[str, object]]:
        return [self._record_attribute(f"{prefix}{key}", owner, key) for key in keys]

    def _record_attribute(self, name: str, owner: Any, key: str) -> tuple[str, object]:
        def read_attribute() -> object:
            with suppress(AttributeError, KeyError, ValueError):  # an unset slot, a deleted attribute or an empty cell
                return vars(owner)[key] if isinstance(owner, type) else object.__getattribute__(owner, key)
            return _MISSING

        def write_attribute(value: object) -> None:
            # `object`'s methods bypass `nn.Module.__setattr__` and that of a frozen dataclass.
            base: Any = type if isinstance(owner, type) else CellType if isinstance(owner, CellType) else object
            base.__delattr__(owner, key) if value is _MISSING else base.__setattr__(owner, key, value)

        return self._record_reference(name, read_attribute, write_attribute)

    def _record_container(self, name: str, container: Any) -> None:
        def list_items() -> list[Any]:
            return [*container, *container.values()] if isinstance(container, dict) else list(container)

        def has_changed() -> bool:
            current_items = list_items()
            return len(current_items) != len(items) or not all(map(_is_same, current_items, items))

        def replace_contents(new_contents: Any) -> None:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(new_contents)

        # A dict's entry that still refers to its recorded object is omitted. That object has its own variables.
        def is_recorded(key: object, item: object) -> bool:
            return contents.get(key, _MISSING) is item and not (item is None or isinstance(item, SCALAR_TYPES))

        def read_contents() -> Any:
            if isinstance(container, dict):
                return [(key,) if is_recorded(key, item) else (key, item) for key, item in container.items()]
            return list(container)

        def write_contents(entries: Any) -> None:
            if isinstance(container, dict):
                entries = {key: item[0] if item else contents[key] for key, *item in entries if item or key in contents}
            replace_contents(entries)

        items = list_items()
        contents: Any = dict(container) if isinstance(container, dict) else list(container)
        restore = partial(replace_contents, contents)
        self._variables.append(_Variable(name, has_changed, restore, read_contents, write_contents))

    def _record_array(self, name: str, array: Tensor | np.ndarray) -> None:
        if isinstance(array, np.ndarray):
            contents, write = array.copy(), partial(np.copyto, array)
            variable = _Variable(
                name, lambda: array.tobytes() != contents.tobytes(), partial(write, contents), array.copy, write
            )
        else:
            tensor, saved, version = array.data, array.detach().clone(), private_api.get_version(array)

            def restore_tensor() -> None:
                nonlocal version
                array.data = tensor.copy_(saved)
                version = private_api.get_version(array)

            # The version counter detects a write of the same values, and the comparison a write through `data`.
            variable = _Variable(
                name,
                lambda: private_api.get_version(array) != version or not are_arrays_equal(array, saved),
                restore_tensor,
                lambda: array.detach().clone(),
                lambda value: array.data.copy_(value),
            )
        self._variables.append(variable)

    def _record_generator(self, name: str, get_state: Callable[[], Any], set_state: Callable[[Any], object]) -> None:
        def serialize_state() -> str:
            with np.printoptions(threshold=sys.maxsize):
                return repr(state.numpy() if isinstance(state := get_state(), Tensor) else state)

        serialized = serialize_state()
        self._variables.append(
            _Variable(
                name, lambda: serialize_state() != serialized, partial(set_state, get_state()), get_state, set_state
            )
        )


def are_arrays_equal(first: Tensor | np.ndarray, second: Tensor | np.ndarray) -> bool:
    """Return whether two tensors, or two NumPy arrays, have the same shape and elements. NaN equals NaN."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.asarray(first).tobytes() == np.asarray(second).tobytes()
    first, second = first.detach().to_dense(), second.detach().to_dense()
    return first.shape == second.shape and bool(((first == second) | (first.isnan() & second.isnan())).all())


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and isinstance(first, SCALAR_TYPES) and first == second)


def _get_package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _is_library_object(value: object) -> bool:
    return _get_package(getattr(value, "__module__", None)) in LIBRARY_PACKAGES


def _list_namespaces(values: Iterable[object]) -> list[dict[str, Any]]:
    """Return the globals of each of `values` that is a module outside `LIBRARY_PACKAGES`."""
    modules = [value for value in values if isinstance(value, ModuleType)]
    return [vars(module) for module in modules if _get_package(module.__name__) not in LIBRARY_PACKAGES]


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of the functions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)
