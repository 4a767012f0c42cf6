import random

import gymnasium
import numpy as np
import pytest
import torch

from deepvfa.envs.host import batch
from deepvfa.envs.host.vector import SerialVectorEnv, SubprocessVectorEnv
from tests.support.scripted_envs import ScriptedEnv, collect_steps, make_env_config

SAMPLERS = {
    "random": random.random,
    "random_gauss": random.gauss,
    "numpy": np.random.random,
    "numpy_gauss": np.random.randn,
    "torch": lambda: torch.rand(()).item(),
}


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def sample_all():
    return [sampler() for sampler in SAMPLERS.values()]


def collect_rewards(env_fn, seeds, vector_env_type=SerialVectorEnv):
    """Return the rewards [8, E]."""
    return np.array([result.reward for result in collect_steps(vector_env_type(env_fn, len(seeds)), seeds, 8)])


@pytest.mark.parametrize("name", SAMPLERS)
def test_samples_depend_only_on_environment_seed(name, monkeypatch):
    monkeypatch.setattr(batch, "RNG_MERGE_STEP", 5)

    def make_env():
        return ScriptedEnv(reward=lambda step: SAMPLERS[name]() if step == 4 else 0.0)  # first used after 3 steps

    rewards = collect_rewards(make_env, [1, 2])
    assert len(set(rewards[[3, 7]].flat)) == 4
    np.testing.assert_array_equal(collect_rewards(make_env, [1, 2], SubprocessVectorEnv), rewards)
    np.testing.assert_array_equal(collect_rewards(make_env, [2])[:, 0], rewards[:, 1])


def test_unused_states_are_merged_and_stay_reproducible(monkeypatch):
    def make_env():
        return ScriptedEnv(reward=lambda step: sum(sample_all()) if step == 4 else 0.0)

    expected = collect_rewards(make_env, [1])[[3, 7], 0]
    monkeypatch.setattr(batch, "RNG_MERGE_STEP", 2)
    np.testing.assert_array_equal(collect_rewards(make_env, [1, 2])[3], expected)


def test_environment_that_seeds_global_rngs_gets_their_unchanged_sequences():
    def make_env():
        return ScriptedEnv(observation=lambda step: [step or seed_all(7) or 0], reward=lambda _: sum(sample_all()))

    seed_all(7)
    expected = [sum(sample_all()) for _ in range(4)] * 2
    assert collect_rewards(make_env, [1, 2]).T.tolist() == [expected, expected]


def test_caller_state_is_restored_including_cached_gaussian_samples():
    def make_env():
        sample_all()
        return ScriptedEnv(observation=lambda _: [sum(sample_all())])

    seed_all(3)
    _, expected = sample_all(), sample_all()
    seed_all(3)
    sample_all()
    make_env_config(make_env).build_env(1)
    collect_rewards(make_env, [1, 2])
    assert sample_all() == expected


def test_task_sampled_by_constructor_is_equal_in_all_copies():
    def make_env():
        reward = sum(sample_all())
        return ScriptedEnv(reward=lambda _: reward)

    rewards = [collect_rewards(make_env, [1, 2]), collect_rewards(make_env, [3, 4], SubprocessVectorEnv)]
    assert len(np.unique(rewards)) == 1


def test_callback_of_gymnasium_wrapper_is_seeded():
    def make_env():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: random.random())

    np.testing.assert_array_equal(collect_rewards(make_env, [1]), collect_rewards(make_env, [1]))
