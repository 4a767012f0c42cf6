"""Training on Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
import torch

import deepvfa
from tests.support.configs import make_toy_env_overrides
from tests.support.outputs import load_final_theta

TABULAR_OVERRIDES = [
    "network=linear",
    "optimizer=sgd",
    "algo.loss=squared",
    "algo.lr=0.5",
    "algo.lr_end_factor=1",
    "algo.update_every=1",
    "algo.target_every=1",
    "algo.epsilon_end=1",
    "algo.max_grad_norm=null",
]


@pytest.mark.slow
def test_target_bootstraps_at_time_limit(train_short_run):
    env_overrides = make_toy_env_overrides("Counter", observe_count=False)
    run = train_short_run(*env_overrides, *TABULAR_OVERRIDES, "algo.gamma=0.9", "steps=500")
    np.testing.assert_allclose(deepvfa.load(run.path).values([0.0]), [10, 10], atol=0.01)


@pytest.mark.slow
def test_policy_handles_discrete_spaces_with_nonzero_start(train_short_run):
    run = train_short_run(*make_toy_env_overrides("Offset"), *TABULAR_OVERRIDES, "eval.episodes=25")
    policy = deepvfa.load(run.path)
    assert [policy.act(observation) for observation in (5, 6, 7)] == [-1, 0, 1]
    encoded_observation = torch.tensor(policy.env_spec.encode_observation(5))
    assert policy.network.inputs(encoded_observation[None])[0].tolist() == [1, 0, 0]
    assert run.summary["scores"]["final"]["returns"] == [1] * 25


@pytest.mark.slow
def test_dqn_solves_environment_with_dict_observations(train_short_run):
    overrides = ["steps=4000", "num_envs=8", "algo.update_every=8", "algo.lr=0.01"]
    assert train_short_run(*make_toy_env_overrides("SignaledCorridor"), *overrides).objective == pytest.approx(0.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "env_overrides",
    [
        make_toy_env_overrides("SignaledCorridor"),
        make_toy_env_overrides("Offset"),
        ["env=gymnasium", "env.id=CartPole-v1"],
    ],
    ids=["dict", "discrete", "box"],
)
def test_subprocess_environments_match_serial_bitwise(env_overrides, train_short_run):
    serial_run, subprocess_run = (
        train_short_run(*env_overrides, "num_envs=2", "steps=100", f"env.subprocesses={value}")
        for value in (False, True)
    )
    assert torch.equal(load_final_theta(subprocess_run), load_final_theta(serial_run))
    assert subprocess_run.objective == serial_run.objective


@pytest.mark.slow
def test_subprocess_environments_find_id_registered_at_run_time(train_short_run, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("RunTime-v0", gymnasium.spec("CartPole-v1").entry_point)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    run = train_short_run("env=gymnasium", f"env.id={spec.id}", "env.subprocesses=true", "steps=4")
    assert run.status == "finished"
