import pytest
import torch

from deepvfa import rules
from deepvfa.core.rng import create_rng, sample_uniform


def test_select_greedy_action_returns_first_maximum_of_last_dimension():
    q = torch.tensor([[0.0, 2.0, 2.0], [-3.0, -2.0, -1.0], [1.0, 1.0, 1.0]])
    assert rules.select_greedy_action(q).tolist() == [1, 2, 0]
    assert rules.select_greedy_action(q[1]).tolist() == 2
    assert rules.select_greedy_action(q.expand(2, 3, 3)).tolist() == [[1, 2, 0]] * 2


def test_epsilon_greedy_matches_expected_frequencies():
    q = torch.tensor([0.0, 2.0, 2.0, 1.0]).expand(100_000, 4)
    actions = rules.sample_epsilon_greedy(q, 0.4, sample_uniform(create_rng(0, "test"), 2, len(q)))
    torch.testing.assert_close(actions.bincount() / len(q), torch.tensor([0.1, 0.7, 0.1, 0.1]), atol=0.005, rtol=0)


@pytest.mark.parametrize("num_actions", [2, 3, 6, 18, 1000])
def test_epsilon_greedy_selects_last_action_for_largest_uniform_sample(num_actions):
    uniform_samples = torch.tensor([[0.0], [1 - 2**-24]])
    assert rules.sample_epsilon_greedy(torch.zeros(1, num_actions), 1.0, uniform_samples).item() == num_actions - 1
