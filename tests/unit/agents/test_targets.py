"""The action weights of each bootstrap target, against closed forms."""

import torch

from deepvfa.agents.exploration import EpsilonGreedyExploration
from deepvfa.agents.targets import DoubleTarget, ExpectedTarget, GreedyTarget, ImportanceSampledTarget, SampledTarget

NEXT_Q = torch.tensor([[1.0, 3.0, 2.0], [5.0, 5.0, -1.0]])
# Epsilon is 0.3 at this step, so the greedy action has probability 0.8 and each other action 0.1.
STATE = {
    "steps": torch.tensor(50),
    "hyper": {"epsilon_start": 0.5, "epsilon_end": 0.1, "epsilon_steps": torch.tensor(100)},
}


def test_greedy_target_selects_first_maximum():
    assert GreedyTarget().compute_action_weights(STATE, {}, NEXT_Q).tolist() == [[0, 1, 0], [1, 0, 0]]


def test_double_target_selects_with_online_values_of_next_observation():
    target = DoubleTarget(lambda state, observation: -observation)
    batch = {"next_observation": torch.tensor([[0.0, 1.0, 2.0], [2.0, 1.0, 0.0]])}
    assert target.compute_action_weights(STATE, batch, NEXT_Q).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_expected_target_returns_epsilon_greedy_probabilities_without_gradient():
    next_q = NEXT_Q.clone().requires_grad_()
    weights = ExpectedTarget(EpsilonGreedyExploration()).compute_action_weights(STATE, {}, next_q)
    torch.testing.assert_close(weights, torch.tensor([[0.1, 0.8, 0.1], [0.8, 0.1, 0.1]]))
    assert not weights.requires_grad


def test_sampled_target_selects_stored_next_action():
    batch = {"next_action": torch.tensor([2, 1])}
    assert SampledTarget().compute_action_weights(STATE, batch, NEXT_Q).tolist() == [[0, 0, 1], [0, 1, 0]]


def test_importance_sampled_target_scales_next_action_by_probability_ratio():
    batch = {"next_action": torch.tensor([1, 2]), "next_chance": torch.tensor([0.4, 0.5])}
    weights = ImportanceSampledTarget(EpsilonGreedyExploration()).compute_action_weights(STATE, batch, NEXT_Q)
    torch.testing.assert_close(weights, torch.tensor([[0, 0.8 / 0.4, 0], [0, 0, 0.1 / 0.5]]))
