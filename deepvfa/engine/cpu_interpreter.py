"""Traced mode on the CPU: runs a traced graph as a list of library kernels, each bound to preallocated tensors.

Every call reuses the intermediate tensors of the first. This avoids most allocations, creates each view once, and
removes the Python overhead of modules, `torch.func` and autograd. Results are bitwise identical to eager mode.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter

from deepvfa.core.tree import State
from deepvfa.engine import private_api
from deepvfa.engine.tracing import TracedGraph, trace_step

aten = torch.ops.aten

# Replacements for operators that have no `out` parameter, in terms of operators that have one.
DECOMPOSITIONS: dict[Any, Callable[..., Tensor]] = {
    aten.__rshift__.Scalar: torch.bitwise_right_shift,
    aten.rsub.Scalar: lambda x, scalar, alpha=1: torch.sub(scalar, x, alpha=alpha),
    aten.relu.default: lambda x: x.clamp_min(0),
}
# These are bitwise identical in NumPy and PyTorch. On small arrays, NumPy takes a third of the time.
NUMPY_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_right_shift": np.right_shift,
    "eq": np.equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}
NUMPY_DTYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
MAX_NUMPY_ELEMENTS = 1024  # operations on larger tensors run in PyTorch


def build_programs(step_fns: Sequence[Callable[[State], Any]], state: State) -> list[Callable[[], Any]]:
    """Return a `PreallocatedProgram` for each of `step_fns`, bound to `state`."""
    with private_api.share_fake_mode():
        return [PreallocatedProgram(trace_step(step_fn, state, DECOMPOSITIONS)) for step_fn in step_fns]


class PreallocatedProgram:
    """Replays the kernels of a traced graph on each call. The constructor runs the graph once, to record them."""

    def __init__(self, traced: TracedGraph) -> None:
        recorder = _KernelRecorder(traced.graph)
        with torch.no_grad():
            recorder.run(*traced.arguments)
        # Constant folding: a kernel whose operands never change already ran during recording, so it is dropped.
        mutable_pointers = _get_storage_pointers(traced.arguments).union(
            *(kernel.writes for kernel in recorder.kernels if kernel.is_impure)
        )
        self._calls = []
        for kernel in recorder.kernels:
            if mutable_pointers & (kernel.reads | kernel.writes):
                mutable_pointers |= kernel.writes
                self._calls.append(kernel.call)

    def __call__(self) -> None:
        with torch.inference_mode(), np.errstate(all="ignore"):
            for call in self._calls:
                call()


class _Kernel(NamedTuple):
    """One operator call, bound to its input and output tensors."""

    call: Callable[[], Any]
    reads: set[int]  # storage addresses of the inputs
    writes: set[int]  # storage addresses of the outputs
    is_impure: bool  # whether it mutates an argument or samples random numbers


class _KernelRecorder(Interpreter):
    """Runs a graph once, and records a `_Kernel` for each operator that is not a view."""

    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.kernels: list[_Kernel] = []

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not private_api.is_operator(target):  # `getitem`, which selects one of several results
            return target(*args, **kwargs)
        operands = _detach_tensors(args)
        result = target(*args, **kwargs)
        reads, writes = _get_storage_pointers((args, kwargs)), _get_storage_pointers(result)
        if private_api.is_mutating_operator(target) and torch.Tag.inplace_view not in target.tags:
            call = _bind_numpy_kernel(operands[0], target, operands, kwargs) or partial(target, *operands, **kwargs)
            self.kernels.append(_Kernel(call, reads, writes or reads, is_impure=True))
        elif not writes <= reads:
            out = _detach_tensors(result)
            call = _bind_numpy_kernel(out, target, operands, kwargs) or _bind_out_variant(out, target, operands, kwargs)
            self.kernels.append(_Kernel(call, reads, writes, torch.Tag.nondeterministic_seeded in target.tags))
        return result


def _bind_out_variant(out: Any, operator: Any, operands: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
    """Return a function that writes `operator(*operands, **kwargs)` to `out`, without a copy where possible."""

    def compute_and_copy() -> None:
        result = operator(*operands, **kwargs)
        for destination, source in zip(out, result, strict=True) if isinstance(out, tuple | list) else [(out, result)]:
            if destination is not None:
                destination.copy_(source)

    with suppress(AttributeError, TypeError):  # there is no Python binding, or it has no `out` parameter
        kernel = partial(private_api.get_python_binding(_get_op_name(operator)), *operands, **kwargs, out=out)
        # The binding of a Python operator returns NotImplemented instead of raising TypeError.
        if _get_storage_pointers(kernel()) == _get_storage_pointers(out):
            return kernel
    return compute_and_copy


def _bind_numpy_kernel(
    out: Any, operator: Any, operands: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """Return a function that writes the result of `operator` to `out` with NumPy, or None unless that is faster."""
    tensors = private_api.list_tensors((out, operands))
    if kwargs or any(tensor.dtype not in NUMPY_DTYPES or private_api.is_zero_tensor(tensor) for tensor in tensors):
        return None
    name = _get_op_name(operator)
    match name, operands:
        case "copy_", [_, source] if out.numel() <= MAX_NUMPY_ELEMENTS and source.dtype == out.dtype:
            return partial(out.numpy().__setitem__, ..., source.numpy())
        case "index_put_", [_, [Tensor() as index], values] if values.numel() <= MAX_NUMPY_ELEMENTS:
            return partial(out.numpy().__setitem__, index.numpy(), values.numpy())
        case "index", [source, [Tensor() as index]] if out.numel() <= MAX_NUMPY_ELEMENTS and source.is_contiguous():
            return partial(source.numpy().take, index.numpy(), 0, out.numpy())  # `take` copies a strided source
        case _, [_, _] if (ufunc := NUMPY_UFUNCS.get(name.removesuffix("_"))) and out.numel() <= MAX_NUMPY_ELEMENTS:
            dtype = torch.result_type(*operands)
            has_uniform_dtype = all(getattr(operand, "dtype", dtype) == dtype for operand in operands)
            if out.dtype in (dtype, torch.bool) and has_uniform_dtype:
                arrays = [torch.as_tensor(operand, dtype=dtype).numpy() for operand in operands]
                return partial(ufunc, *arrays, out.numpy())
    return None


def _get_op_name(operator: Any) -> str:
    return operator.overloadpacket.__name__


def _detach_tensors(tensors: Any) -> Any:
    """Return aliases of `tensors` that keep their shapes if a later `squeeze_` reshapes the originals."""
    return private_api.map_tensors(Tensor.detach, tensors)


def _get_storage_pointers(tensors: Any) -> set[int]:
    """Return the storage addresses of `tensors`. Empty tensors and the zero tensors of `jvp` have none."""
    return {leaf.untyped_storage().data_ptr() for leaf in private_api.list_tensors(tensors)} - {0}
