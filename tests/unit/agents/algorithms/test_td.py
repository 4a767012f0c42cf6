"""Semi-gradient and residual-gradient updates, against reference values."""

import pytest

from tests.support.agents import (
    POLICY_CASES,
    STREAM_REFERENCE,
    make_control_agent,
    make_linear_stream_agent,
    make_stream_batch,
    update_sequentially,
)
from tests.support.reference import REFERENCE_VALUES, assert_matches, make_reference_batch

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("policy_case", POLICY_CASES)
@pytest.mark.parametrize(
    ("key", "overrides"),
    [("td0", ["algo=td"]), ("residual_single", ["algo=residual_gradient", "algo.double_sampling=false"])],
)
def test_linear_one_step_prediction_matches_reference(key, overrides, policy_case):
    agent, state = make_linear_stream_agent(*overrides)
    theta = update_sequentially(agent, state, make_stream_batch(policy_case))
    assert_matches(theta, STREAM_REFERENCE[policy_case][key])


def test_q_learning_update_matches_reference():
    expected = REFERENCE_VALUES["control_update"]
    agent, state = make_control_agent(expected["inputs"], "q_learning")
    agent.update_parameters(state, make_reference_batch(expected["inputs"]))
    assert_matches(state["theta"], expected["q_learning_theta"])
