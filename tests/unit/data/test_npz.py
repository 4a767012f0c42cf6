"""The `transitions.npz` that `save_transitions=true` writes."""

import numpy as np
import pytest
import torch

from tests.support.configs import make_toy_env_overrides
from tests.support.outputs import load_final_theta


@pytest.mark.parametrize("algo", ["q_learning", "lstd"])
def test_saved_transitions_are_in_episode_order(algo, train_short_run):
    overrides = [f"algo={algo}", "num_envs=2", "steps=10", "save_transitions=true", "eval.states=0"]
    run = train_short_run(*make_toy_env_overrides("Counter"), *overrides)
    columns = np.load(run.path / "transitions.npz")
    assert columns["observation"][:, 0].tolist() == [0, 1, 2, 0, 1] * 2
    assert columns["next_observation"][:, 0].tolist() == [1, 2, 3, 1, 2] * 2
    assert columns["truncated"].tolist() == [False, False, True, False, True] * 2
    assert columns["num_actions"] == 2


def test_saved_transitions_give_same_parameters_as_collected_transitions(train_short_run):
    overrides = ["algo=lstd", "algo.lam=0.5", "env=random_walk", "env.policy_right=0.7", "num_envs=4"]
    collecting_run = train_short_run(*overrides, "save_transitions=true")
    offline_run = train_short_run(*overrides, f"data={collecting_run.path}/transitions.npz")
    assert torch.equal(load_final_theta(offline_run), load_final_theta(collecting_run))
