"""Gymnasium environments with randomly sampled spaces, masks and wrappers, which log what they return."""

import copy
import pickle
import random
from dataclasses import dataclass

import gymnasium
import numpy as np
import torch
from gymnasium import spaces, wrappers

from tests.support.space_envs import list_actions

LEAF_SPACES = [
    spaces.Box(-1, 1, (3,)),
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(-3, 3, (2,), np.int64),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(0, 255, (3,), np.uint8),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(-1, 1, (3, 3), np.float16),
    spaces.Box(0, 1, (4, 4, 2), bool),
    spaces.Box(-3, 3, (3, 4), np.int8),
    spaces.Box(0, 5, (3, 3, 2), np.uint8),
    *(spaces.Box(0, 255, shape, np.uint8) for shape in [(4, 5), (2, 4, 5), (5, 4, 3), (2, 4, 4, 3)]),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([2, 3], start=[1, -1]),
    spaces.MultiDiscrete([[2, 3], [3, 2]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 3]),
]
ACTION_SPACES = [
    spaces.Discrete(5, start=-2),
    spaces.Discrete(3, start=1),
    spaces.MultiDiscrete([2, 3], start=[1, -1]),
    spaces.MultiDiscrete([[2], [4]], np.int8),
    spaces.MultiBinary(3),
]
DICT_KEYS = ["position", "arm/joint", "storage", "shared", "goal 2"]
WRAPPERS = {
    "time_limit": lambda env: wrappers.TimeLimit(env, 3),
    "reward": lambda env: wrappers.TransformReward(env, lambda reward: -2 * reward),
    "statistics": wrappers.RecordEpisodeStatistics,
    "frame_stack": lambda env: wrappers.FrameStackObservation(env, 2),
    "flatten": wrappers.FlattenObservation,
}
GLOBAL_SAMPLERS = {"random": random.random, "numpy": np.random.random, "torch": lambda: torch.rand(()).item()}


def sample_observation_space(rng, depth=2):
    """Return a leaf space, or a Dict or Tuple that is nested up to `depth` levels."""
    if depth == 0 or rng.random() < 0.8 - 0.2 * depth:
        return copy.deepcopy(rng.choice(LEAF_SPACES))
    subspaces = [sample_observation_space(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.4:
        return spaces.Tuple(subspaces)
    return spaces.Dict(list(zip(rng.sample(DICT_KEYS, len(subspaces)), subspaces, strict=True)))


@dataclass(frozen=True)
class EnvCase:
    observation_space: spaces.Space
    action_space: spaces.Space
    mask_source: str | None
    wrapper_names: list[str]
    reuses_arrays: bool
    global_rng_name: str | None

    @classmethod
    def from_rng(cls, rng):
        mask_source = rng.choice([None, "info", "method", "observation"])
        # The last two wrappers would remove the mask from a Dict, or change its shape.
        wrapper_names = list(WRAPPERS)[: 3 if mask_source == "observation" else None]
        return cls(
            observation_space=sample_observation_space(rng),
            action_space=rng.choice(ACTION_SPACES),
            mask_source=mask_source,
            wrapper_names=rng.sample(wrapper_names, rng.randint(0, 2)),
            reuses_arrays=rng.random() < 0.5,
            global_rng_name=rng.choice([None, *GLOBAL_SAMPLERS]),
        )

    def make_env(self, log_directory):
        env = RandomEnv(self)
        for name in self.wrapper_names:
            env = WRAPPERS[name](env)
        return TransitionLogger(env, log_directory, self.reuses_arrays)


class RandomEnv(gymnasium.Env):
    """Returns random observations, rewards and masks. A terminal state has no valid action."""

    def __init__(self, case):
        self._case, self._sampled_space = case, copy.deepcopy(case.observation_space)
        self.action_space, self.observation_space = case.action_space, case.observation_space
        self.actions = list_actions(case.action_space)
        if case.mask_source == "observation":
            mask_space = spaces.MultiBinary(len(self.actions))
            self.observation_space = spaces.Dict(action_mask=mask_space, state=case.observation_space)
        if case.mask_source == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sample_state(is_terminal=False)

    def step(self, action):
        terminated = self._sample_uniform() < 0.2
        observation, info = self._sample_state(terminated)
        return observation, self._sample_uniform(), terminated, self._sample_uniform() < 0.15, info

    def _sample_uniform(self):
        return GLOBAL_SAMPLERS.get(self._case.global_rng_name, self.np_random.random)()

    def _sample_state(self, is_terminal):
        source = self._case.mask_source
        self._sampled_space.seed(int(2**31 * self._sample_uniform()))
        self.mask = (self.np_random.permutation(len(self.actions)) < 2) & (not is_terminal) | (source is None)
        observation = self._sampled_space.sample()
        if source == "observation":
            observation = {"action_mask": self.mask.astype(np.int8), "state": observation}
        return observation, {"action_mask": self.mask} if source == "info" else {}


class TransitionLogger(gymnasium.Wrapper):
    """Pickles each transition to a file that is named after the seed, so that it also works in a subprocess.

    With `reuses_arrays`, it returns every observation in the same arrays.
    """

    def __init__(self, env, log_directory, reuses_arrays):
        super().__init__(env)
        self._log_directory, self._reuses_arrays, self._output = log_directory, reuses_arrays, None

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._log_path = self._log_directory / f"{seed}.pickle"
            self._log_path.write_bytes(b"")
        observation, info = self.env.reset(seed=seed, options=options)
        return self._record_observation(observation), info

    def step(self, action):
        transition = {"observation": self._observation, "action_mask": self.unwrapped.mask, "action": action}
        observation, reward, terminated, truncated, info = self.env.step(action)
        transition |= {"next_observation": observation, "next_action_mask": self.unwrapped.mask}
        with self._log_path.open("ab") as file:
            pickle.dump(transition | {"reward": reward, "terminated": terminated, "truncated": truncated}, file)
        return self._record_observation(observation), reward, terminated, truncated, info

    def _record_observation(self, observation):
        self._observation = copy.deepcopy(observation)
        self._output = _overwrite_arrays(self._output, observation) if self._reuses_arrays else observation
        return self._output


def _overwrite_arrays(destination, source):
    """Return the values of `source`, in the arrays of `destination` unless that is None."""
    if destination is None:
        return copy.deepcopy(source)
    if isinstance(source, dict):
        return {key: _overwrite_arrays(destination[key], value) for key, value in source.items()}
    if isinstance(source, tuple):
        return tuple(map(_overwrite_arrays, destination, source))
    if isinstance(destination, np.ndarray):
        destination[...] = source
        return destination
    return source


def read_transition_log(path):
    """Return the transitions that a `TransitionLogger` wrote to `path`."""
    transitions = []
    with path.open("rb") as file:
        while file.peek(1):
            transitions.append(pickle.load(file))
    return transitions
