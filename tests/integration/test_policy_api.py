import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import deepvfa

SHORT_RUN = ["algo=q_learning", "steps=4", "num_envs=2", "eval.episodes=1", "progress=false", "device=cpu"]


def make_short_cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=7)


def build_network(shape, outputs):
    return nn.Sequential(nn.Linear(*shape, 8), nn.Tanh(), nn.Linear(8, outputs))


def test_evaluation_has_student_t_interval_and_matches_command(run_cli):
    result = deepvfa.evaluate_policy("dqn_acrobot", episodes=4)
    assert result.mean == result.returns.mean() > -150
    assert result.interval == pytest.approx(tuple(stats.ttest_1samp(result.returns, 0).confidence_interval()))
    assert f"mean      {result.mean:.5g} " in run_cli("evaluate", "dqn_acrobot", "--episodes", "4").out


def test_policy_is_evaluated_on_environment_from_python():
    assert deepvfa.evaluate_policy(deepvfa.load("dqn_cartpole"), make_short_cartpole, 2).returns.tolist() == [7, 7]


def test_policy_with_objects_from_python_is_evaluated_and_exported(tmp_path):
    run = deepvfa.train(*SHORT_RUN, env=make_short_cartpole, network=build_network, run_dir=tmp_path / "run")
    policy = deepvfa.load(run.path, network=build_network)
    with pytest.raises(deepvfa.InputError, match="pass it again, as env="):
        deepvfa.evaluate_policy(policy)
    assert deepvfa.evaluate_policy(policy, env=make_short_cartpole, episodes=2).mean == 7
    assert deepvfa.evaluate_policy(run, env="cartpole", episodes=2, network=build_network).mean > 7

    deepvfa.export_policy(policy, tmp_path / "policy.pt2")
    observation = np.float32([0.1, -0.2, 0.03, 0.4])
    _, values = torch.export.load(tmp_path / "policy.pt2").module()(torch.tensor(observation[None]))
    np.testing.assert_allclose(values[0], policy.values(observation), atol=1e-6)
    assert all(parameter.requires_grad for parameter in policy.network.parameters())


def test_truncated_atari_score_is_not_human_normalized(run_cli):
    output = run_cli("evaluate", "dqn_pong", "--episodes", 1, "eval.max_steps=5").out
    assert "max_steps=5" in output and "human" not in output
