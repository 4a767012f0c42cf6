import gymnasium
import numpy as np
import pytest

import deepvfa
from deepvfa.core.rng import derive_seeds
from tests.support.configs import make_toy_env_overrides


def test_evaluation_truncates_episode_at_max_steps(train_short_run):
    run = train_short_run(*make_toy_env_overrides("UnlimitedCounter"), "eval.max_steps=40", "steps=10")
    assert run.summary["scores"]["final"]["returns"] == [40, 40]


@pytest.mark.slow
def test_evaluation_returns_match_loaded_policy_on_gymnasium(train_short_run):
    run = train_short_run("steps=600", "eval.episodes=5", "seed=3")
    policy, env, expected_returns = deepvfa.load(run.path), gymnasium.make("CartPole-v1"), []
    for seed in derive_seeds(3, "evaluation", 5):
        (observation, _), episode_return, is_done = env.reset(seed=seed), 0, False
        while not is_done:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            episode_return, is_done = episode_return + reward, terminated or truncated
        expected_returns.append(episode_return)
    assert run.summary["scores"]["final"]["returns"] == expected_returns
    assert run.summary["metrics"]["eval/return"] == np.mean(expected_returns)
