"""Prediction on environments without an exact model, for random and saved policies."""

import numpy as np
import pytest
import torch

import deepvfa
from deepvfa.evaluation.monte_carlo import sample_returns
from deepvfa.training.components import build_components
from tests.support.configs import make_config, make_toy_env_overrides
from tests.support.loops import make_loop
from tests.support.outputs import load_final_theta
from tests.support.replay import get_stored_columns

OFFSET_ENV_OVERRIDES = make_toy_env_overrides("Offset")


def sample_states_and_returns(*overrides):
    config = make_config("algo=td", *overrides)
    policy_pair = build_components(config).dependencies.policy_pair
    return sample_returns(config.env, config.eval, policy_pair, config.algo.gamma, config.seed)[:2]


def test_rollouts_start_from_behavior_state_distribution():
    env_overrides = make_toy_env_overrides("Counter", terminate_at=3)
    states, returns = sample_states_and_returns(*env_overrides, "algo.gamma=0.5", "eval.states=300")
    assert returns.tolist() == [[1.75, 1.5, 1][int(state)] for state in states]
    assert (states[:, 0].long().bincount() - 100).abs().max() < 30


def test_rollouts_continue_past_time_limit():
    states, returns = sample_states_and_returns(*make_toy_env_overrides("Counter"), "algo.gamma=0.9", "eval.states=30")
    assert states.max() == 2
    np.testing.assert_allclose(returns, 10, rtol=2e-3)


@pytest.mark.slow
def test_rollouts_follow_target_policy(offset_policy_path):
    _, returns = sample_states_and_returns(*OFFSET_ENV_OVERRIDES, f"policy={offset_policy_path}", "behaviour=random")
    assert returns.tolist() == [1] * 200
    _, returns = sample_states_and_returns(*OFFSET_ENV_OVERRIDES, f"behaviour={offset_policy_path}")
    assert returns.mean() == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.slow
def test_rho_is_ratio_of_target_to_behavior_probability(offset_policy_path):
    loop = make_loop(
        *(*OFFSET_ENV_OVERRIDES, "algo=td", "algo.replay_capacity=1000", "algo.warmup_steps=1000"),
        *(f"policy={offset_policy_path}", "policy_epsilon=0.3", "num_envs=20"),
        *(f"behaviour={offset_policy_path}", "behaviour_epsilon=0.9"),
    )
    loop.run_steps(1000)
    stored = get_stored_columns(loop)
    torch.testing.assert_close(stored["rho"], torch.where(stored["reward"] == 1, 0.8 / 0.4, 0.1 / 0.3))
    assert stored["reward"].mean() == pytest.approx(0.4, abs=0.05)


@pytest.mark.slow
def test_return_variance_decreases_with_rollout_count(train_short_run):
    return_variance = 2 / 9  # in every state, a random action gives reward 1 with probability 1/3
    for rollout_count in (1, 25):
        overrides = ["algo=td", "steps=1", "eval.states=60", f"eval.rollouts={rollout_count}"]
        metrics = train_short_run(*OFFSET_ENV_OVERRIDES, *overrides).summary["metrics"]
        assert metrics["error/constant_rmsre"] == pytest.approx((return_variance / rollout_count) ** 0.5, rel=0.25)


@pytest.mark.slow
def test_policy_with_incompatible_spaces_raises_input_error(offset_policy_path, train_short_run):
    with pytest.raises(deepvfa.InputError, match="was trained for Discrete"):
        train_short_run("algo=td", f"policy={offset_policy_path}")


@pytest.mark.slow
def test_tdc_parameters_are_independent_of_logging_and_evaluation(train_short_run):
    overrides = ["algo=tdc", "algo.replay_capacity=100", "steps=18", "network.hidden=[4]"]
    unevaluated_run = train_short_run(*overrides, "eval.states=0")
    evaluated_run = train_short_run(*overrides, "eval.states=5", "eval.every=6", "log_every=5")
    assert torch.equal(load_final_theta(unevaluated_run), load_final_theta(evaluated_run))


@pytest.mark.slow
def test_tdc_evaluates_saved_policy_on_atari(train_short_run):
    overrides = ["env=atari", "env.game=breakout", "env.max_frames=200", "num_envs=2", "network.hidden=[8]", "steps=10"]
    control_run = train_short_run(
        *overrides,
        *("algo=greedy_gq", "algo.replay_capacity=100", "algo.warmup_steps=4", "algo.batch_size=2", "eval.episodes=0"),
    )
    assert control_run.summary["metrics"]["gtd/hessian_ratio"] > 0
    run = train_short_run(
        *overrides, "algo=tdc", f"policy='{control_run.path}'", "behaviour=random", "algo.gamma=0.5", "eval.states=2"
    )
    assert run.summary["metrics"]["gtd/w_norm"] > 0
    assert 0 < run.summary["metrics"]["error/rmsre"] < 1
