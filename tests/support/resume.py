"""Overrides and assertions for the tests that interrupt and resume runs."""

import pytest
import torch

import deepvfa
from deepvfa.training.run import Run
from tests.support.outputs import load_final_state, read_scalar_series

COMMON_OVERRIDES = [
    "steps=120",
    "num_envs=2",
    "log_every=20",
    "eval.every=40",
    "eval.episodes=1",
    "eval.states=2",
    "device=cpu",
    "progress=false",
]
REPLAY_OVERRIDES = [
    "algo.replay_capacity=50",
    "algo.batch_size=4",
    "algo.warmup_steps=10",
    "algo.update_every=2",
    "network.hidden=[8]",
]
DQN_OVERRIDES = [*COMMON_OVERRIDES, *REPLAY_OVERRIDES, "algo.target_every=14"]


def assert_final_states_equal(resumed_directory, uninterrupted_directory):
    """Assert that two runs have bitwise identical final states, evaluation results and learning curves."""
    torch.testing.assert_close(
        load_final_state(resumed_directory), load_final_state(uninterrupted_directory), atol=0, rtol=0
    )
    resumed_run, uninterrupted_run = Run.from_directory(resumed_directory), Run.from_directory(uninterrupted_directory)
    for key in ("updates", "scores"):
        assert resumed_run.summary[key] == uninterrupted_run.summary[key]
    for tag in {"train/return", "eval/return", "error/rmsre"} & uninterrupted_run.summary["metrics"].keys():
        assert read_scalar_series(resumed_run, tag) == read_scalar_series(uninterrupted_run, tag)


def train_until_interrupted(run_directory, send_signal_at_step, *overrides, step=60):
    """Train into `run_directory` until a SIGINT at `step`, and return `run_directory`."""
    send_signal_at_step(step)
    with pytest.raises(KeyboardInterrupt):
        deepvfa.train(*overrides, run_dir=run_directory)
    return run_directory
