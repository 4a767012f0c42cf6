"""The nonlinear GTD2 and TDC directions, against reference values and finite differences."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.func import grad, jacrev

from deepvfa import analysis, rules
from deepvfa.core.spaces import EnvSpec
from deepvfa.networks import Approximator
from deepvfa.networks.grids import GridInput
from deepvfa.networks.mlp import MLP
from deepvfa.networks.nature_cnn import NatureCNN
from tests.support.reference import REFERENCE_VALUES, assert_matches

pytestmark = pytest.mark.usefixtures("float64")

RING_REFERENCE = REFERENCE_VALUES["nonlinear_mspbe"]


class RingProblem:
    """A ring of 12 states and a network of 9 parameters. With more states than parameters, h is nonzero at w*."""

    def __init__(self, on_policy):
        inputs = RING_REFERENCE["inputs"]
        transitions = np.stack([np.roll(np.eye(12), shift, axis=1) for shift in (-1, 1)], axis=1)
        target, behavior = (
            np.column_stack([1 - np.array(inputs[key]), inputs[key]]) for key in ("target_up", "behaviour_up")
        )
        mdp = analysis.FiniteMDP(transitions, inputs["reward"])
        self.exact = analysis.Prediction(mdp, inputs["gamma"], target, None if on_policy else behavior)
        self.theta, self.observations = torch.tensor(inputs["theta"]), torch.tensor(inputs["obs"])
        self.network = Approximator(lambda: MLP([2, 2, 1], "tanh"))

        # Every transition, weighted by its probability under the behavior policy.
        s, a, next_s = transitions.nonzero()
        pi, b = self.exact.policy[s, a], self.exact.behaviour[s, a]
        columns = mdp.rewards[s, a, next_s], np.full(24, inputs["gamma"]), pi / b, self.exact.d[s] * b
        self.backup = rules.Backup(
            lambda theta: self.compute_values(theta)[s],
            lambda theta: self.compute_values(theta)[next_s],
            *map(torch.tensor, columns),
        )
        bellman_error = self.exact.compute_bellman_error(self.compute_values(self.theta).numpy())
        phi = jacrev(self.compute_values)(self.theta).numpy()
        self.w_star = torch.tensor(self.exact.compute_weighted_pseudoinverse(phi) @ bellman_error)

    def compute_values(self, theta):
        return self.network(theta, self.observations)[:, 0]

    def compute_mspbe(self, theta):
        return self.exact.mspbe(self.compute_values(theta).numpy(), jacrev(self.compute_values)(theta).numpy())


def test_nonlinear_mspbe_and_gradient_match_reference():
    ring = RingProblem(on_policy=False)
    v = ring.compute_values(ring.theta).numpy()
    actual = {
        "d": ring.exact.d,
        "msve": ring.exact.msve(v),
        "msbe": ring.exact.msbe(v),
        "mspbe": ring.compute_mspbe(ring.theta),
        "w_star": ring.w_star,
        "expected_h": rules.compute_gradient_td_terms(ring.backup, ring.theta, ring.w_star)[2],
    }
    for key, value in actual.items():
        assert_matches(value, RING_REFERENCE[key])
    for variant in ("gtd2", "tdc"):
        directions = rules.compute_gradient_td_update(ring.backup, ring.theta, ring.w_star, variant)
        assert_matches(directions.theta, RING_REFERENCE["minus_half_grad_mspbe"])


@pytest.mark.parametrize("variant", ["gtd2", "tdc"])
@pytest.mark.parametrize("on_policy", [True, False])
def test_expected_direction_matches_mspbe_gradient_only_with_hessian_term(variant, on_policy):
    ring = RingProblem(on_policy)
    differences = [
        ring.compute_mspbe(ring.theta + offset) - ring.compute_mspbe(ring.theta - offset)
        for offset in 1e-5 * torch.eye(9)
    ]
    expected = -torch.tensor(differences) / 2e-5 / 2
    directions = rules.compute_gradient_td_update(ring.backup, ring.theta, ring.w_star, variant)
    h = rules.compute_gradient_td_terms(ring.backup, ring.theta, ring.w_star)[2]
    assert (directions.theta - expected).norm() < 1e-7 * expected.norm()
    assert (directions.theta + h - expected).norm() > 1e-2 * expected.norm()
    assert directions.w.norm() < 1e-12


def test_hessian_term_matches_finite_difference_for_nature_cnn():
    torch.manual_seed(0)
    grid = GridInput(EnvSpec(spaces.Box(0, 255, (2, 36, 36), "uint8"), spaces.Discrete(1)), "observation")
    network = Approximator(lambda: NatureCNN(grid, [8], 1, torch.float64))
    theta, pixels = network.init_parameters(0), torch.randint(256, (1, 2, 36, 36), dtype=torch.uint8)
    w, one = torch.randn_like(theta), torch.ones(1)
    backup = rules.Backup(*[lambda theta: network(theta, pixels)[:, 0]] * 2, one, one, 1, 1)
    phi = grad(lambda theta: backup.value(theta)[0])
    expected = (1 - phi(theta) @ w) * (phi(theta + 1e-8 * w) - phi(theta - 1e-8 * w)) / 2e-8
    assert (rules.compute_gradient_td_terms(backup, theta, w)[2] - expected).norm() < 1e-6 * expected.norm()
