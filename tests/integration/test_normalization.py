"""`network.normalize` and `algo.normalize_rewards`, from training to the loaded policy."""

import numpy as np
import pytest
import torch

import deepvfa
from tests.support.configs import make_toy_env_overrides
from tests.support.loops import make_loop
from tests.support.replay import get_stored_transitions


@pytest.mark.slow
def test_loaded_policy_normalizes_with_statistics_of_all_observations(train_short_run):
    run = train_short_run("network.normalize=true", "num_envs=4", "save_transitions=true")
    observations = np.load(run.path / "transitions.npz")["observation"]
    normalized = deepvfa.load(run.path).network.inputs(torch.tensor(observations))
    np.testing.assert_allclose(normalized, (observations - observations.mean(0)) / observations.std(0), atol=1e-4)


@pytest.mark.slow
def test_rewards_are_scaled_by_return_std_and_values_are_unscaled(train_short_run):
    overrides = make_toy_env_overrides("Counter", terminate_at=2, reward=100)
    overrides += ["algo.normalize_rewards=true", "algo.gamma=0.5", "network=linear"]
    loop = make_loop(*overrides)
    loop.run_steps(100)
    batch = loop.agent.sample_transitions(loop.states[0]["agent"])
    assert batch["reward"].unique() == pytest.approx(100 / np.std([100, 150]))
    assert get_stored_transitions(loop).reward.unique() == 100
    policy = deepvfa.load(train_short_run(*overrides, "algo.lr=0.3", "algo.target_every=20", "steps=600").path)
    assert [*policy.values([0]), *policy.values([1])] == pytest.approx([150, 150, 100, 100], rel=0.02)


def test_qrc_lambda_shares_observation_statistics_with_secondary_network():
    loop = make_loop("algo=qrc_lambda", "network.normalize=true", "algo.kappa=0")
    loop.run_steps(20)
    agent_state = loop.states[0]["agent"]
    primary_stats, secondary_stats = (
        loop.agent.network.unflatten_parameters(agent_state[name])["inputs.moments"] for name in ("theta", "w")
    )
    assert primary_stats.all() and torch.equal(secondary_stats, primary_stats)
