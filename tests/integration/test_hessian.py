"""`algo.hessian` and `gtd_directions(..., hessian=False)`."""

import pytest
import torch

from deepvfa.rules import gtd_directions
from deepvfa.sweeps.planner import get_batch_key
from tests.support.configs import make_config
from tests.support.loops import assert_runs_close, make_loop


@pytest.mark.parametrize(("hessian", "expected"), [(True, 2.25), (False, -4.5)])
def test_direction_matches_closed_form(hessian, expected):
    # v = theta^2 x at theta = 1, with x = 1 and x' = 2: phi = 2, phi' = 4, H = 2, and delta = 0.75 + 0.5 * 2 - 1.
    # With w = 1.5: u = 3, delta * phi - discount * u * phi' = -4.5, and h = (delta - u) * H * w = -6.75.
    theta, w, one = {"theta": torch.ones(1)}, {"theta": torch.full((1,), 1.5)}, torch.ones(1)
    direction, w_direction = gtd_directions(
        lambda theta, x: theta["theta"] ** 2 * x, theta, w, one, 0.75 * one, 0.5 * one, 2 * one, hessian=hessian
    )
    assert (direction["theta"].item(), w_direction["theta"].item()) == (expected, -4.5)


def test_runs_with_and_without_hessian_are_vectorized_together():
    overrides, variants = ["algo=gtd2", "env=spiral"], [["algo.hessian=true"], ["algo.hessian=false"]]
    assert len({get_batch_key(make_config(*overrides, *variant)) for variant in variants}) == 1
    loop = make_loop(*overrides, run_overrides=variants)
    assert_runs_close(loop, [make_loop(*overrides, *variant) for variant in variants], steps=5)
    assert not torch.equal(*(state["agent"]["theta"] for state in loop.states))
