import random

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from deepvfa import InputError
from deepvfa.envs.host.probe import probe_env
from deepvfa.training.components import build_components
from tests.support.configs import make_config
from tests.support.scripted_envs import ScriptedEnv, make_env_config


class AdapterEnv(ScriptedEnv):
    def __init__(self, simulator):
        super().__init__()
        self.simulator = simulator


class CenterObservation(gymnasium.ObservationWrapper):
    mean = 0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


class CenterEpisodeObservation(CenterObservation):
    def reset(self, **kwargs):
        self.mean = 0
        return super().reset(**kwargs)


class ScaleReward(gymnasium.RewardWrapper):
    total = 1

    def reward(self, reward):
        self.total += abs(reward)
        return reward / self.total


class AddNoise(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.generator.random()


class CenterNoisyObservation(CenterObservation):
    def __init__(self, env, generator):
        super().__init__(env)
        self.generator = generator

    def observation(self, observation):
        return super().observation(observation + self.generator.random())


class MaskedEnv(ScriptedEnv):
    def action_masks(self):
        return np.array([False, True])

    def step(self, action):
        assert action == 1
        return super().step(action)


def add_unseeded_noise(env):
    return wrappers.TransformReward(env, lambda _: np.random.default_rng().random())


def freeze_normalization(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: wrappers.TimeLimit(env, 3), AdapterEnv])
def test_shared_instance_raises_input_error(wrap):
    instance = ScriptedEnv()
    with pytest.raises(InputError, match="share one ScriptedEnv instance"):
        probe_env(lambda: wrap(instance))


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (wrappers.NormalizeObservation, "network.normalize=true"),
        (type("Subclass", (wrappers.NormalizeObservation,), {}), "Subclass keeps running statistics"),
        (lambda env: AdapterEnv(wrappers.NormalizeReward(env)), "algo.normalize_rewards=true"),
        (CenterObservation, "CenterObservation changes .* earlier episodes"),
        (lambda env: CenterNoisyObservation(env, np.random.default_rng()), "changes .* earlier episodes"),
        (lambda env: CenterNoisyObservation(env, random.Random(0)), "changes .* earlier episodes"),
        (ScaleReward, "ScaleReward changes .* earlier episodes"),
    ],
)
def test_wrapper_with_state_across_episodes_raises_input_error(wrap, message):
    with pytest.raises(InputError, match=message):
        probe_env(lambda: wrappers.TimeLimit(wrap(ScriptedEnv(reward=lambda _: 0.0)), 3))


def test_probe_takes_only_valid_actions():
    assert make_env_config(lambda: CenterEpisodeObservation(MaskedEnv())).build_env(1).env_spec.has_action_mask


def test_action_mask_false_ignores_masks():
    config = make_config("env=gymnasium", "env.id=Taxi-v4", "env.action_mask=false")
    assert not config.env.build_env(1).env_spec.has_action_mask


def test_normalization_wrapper_in_registration_raises_input_error(monkeypatch):
    spec = wrappers.NormalizeReward(gymnasium.make("CartPole-v1")).spec
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(InputError, match="NormalizeReward keeps running statistics"):
        make_config("env=gymnasium", f"env.id={spec.id}").env.build_env(1)


@pytest.mark.parametrize("wrap", [CenterEpisodeObservation, AddNoise, add_unseeded_noise, freeze_normalization])
def test_wrapper_without_state_across_episodes_is_accepted(wrap):
    assert probe_env(lambda: wrap(ScriptedEnv())).num_actions == 2


def test_monte_carlo_evaluation_rejects_irreproducible_environment():
    overrides = ["algo=td", "env=gymnasium", "env.id=Unused-v0"]
    user_objects = {"env": lambda: add_unseeded_noise(ScriptedEnv())}
    with pytest.raises(InputError, match=r"eval\.states=200 needs an environment that repeats its transitions"):
        build_components(make_config(*overrides), user_objects)
    assert build_components(make_config(*overrides, "eval.states=0"), user_objects).agent
    assert build_components(
        make_config(*overrides), {"env": lambda: ScriptedEnv(reward=lambda _: random.random())}
    ).agent
