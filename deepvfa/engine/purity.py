"""Tests whether custom code is pure: a function of its tensor arguments only, so that one trace represents it."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deepvfa.core.global_rng import seed_global_rngs, serialize_global_rngs
from deepvfa.engine.python_state import PythonSnapshot

# Calls into these packages have no input or effect besides their arguments, except for `IMPURE_PREFIXES`.
PURE_PACKAGES = {"deepvfa", "einops", "numpy", "torch"} | {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum", "fractions"),
    *("functools", "itertools", "math", "operator", "re", "statistics", "types", "typing", "warnings"),
}
IMPURE_PREFIXES = (
    *(f"builtins.{name}" for name in ("breakpoint", "eval", "exec", "globals", "input", "open", "print")),
    *("numpy.random.", "numpy.load", "numpy.save", "torch.random.", "torch.serialization.", "torch.C.Generator"),
)
HOST_READS = {
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.equal, Tensor.allclose),
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__, torch.equal, torch.allclose),
}
MONITORING_TOOL_ID = 4  # `sys.monitoring` reserves 0, 1, 2 and 5 for debuggers, coverage, profilers and optimizers
_MONITORING_LOCK = threading.Lock()


def find_impurity(snapshot: PythonSnapshot, trials: Iterable[Callable[[], object]], device: torch.device) -> str | None:
    """Run `trials`, which call the code in `snapshot`, and return why it is impure, as a verb phrase, or None.

    The recorded variables and the global generators are restored after each trial.
    """
    if snapshot.iterator_names:  # a trial would advance it irreversibly
        return f"refers to the iterator '{snapshot.iterator_names[0]}'"
    reasons: list[str] = []
    for trial in trials:
        with snapshot.restore_on_exit(), seed_global_rngs(0, device):
            rng_states = serialize_global_rngs(device)
            with _monitor_calls(snapshot.code_objects, reasons), _RecordHostReadsMode(reasons):
                trial()
            if name := snapshot.find_changed_variable():
                reasons.append(f"changes '{name}'")
            if serialize_global_rngs(device) != rng_states:
                reasons.append("samples from a global random number generator")
    return next(iter(reasons), None)


@contextmanager
def _monitor_calls(code_objects: set[CodeType], reasons: list[str]) -> Iterator[None]:
    """Within the block, append to `reasons` whenever one of `code_objects` calls a function that may be impure."""
    monitoring, thread_id = sys.monitoring, threading.get_ident()

    def check_call(code: CodeType, offset: int, function: object, first_argument: object) -> None:
        if threading.get_ident() == thread_id and (name := _find_impure_function(function, code_objects)):
            reasons.append(f"calls {name}")

    with _MONITORING_LOCK:
        monitoring.use_tool_id(MONITORING_TOOL_ID, "deepvfa")
        monitoring.register_callback(MONITORING_TOOL_ID, monitoring.events.CALL, check_call)
        try:
            for code in code_objects:
                monitoring.set_local_events(MONITORING_TOOL_ID, code, monitoring.events.CALL)
            yield
        finally:
            for code in code_objects:
                monitoring.set_local_events(MONITORING_TOOL_ID, code, monitoring.events.NO_EVENTS)
            monitoring.free_tool_id(MONITORING_TOOL_ID)


def _find_impure_function(function: Any, monitored_code: set[CodeType]) -> str | None:
    """Return the qualified name of `function`, or None if it is known to be pure or its own calls are monitored."""
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):  # a class is as pure as its constructor
        function = function.__init__ if inspect.isfunction(function.__init__) else function  # type: ignore[misc]
    elif not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    function = inspect.unwrap(function)
    if getattr(function, "__code__", None) in monitored_code or (isinstance(function, type) and _is_record(function)):
        return None
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module_name = getattr(function, "__module__", None)
    if module_name is None:  # a method that is implemented in C
        module_name = owner.__name__ if isinstance(owner, ModuleType) else _get_class(owner).__module__
    name = ".".join(part.lstrip("_") for part in f"{module_name}.{getattr(function, '__qualname__', '')}".split("."))
    return None if name.partition(".")[0] in PURE_PACKAGES and not name.startswith(IMPURE_PREFIXES) else name


def _is_record(cls: type) -> bool:
    """Return whether `cls` is a named tuple, or a Python class without a constructor, such as an exception."""
    return issubclass(cls, tuple | BaseException) or (cls.__new__ is object.__new__)


def _get_class(owner: object) -> type:
    return owner if isinstance(owner, type) else type(owner)


class _RecordHostReadsMode(TorchFunctionMode):
    """Appends to `reasons` whenever a tensor's values are read into Python."""

    def __init__(self, reasons: list[str]) -> None:
        super().__init__()
        self._reasons = reasons

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in HOST_READS:
            self._reasons.append(f"reads a tensor's values into Python, with {func.__name__}")
        return func(*args, **kwargs or {})
