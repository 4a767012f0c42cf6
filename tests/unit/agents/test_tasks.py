"""The backups that the control and expected-update tasks build, and the columns that they store."""

import numpy as np
import pytest
import torch

from deepvfa import rules
from deepvfa.analysis import LinearPrediction
from tests.support.agents import make_control_agent
from tests.support.configs import make_toy_env_overrides
from tests.support.loops import make_loop
from tests.support.problems import build_linear_problem
from tests.support.reference import REFERENCE_VALUES, assert_matches, make_reference_batch
from tests.support.replay import get_stored_columns

CONTROL_REFERENCE = REFERENCE_VALUES["control_update"]
CONTROL_INPUTS = CONTROL_REFERENCE["inputs"]
OFF_POLICY_WALK_OVERRIDES = ["env=random_walk", "env.features=dependent", "env.policy_right=0.6"]


def compute_td_errors(agent, state, batch):
    return rules.compute_semi_gradient_update(agent.task.build_backup(state, batch), state["theta"]).delta


@pytest.mark.parametrize("algo", ["sarsa", "expected_sarsa", "q_learning"])
def test_control_td_errors_match_reference(algo, float64):
    agent, state = make_control_agent(CONTROL_INPUTS, algo, "algo.replay_capacity=0")
    batch = make_reference_batch(CONTROL_INPUTS, next_action="a_next")
    assert_matches(compute_td_errors(agent, state, batch), CONTROL_REFERENCE["delta"][algo])


@pytest.mark.slow
def test_sarsa_bootstraps_from_next_executed_action():
    loop = make_loop(
        *make_toy_env_overrides("Counter"),
        *("algo=sarsa", "algo.replay_capacity=300", "algo.epsilon_start=0.6", "algo.warmup_steps=1000"),
    )
    loop.run_steps(300)
    stored = get_stored_columns(loop)
    is_executed, continues = stored["next_action"][:-1] == stored["action"][1:], ~stored["done"][:-1]
    assert is_executed[continues].all()
    assert not is_executed[~continues].all()
    greedy_action = loop.agent.network(loop.states[0]["agent"]["theta"], stored["next_observation"]).argmax(-1)
    torch.testing.assert_close(stored["next_chance"], torch.where(stored["next_action"] == greedy_action, 0.7, 0.3))


def test_sarsa_weights_replayed_next_action_by_current_probability(float64):
    agent, state = make_control_agent(CONTROL_INPUTS, "sarsa", "algo.replay_capacity=10")
    batch = make_reference_batch(CONTROL_INPUTS) | {"next_chance": torch.full((4,), 0.5)}
    errors = [compute_td_errors(agent, state, batch | {"next_action": torch.full((4,), action)}) for action in (0, 1)]
    assert_matches(sum(errors) / 2, CONTROL_REFERENCE["delta"]["expected_sarsa"])


def test_greedy_column_marks_greedy_actions_for_watkins_cutoff():
    loop, greedy_flags = make_loop("algo=q_lambda", "algo.lr=0", "num_envs=8"), []
    for _ in range(5):
        loop.run_steps(8)
        stored = get_stored_columns(loop)
        greedy_action = loop.agent.network(loop.states[0]["agent"]["theta"], stored["observation"]).argmax(-1)
        assert torch.equal(stored["greedy"], stored["action"] == greedy_action)
        greedy_flags += stored["greedy"].tolist()
    assert set(greedy_flags) == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td", "gtd2", "tdc"])
def test_expected_updates_match_reference_on_baird(algo, float64):
    loop = make_loop("env=baird", f"algo={algo}", "algo.expected=true", mode="traced")
    loop.run_steps(1000)
    assert_matches(loop.states[0]["agent"]["theta"], REFERENCE_VALUES["problems"]["baird"][f"theta_{algo}"])


@pytest.mark.slow
def test_normalized_expected_td_diverges_at_known_rate_on_spiral():
    loop = make_loop("env=spiral", "algo=td", "algo.expected=true", "algo.lr=0.5")
    loop.run_steps(100)
    assert loop.states[0]["agent"]["theta"].item() == pytest.approx(19.9, abs=0.05)


@pytest.mark.parametrize(
    ("overrides", "compute_fixed_point"),
    [
        (["algo=td"], LinearPrediction.theta_td),
        (["algo=tdc"], LinearPrediction.theta_td),
        (["algo=monte_carlo"], LinearPrediction.theta_mc),
        (["algo=td_lambda", "algo.lam=0.5"], lambda linear: linear.theta_td(0.5)),
        (["algo=residual_gradient"], LinearPrediction.theta_msbe),
    ],
)
def test_expected_update_is_zero_only_at_fixed_point(overrides, compute_fixed_point, float64):
    _, linear, _ = build_linear_problem(*OFF_POLICY_WALK_OVERRIDES)
    for offset in (0, 0.01):
        theta0 = compute_fixed_point(linear) + offset
        loop = make_loop(*OFF_POLICY_WALK_OVERRIDES, *overrides, "algo.expected=true", f"+env.theta0={theta0.tolist()}")
        loop.run_steps(3)
        is_stationary = np.abs(loop.states[0]["agent"]["theta"].numpy() - theta0).max() < 1e-12
        assert is_stationary == (offset == 0)


def measure_mean_direction(*overrides):
    """Return the mean update direction of theta over 60 updates, with theta fixed."""
    loop, recorded_directions = make_loop(*overrides, "algo.lr=0", "num_envs=4096"), []
    loop.states[0]["agent"].get("w", torch.zeros(3)).fill_(1)
    loop.run_steps(60 * 4096)  # burn-in, until the states follow the stationary distribution
    apply_update = loop.agent.apply_update

    def spy_update(state, directions):
        recorded_directions.append(directions.theta)
        return apply_update(state, directions)

    loop.agent.apply_update = spy_update
    loop.run_steps(60 * 4096)
    return torch.stack(recorded_directions).mean(0)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td", "gtd2", "residual_gradient", "td_lambda"])
def test_sampled_updates_average_to_expected_update(algo):
    overrides = [*OFF_POLICY_WALK_OVERRIDES, f"algo={algo}", "+env.theta0=[2,-1,0.5]"]
    sampled = measure_mean_direction(*overrides, "algo.expected=false")
    expected = measure_mean_direction(*overrides, "algo.expected=true")
    assert (sampled - expected).norm() < 0.03 * expected.norm()
