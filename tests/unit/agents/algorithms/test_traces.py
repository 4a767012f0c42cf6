"""Eligibility-trace and Monte Carlo updates, against reference values and the forward view."""

import pytest
import torch
from torch.func import grad

from deepvfa import rules
from deepvfa.networks.mlp import MLP
from tests.support.agents import (
    POLICY_CASES,
    STREAM_INPUTS,
    STREAM_REFERENCE,
    make_control_agent,
    make_linear_stream_agent,
    make_prediction_agent,
    make_stream_batch,
    select_rows,
    update_sequentially,
)
from tests.support.reference import REFERENCE_VALUES, assert_matches, make_reference_batch

pytestmark = pytest.mark.usefixtures("float64")

EPISODE_ROWS = [range(3), range(3, 5), range(5, 8)]
ALPHA, GAMMA, LAM = (STREAM_INPUTS[key] for key in ("alpha", "gamma", "lam"))


def make_mlp_agent(*overrides, num_envs=1):
    return make_prediction_agent(
        STREAM_INPUTS, *overrides, network=lambda: MLP([2, 4, 1], "tanh", layer_norm=True), num_envs=num_envs
    )


def compute_lambda_returns(agent, theta, batch, lam):
    next_value = agent.network(theta, batch["next_observation"])[:, 0]
    return rules.compute_lambda_returns(
        batch["reward"], batch["discount"], next_value, batch["done"], lam, batch.get("rho")
    )


def compute_monte_carlo_returns(agent, theta, batch):
    returns, rho = compute_lambda_returns(agent, theta, batch, lam=0), batch.get("rho", torch.ones(8))
    for rows in EPISODE_ROWS:
        for t in reversed(rows[:-1]):
            returns[t] = batch["reward"][t] + GAMMA * rho[t + 1] * returns[t + 1]
    return returns


def compute_forward_view_direction(agent, theta, batch, returns, rows):
    def compute_loss(theta):
        errors = returns - agent.network(theta, batch["observation"])[:, 0]
        return (batch.get("rho", 1) * errors.square() / 2)[list(rows)].sum()

    return -grad(compute_loss)(theta)


@pytest.mark.parametrize("policy_case", POLICY_CASES)
@pytest.mark.parametrize(
    ("key", "algo", "lam"),
    [("td0", "td_lambda", 0), ("td_lam", "td_lambda", LAM), ("true_online", "true_online_td", LAM)],
)
def test_linear_trace_prediction_matches_reference(key, algo, lam, policy_case):
    agent, state = make_linear_stream_agent(f"algo={algo}", f"algo.lam={lam}")
    theta = update_sequentially(agent, state, make_stream_batch(policy_case))
    assert_matches(theta, STREAM_REFERENCE[policy_case][key])


@pytest.mark.parametrize(
    ("algo", "key"), [("sarsa_lambda", "sarsa_lam"), ("q_lambda", "watkins_q_lam"), ("qrc_lambda", "qrc_lam")]
)
def test_trace_control_matches_reference(algo, key):
    inputs, expected = REFERENCE_VALUES["control_traces"]["inputs"], REFERENCE_VALUES["control_traces"][key]
    agent, state = make_control_agent(inputs, algo, f"algo.lam={inputs['lam']}")
    state["w"] = torch.tensor(inputs["w0"])
    extra_keys = {name: {"next_action": "a_next", "greedy": "greedy"}[name] for name in agent.task.extra_fields}
    update_sequentially(agent, state, make_reference_batch(inputs, **extra_keys))
    assert_matches(state["theta"], expected["theta"] if algo == "qrc_lambda" else expected)
    assert_matches(state["w"], expected["w"] if algo == "qrc_lambda" else inputs["w0"])


@pytest.mark.parametrize("policy_case", POLICY_CASES)
def test_lambda_return_matches_reference_forward_view(policy_case):
    batch, theta0, total_direction = make_stream_batch(policy_case), torch.tensor(STREAM_INPUTS["theta0"]), 0
    for rows in EPISODE_ROWS:
        agent, state = make_linear_stream_agent("algo=lambda_return", f"algo.lam={LAM}", "algo.lr=1")
        total_direction += update_sequentially(agent, state, batch, rows) - theta0
    assert_matches(total_direction, STREAM_REFERENCE[policy_case]["forward_view_direction"])
    assert_matches(compute_lambda_returns(agent, theta0, batch, LAM), STREAM_REFERENCE[policy_case]["lam_returns"])


@pytest.mark.parametrize("policy_case", POLICY_CASES)
@pytest.mark.parametrize("algo", ["lambda_return", "monte_carlo"])
def test_episodic_agent_applies_forward_view_once_per_episode(algo, policy_case):
    agent, state = make_mlp_agent(f"algo={algo}", *(["algo.lam=0.7"] if algo == "lambda_return" else []))
    batch = make_stream_batch(policy_case)
    for rows in EPISODE_ROWS:
        theta = state["theta"].clone()
        if algo == "lambda_return":
            returns = compute_lambda_returns(agent, theta, batch, 0.7)
        else:
            returns = compute_monte_carlo_returns(agent, theta, batch)
        assert torch.equal(update_sequentially(agent, state, batch, rows[:-1]), theta)
        expected = theta + ALPHA * compute_forward_view_direction(agent, theta, batch, returns, rows)
        assert_matches(update_sequentially(agent, state, batch, rows[-1:]), expected)


def test_lambda_return_uses_episode_start_parameters_when_another_env_updates():
    agent, state = make_mlp_agent("algo=lambda_return", "algo.lam=0.7", num_envs=2)
    batch, theta = make_stream_batch("off_policy"), state["theta"].clone()
    for rows in ([0, 3], [1, 4], [2, 5]):
        agent.update_parameters(state, select_rows(batch, rows))
    returns = compute_lambda_returns(agent, theta, batch, 0.7)
    direction = compute_forward_view_direction(agent, theta, batch, returns, range(5))
    assert_matches(state["theta"], theta + ALPHA * direction)


def test_monte_carlo_skips_adam_step_within_episode():
    agent, state = make_mlp_agent("algo=monte_carlo", "optimizer=adam")
    batch = make_stream_batch("on_policy")
    previous_theta = update_sequentially(agent, state, batch, EPISODE_ROWS[0]).clone()
    assert torch.equal(update_sequentially(agent, state, batch, [3]), previous_theta)
    assert state["optimizer"]["averages"]["mean_bias"] == pytest.approx(0.1)


def test_traces_are_independent_per_env():
    batch, expected_traces = make_stream_batch("off_policy"), []
    agent, state = make_mlp_agent("algo=td_lambda", "algo.lr=0", num_envs=2)
    for rows in ([0, 5], [1, 6]):
        agent.update_parameters(state, select_rows(batch, rows))
    for rows in ([0, 1], [5, 6]):
        single_env_agent, single_env_state = make_mlp_agent("algo=td_lambda", "algo.lr=0")
        update_sequentially(single_env_agent, single_env_state, batch, rows)
        expected_traces.append(single_env_state["traces"]["z"][0])
    assert_matches(state["traces"]["z"], torch.stack(expected_traces))
