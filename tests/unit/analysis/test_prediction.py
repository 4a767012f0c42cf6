import numpy as np
import pytest

import deepvfa
from deepvfa.analysis import FiniteMDP, Prediction
from tests.support.reference import REFERENCE_VALUES, assert_matches


def test_true_values_match_reference():
    expected = REFERENCE_VALUES["finite_mdp"]
    inputs = expected["inputs"]
    exact = Prediction(FiniteMDP(inputs["p"], inputs["reward"]), inputs["gamma"], inputs["target"])
    assert_matches(exact.values, expected["v_true"])
    assert_matches(exact.action_values, expected["q_true"])
    assert_matches(exact.return_variance, expected["return_variance"])


def test_state_distribution_excludes_unreachable_states_of_periodic_chain():
    mdp = FiniteMDP([[[0, 1, 0]], [[1, 0, 0]], [[0, 0, 1]]], np.zeros((3, 1)), start=[1, 0, 0])
    assert_matches(Prediction(mdp, 0.5).d, [0.5, 0.5, 0])


@pytest.mark.parametrize(
    ("transitions", "rewards", "gamma", "policies", "message"),
    [
        ([[[1]]], [[1]], 1, [], "gamma=1 needs every episode to end"),
        (np.eye(2)[:, None], [[0], [0]], 0.5, [], "several closed sets"),
        ([[[1], [1]]], [[0, 0]], 0.5, [[[0, 1]], [[1, 0]]], "never takes action 1"),
    ],
)
def test_prediction_raises_input_error_for_ill_defined_problem(transitions, rewards, gamma, policies, message):
    with pytest.raises(deepvfa.InputError, match=message):
        Prediction(FiniteMDP(transitions, rewards), gamma, *policies)
