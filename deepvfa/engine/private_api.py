"""Every private or experimental PyTorch interface that deepvfa uses. Check this module first after an upgrade.

Dynamo and Inductor take seconds to import, so the functions that need them import them.
"""

import importlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves, tree_map_only

# The base classes of every BatchNorm and Dropout layer.
BATCH_NORM_AND_DROPOUT_TYPES = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)

# A recurrent layer rebuilds these lists of its parameters whenever a call finds that one was replaced.
RNN_CACHE_ATTRIBUTES = ("_flat_weights", "_flat_weight_refs")

# The attributes that the matrix multiplication decompositions need, by module of `torch._inductor`.
MATMUL_LOWERING_INTERFACES = {
    "ir": ("ExternKernel.realize_input", "FixedLayout", "TensorBox.create"),
    "mkldnn_ir": ("LinearUnary", "_create_output_node"),
    "lowering": ("lowerings",),
}


# Operators and tensors


def is_operator(target: object) -> TypeGuard[OpOverload]:
    """Return whether `target`, the target of an FX node, is one overload of a PyTorch operator."""
    return isinstance(target, OpOverload)


def is_mutating_operator(target: object) -> bool:
    """Return whether `target` is an operator that writes to one of its arguments."""
    return is_operator(target) and target._schema.is_mutable


def get_python_binding(operator_name: str) -> Callable[..., Any]:
    """Return the function `torch.<operator_name>`, which takes half as long to call as `torch.ops.aten`'s.

    Raises AttributeError if the operator has none.
    """
    return getattr(torch._C._VariableFunctions, operator_name)


def is_zero_tensor(tensor: Tensor) -> bool:
    """Return whether `tensor` is one of the storage-free zeros that forward-mode differentiation creates."""
    return tensor._is_zerotensor()


def get_version(tensor: Tensor) -> int:
    """Return the number of in-place writes to `tensor`, or 0 if it was created in inference mode, which has none."""
    return 0 if tensor.is_inference() else tensor._version


def list_tensors(container: Any) -> list[Tensor]:
    """Return the tensors in `container`, which may nest tuples, lists and dicts."""
    return [leaf for leaf in tree_leaves(container) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Tensor], container: Any) -> Any:
    """Return `container` with `function` applied to each tensor in it."""
    return tree_map_only(Tensor, function, container)


# Tracing and compiling


def import_dynamo() -> None:
    """Import the package that tracing and `torch.func` load on first use."""
    importlib.import_module("torch._dynamo")


def import_compiler() -> None:
    """Import the modules that `compile_package` loads on first use."""
    importlib.import_module("torch._inductor.compile_fx")


@contextmanager
def share_fake_mode() -> Iterator[None]:
    """Within the block, `trace_function` is faster: it does not construct a `FakeTensorMode` for each graph node."""
    from torch._guards import TracingContext, tracing
    from torch._subclasses import FakeTensorMode

    with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        yield


def trace_function(function: Callable[..., Any], arguments: list[Tensor], decompositions: Any) -> GraphModule:
    """Call `function(*arguments)` once, and return the graph of the operators that it ran."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, decomposition_table=decompositions)(*arguments)


def compile_package(program: torch.export.ExportedProgram, package_path: Path, options: dict[str, Any]) -> None:
    """Compile `program` with AOTInductor and the Inductor config `options`, into the file `package_path`."""
    from torch._inductor import aoti_compile_and_package

    aoti_compile_and_package(program, package_path=str(package_path), inductor_configs=options)


def load_package(package_path: Path) -> Callable[[list[Tensor]], Any]:
    """Return the compiled program in `package_path`, as a function of its list of arguments.

    `aoti_load_package` wraps this loader in checks that take longer than the update of a small network.
    """
    return torch._C._aoti.AOTIModelPackageLoader(str(package_path), "model", True, 1, -1).run


def compile_artifact(module: GraphModule, arguments: list[Tensor]) -> bytes:
    """Compile `module` with Inductor for the layouts of `arguments`, and return the input of `load_artifact`."""
    from torch._inductor import standalone_compile

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "artifact")
        standalone_compile(module, list(arguments), dynamic_shapes="from_example_inputs").save(path=str(path))
        return path.read_bytes()


def load_artifact(artifact: bytes) -> Callable[..., Any]:
    from torch._inductor import CompiledArtifact

    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "artifact")).write_bytes(artifact)
        return CompiledArtifact.load(path=str(path))


# Controlling Inductor's code generation


def get_realize_operator() -> Callable[[Tensor], Tensor]:
    """Return the identity operator that makes Inductor store its argument, instead of recomputing it at each use."""
    importlib.import_module("torch._inductor.test_operators")  # registers the operator
    return torch.ops._inductor_test.realize.default


def force_contiguous(x: Tensor) -> Tensor:
    """Return `x` in row-major order. Inductor may ignore `Tensor.contiguous`, but not this."""
    from torch._inductor.inductor_prims import force_stride_order

    x = x.contiguous()
    return force_stride_order(x, x.stride())


def multiply_with_onednn(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b` [M, N], computed by oneDNN. a: [M, K]; b: [K, N]."""
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


@cache
def supports_onednn_matmul() -> bool:
    """Return whether PyTorch has every interface that `multiply_with_onednn` and `patch_onednn_lowering` use."""
    try:
        for module_name, attribute_names in MATMUL_LOWERING_INTERFACES.items():
            attrgetter(*attribute_names)(importlib.import_module(f"torch._inductor.{module_name}"))
        return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._linear_pointwise.default is not None
    except (ImportError, AttributeError):
        return False


@contextmanager
def patch_onednn_lowering() -> Iterator[None]:
    """Make Inductor lower `multiply_with_onednn` for operands of any layout.

    Inductor's own lowering accepts only constant weights, and copies transposed operands.
    """
    from torch._inductor import ir, lowering, mkldnn_ir

    def lower_linear(x: Any, weight: Any, *_: object) -> Any:
        operands = [ir.ExternKernel.realize_input(operand) for operand in (x, weight)]
        for operand in operands:
            operand.freeze_layout()
        layout = ir.FixedLayout(x.get_device(), x.get_dtype(), [x.get_size()[0], weight.get_size()[0]])
        kernel = mkldnn_ir.LinearUnary(layout, operands, [None, "none", [-1], ""])
        return ir.TensorBox.create(mkldnn_ir._create_output_node(kernel))

    operator = torch.ops.mkldnn._linear_pointwise.default
    original_lowering = lowering.lowerings[operator]
    lowering.lowerings[operator] = lower_linear
    try:
        yield
    finally:
        lowering.lowerings[operator] = original_lowering
