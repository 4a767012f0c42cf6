"""Gymnasium environments with known values. `make_toy_env_overrides` selects one by its registered name."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class CounterEnv(gymnasium.Env):
    """Observes the episode's step count (0 unless `observe_count`), and gives `reward` on each step.

    An episode terminates at step `terminate_at`. Step `raise_at`, counted over all episodes, raises `RuntimeError`.
    With `reuse_array`, every observation is the same array object.
    """

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminate_at=None, reuse_array=False, observe_count=True, reward=1.0, raise_at=None):
        self.terminate_at, self.reuse_array, self.observe_count = terminate_at, reuse_array, observe_count
        self.reward, self.raise_at = reward, raise_at
        self.observation, self.total_steps = np.zeros(1, np.float32), 0

    def get_observation(self):
        self.observation[0] = self.episode_steps * self.observe_count
        return self.observation if self.reuse_array else self.observation.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_steps = 0
        return self.get_observation(), {}

    def step(self, action):
        self.episode_steps += 1
        self.total_steps += 1
        if self.total_steps == self.raise_at:
            raise RuntimeError("injected environment failure")
        return self.get_observation(), self.reward, self.episode_steps == self.terminate_at, False, {}


class OffsetEnv(gymnasium.Env):
    """One-step episodes in spaces that do not start at 0. Observation 5, 6 or 7 rewards action -1, 0 or 1."""

    observation_space = spaces.Discrete(3, start=5)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = int(self.np_random.integers(5, 8))
        return self.observation, {}

    def step(self, action):
        assert action in (-1, 0, 1)
        return self.observation, float(action == self.observation - 6), True, False, {}


class RandomObservationEnv(gymnasium.Env):
    """Observes random samples of the space that `kind` names."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind):
        self.observation_space = {
            "dict": spaces.Dict(z=spaces.Box(0, 255, (2, 2), np.uint8), a=spaces.Box(-1, 1, (3,))),
            "tuple": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
            "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
            "image": spaces.Box(0, 255, (42, 38, 3), np.uint8),
            "text": spaces.Text(5),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.RandomState(seed)  # raises for a seed of more than 32 bits
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class CrashingEnv(CounterEnv):
    """Fails after 30 steps if its first seed is odd. `fault` is "error", "exit" or "crash"."""

    def __init__(self, fault):
        super().__init__(terminate_at=5)
        self.fault, self.should_fail = fault, None

    def reset(self, *, seed=None, options=None):
        if self.should_fail is None:
            self.should_fail = seed % 2 == 1
        return super().reset(seed=seed)

    def step(self, action):
        if self.should_fail and self.total_steps == 30:
            if self.fault == "crash":
                os._exit(9)
            raise {"error": RuntimeError("injected environment failure"), "exit": SystemExit(3)}[self.fault]
        return super().step(action)


class InvalidOutputEnv(CounterEnv):
    """Returns `observation` and `reward` from step `from_step` on, counted over all episodes."""

    observation_space = spaces.Box(0, 1e6, (1,))

    def __init__(self, observation=(0,), reward=1.0, from_step=1, discrete=False):
        super().__init__()
        self.invalid_output, self.from_step = (np.array(observation, float), float(reward)), from_step
        if discrete:
            self.observation_space, self.invalid_output = spaces.Discrete(3), (observation, 1.0)
            self.get_observation = lambda: 0

    def step(self, action):
        valid_result = super().step(action)
        return (*self.invalid_output, *valid_result[2:]) if self.total_steps >= self.from_step else valid_result


class SignaledCorridorEnv(gymnasium.Env):
    """A corridor whose `signal` says which end gives reward 1. Each step also gives -0.1."""

    observation_space = spaces.Dict(position=spaces.Box(-4, 4, (1,)), signal=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.signal = 0, int(self.np_random.integers(2))
        return {"position": np.float32([0]), "signal": self.signal}, {}

    def step(self, action):
        self.position += 2 * int(action) - 1
        reward = float(self.position == 8 * self.signal - 4) - 0.1
        observation = {"position": np.float32([self.position]), "signal": self.signal}
        return observation, reward, abs(self.position) == 4, False, {}


gymnasium.register("Counter-v0", CounterEnv, max_episode_steps=3, disable_env_checker=True)
gymnasium.register("UnlimitedCounter-v0", CounterEnv)
gymnasium.register("Offset-v0", OffsetEnv)
gymnasium.register("RandomObservation-v0", RandomObservationEnv, max_episode_steps=5)
gymnasium.register("Crashing-v0", CrashingEnv)
gymnasium.register("InvalidOutput-v0", InvalidOutputEnv, max_episode_steps=5)
gymnasium.register("SignaledCorridor-v0", SignaledCorridorEnv, max_episode_steps=30)
