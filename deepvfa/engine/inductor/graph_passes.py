"""Decompositions and graph passes that preserve semantics and make Inductor generate faster CPU code."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from deepvfa.engine import private_api
from deepvfa.engine.inductor.matmul import decompose_addmm, decompose_matmul

aten = torch.ops.aten

MIN_SPLIT_SUM_ELEMENTS = 4096  # shorter vectors are summed in one loop
PARTIAL_SUM_COUNT = 8
MIN_BROADCAST_FACTOR = 16  # a value that is broadcast by at least this factor is materialized
MAX_EXPRESSION_LENGTH = 40  # operators; a longer expression with several users is materialized


def _decompose_remainder(a: Tensor, b: Tensor) -> Tensor:
    """Return `a % b` for integer tensors. Inductor's lowering raises ZeroDivisionError for unused SIMD lanes."""
    return NotImplemented if a.is_floating_point() or not isinstance(b, Tensor) else a - a // b * b


def _decompose_sum(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return the sum of a long float32 vector `x`, or NotImplemented for any other tensor.

    In a single loop, each addition depends on the previous one. Adding chunks elementwise first shortens that chain.
    """
    if x.ndim != 1 or len(x) < MIN_SPLIT_SUM_ELEMENTS or x.dtype != torch.float32 or dtype:
        return NotImplemented
    divisible_length = len(x) // PARTIAL_SUM_COUNT * PARTIAL_SUM_COUNT
    return reduce(torch.add, x[:divisible_length].chunk(PARTIAL_SUM_COUNT)).sum(0) + x[divisible_length:].sum(0)


DECOMPOSITIONS: dict[Any, Callable[..., Tensor]] = {
    aten.mm.default: decompose_matmul,
    aten.bmm.default: decompose_matmul,
    aten.addmm.default: decompose_addmm,
    aten.sum.default: _decompose_sum,
    aten.remainder.Tensor: _decompose_remainder,
}


def materialize_reused_values(module: GraphModule) -> None:
    """Modify `module` so that Inductor stores the reused values that it would otherwise inline at each use.

    An inlined scalar or index is recomputed for each element. In a hash, where each round uses the previous round's
    result twice, inlining doubles the compile time with each round.
    """
    expression_lengths: dict[Node, int] = {}  # the operator count of each node's inlined expression
    for node in list(module.graph.nodes):
        if _is_pointwise(node) or _is_view(node):
            input_length = sum(expression_lengths.get(input_node, 0) for input_node in node.all_input_nodes)
            expression_lengths[node] = _is_pointwise(node) + input_length
        if _is_pointwise(node) and len(node.users) > 1 and expression_lengths[node] > MAX_EXPRESSION_LENGTH:
            users, expression_lengths[node] = list(node.users), 0
        else:
            users = [user for user in node.users if _is_broadcast_or_index_use(user, node) and _is_expensive(node)]
        if users:
            with module.graph.inserting_after(node):
                realized_node = module.graph.call_function(private_api.get_realize_operator(), (node,))
            realized_node.meta["val"] = node.meta["val"]
            for user in users:
                user.replace_input_with(node, realized_node)
    module.recompile()


def _is_broadcast_or_index_use(user: Node, node: Node) -> bool:
    """Return whether `user` uses `node` as an index, or broadcasts it by at least `MIN_BROADCAST_FACTOR`."""
    operand, result = node.meta.get("val"), user.meta.get("val")
    if not (isinstance(operand, Tensor) and isinstance(result, Tensor) and private_api.is_operator(user.target)):
        return False
    if user.target == aten.index.Tensor:
        return node is not user.args[0]
    return _is_pointwise(user) and result.numel() >= MIN_BROADCAST_FACTOR * operand.numel()


def _is_expensive(node: Node) -> bool:
    """Return whether computing `node` from the state takes more than one operator."""
    producer = _find_producer(node)
    return producer is not None and any(map(_find_producer, producer.all_input_nodes))


def _find_producer(node: Node) -> Node | None:
    """Return the operator node that computes the storage of `node`, or None if that storage is part of the state."""
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node if private_api.is_operator(node.target) and not _is_mutating(node) else None


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) and not _is_mutating(node)


def _is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False)


def _is_mutating(node: Node) -> bool:
    return private_api.is_mutating_operator(node.target)
