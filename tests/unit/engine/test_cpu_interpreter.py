"""Traced mode on the CPU, with step functions that use operators that no algorithm uses."""

import itertools
import operator
from functools import partial

import pytest
import torch

from deepvfa.core.tree import copy_tree_
from deepvfa.engine import cpu_interpreter

NUMERIC_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "gt", "ge", "lt", "le"]
BITWISE_OPERATORS = ["and_", "or_", "xor", "rshift", "lshift"]


def make_operands(shape, seed):
    values = 1 + 6 * torch.rand(shape, generator=torch.Generator().manual_seed(seed))
    return {str(dtype): values.to(dtype) for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.int64)}


def apply_operators(operands):
    """Return the result of every operator on every pair of `operands`, and on each operand and a Python scalar."""
    results = {}
    for name, (x_type, x), (y_type, y) in itertools.product(
        NUMERIC_OPERATORS + BITWISE_OPERATORS, operands.items(), [*operands.items(), ("int", 3), ("float", 0.1)]
    ):
        if name in BITWISE_OPERATORS and torch.result_type(x, y).is_floating_point:
            continue
        results[f"{x_type} {name} {y_type}"] = getattr(operator, name)(x, y)
        if not isinstance(y, torch.Tensor):
            results[f"{y_type} {name} {x_type}"] = getattr(operator, name)(y, x)
    return results


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(), (3,), (2 * cpu_interpreter.MAX_NUMPY_ELEMENTS,)], ids=str)
def test_traced_operators_match_eager_bitwise_for_all_dtype_pairs(shape):
    def step_fn(state):
        copy_tree_(state["results"], apply_operators(state["operands"]))

    state = {"operands": make_operands(shape, seed=0), "results": apply_operators(make_operands(shape, seed=0))}
    (program,) = cpu_interpreter.build_programs([step_fn], state)
    copy_tree_(state["operands"], make_operands(shape, seed=1))
    program()
    torch.testing.assert_close(state["results"], apply_operators(make_operands(shape, seed=1)), atol=0, rtol=0)


def test_traced_step_repeats_in_place_and_random_operators():
    def step_fn(state):
        counts = torch.zeros(3).index_put_((state["index"],), torch.ones(1), accumulate=True)
        state["total"].add_(2 * counts + (state["matrix"] @ state["total"])[None].squeeze_(0))
        state["index"].copy_((state["index"] + 1) % 3)
        state["noise"].copy_(torch.rand(3))

    def init_state():
        return {"index": torch.tensor([0]), "total": torch.zeros(3), "matrix": torch.eye(3), "noise": torch.zeros(3)}

    state, expected_state = init_state(), init_state()
    (traced_program,) = cpu_interpreter.build_programs([step_fn], state)
    copy_tree_(state, expected_state)
    for program in (traced_program, partial(step_fn, expected_state)):
        torch.manual_seed(0)
        for _ in range(4):
            program()
    torch.testing.assert_close(state, expected_state, atol=0, rtol=0)
