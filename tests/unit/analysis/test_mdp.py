import numpy as np
import pytest

import deepvfa
from deepvfa.analysis import FiniteMDP
from tests.support.reference import REFERENCE_VALUES, assert_matches


def test_optimal_action_values_match_reference():
    expected = REFERENCE_VALUES["finite_mdp"]
    inputs = expected["inputs"]
    mdp = FiniteMDP(inputs["p"], inputs["reward"])
    assert_matches(mdp.optimal_action_values(inputs["gamma"]), expected["q_optimal"])


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        ([[0.5, 0.5]], [0], r"transitions should have shape \[S, A, S \+ K\]"),
        ([[[1, 0]], [[0.5, 0.4]]], [[0], [0]], r"transitions\[1, 0\] should hold probabilities"),
        ([[[1]]], [[np.nan]], r"rewards\[0, 0\] is not finite"),
        ([[[1]]], [0, 0], "rewards should have shape"),
        ([[[1]], [[1, 0]]], [0], "rectangular array"),
    ],
)
def test_finite_mdp_raises_input_error_for_invalid_array(transitions, rewards, message):
    with pytest.raises(deepvfa.InputError, match=message):
        FiniteMDP(transitions, rewards)
