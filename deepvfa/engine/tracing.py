"""Traces a step function of a state tree into a flat FX graph of tensor operators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.graph import CodeGen
from torch.overrides import TorchFunctionMode

from deepvfa.core.tree import State, flatten_tree, tree_map
from deepvfa.engine import private_api


class TracingError(Exception):
    """The step function does something that a static graph cannot represent."""


class TracedGraph(NamedTuple):
    """A traced step function: `graph(*arguments)` updates the state in place."""

    graph: GraphModule
    arguments: list[Tensor]  # the leaves of the state that the graph uses


def trace_step(
    step_fn: Callable[[State], Any], state: State, decompositions: dict[Any, Any] | None = None
) -> TracedGraph:
    """Run `step_fn(state)` once, and return its graph, with the operators in `decompositions` replaced.

    Tracing with real tensors resolves `vmap`, `grad` and `jvp` into plain operators, which `torch.compile`
    and tracing with fake tensors cannot do for every nesting of them.
    """

    def run_flat_step(*leaves: Tensor) -> tuple[()]:
        leaf_iterator = iter(leaves)
        with _ForbidHostReadsMode():
            step_fn(tree_map(lambda _: next(leaf_iterator), state))
        return ()

    leaves = list(flatten_tree(state).values())
    try:
        module = private_api.trace_function(run_flat_step, leaves, decompositions)
    except RuntimeError as error:
        raise TracingError(error) from error
    for node in filter(_has_data_dependent_shape, module.graph.nodes):
        raise TracingError(f"the shape of the result of {node.target} depends on the data")
    module.graph.eliminate_dead_code()

    # Each argument costs time at every call, so drop the leaves that the graph does not use.
    used_leaves = []
    for node, leaf in zip(module.graph.find_nodes(op="placeholder"), leaves, strict=True):
        if node.users:
            used_leaves.append(leaf)
        else:
            module.graph.erase_node(node)
    module.graph.set_codegen(CodeGen())
    module.recompile()
    return TracedGraph(module, used_leaves)


class _ForbidHostReadsMode(TorchFunctionMode):
    """Raises TracingError when a tensor is converted to a list or a NumPy array.

    `make_fx` rejects `item`, but would record these results as constants, which would make later calls incorrect.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise TracingError(f"the step function reads a tensor's values into Python, with {func.__name__}")
        return func(*args, **kwargs or {})


def _has_data_dependent_shape(node: Node) -> bool:
    if node.target == torch.ops.aten.index.Tensor:  # always tagged, but data-dependent only with a boolean mask
        return any(index.meta["val"].dtype == torch.bool for index in node.all_input_nodes[1:])
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())
