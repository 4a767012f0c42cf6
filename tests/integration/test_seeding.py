"""What the seed determines, and what has no effect on a run."""

import pytest
import torch

from deepvfa.envs.host.vector import SerialVectorEnv
from tests.support.loops import make_loop
from tests.support.outputs import load_final_theta

GYMNASIUM_OVERRIDES = ["env=gymnasium", "env.id=CartPole-v1"]


@pytest.mark.slow
@pytest.mark.parametrize("env_overrides", [[], GYMNASIUM_OVERRIDES], ids=["tensor", "gymnasium"])
def test_parameters_are_independent_of_logging_and_evaluation(env_overrides, train_short_run):
    expected_theta = load_final_theta(train_short_run(*env_overrides, "eval.episodes=0"))
    torch.manual_seed(5)
    monitored_run = train_short_run(*env_overrides, "eval.every=30", "eval.epsilon=0.5", "log_every=7")
    assert torch.equal(load_final_theta(monitored_run), expected_theta)
    assert not torch.equal(load_final_theta(train_short_run(*env_overrides, "seed=1")), expected_theta)


def test_environment_seeds_are_distinct_across_adjacent_seeds_and_evaluation(train_short_run, monkeypatch):
    recorded_seeds, reset = [], SerialVectorEnv.reset

    def spy_reset(env, seeds):
        recorded_seeds.extend(seeds)
        return reset(env, seeds)

    monkeypatch.setattr(SerialVectorEnv, "reset", spy_reset)
    for seed in (0, 1):
        train_short_run(*GYMNASIUM_OVERRIDES, "num_envs=4", "eval.episodes=4", "steps=4", f"seed={seed}")
    # Each run first validates one environment with seed 0.
    assert len(recorded_seeds) - 2 == len(set(recorded_seeds) - {0}) == 16
    initial_observations = [make_loop("num_envs=4", f"seed={seed}").states[0]["observation"] for seed in (0, 1)]
    assert len(torch.cat(initial_observations).unique(dim=0)) == 8
