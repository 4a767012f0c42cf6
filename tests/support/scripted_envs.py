"""Environments whose outputs are given by functions, and utilities that step them without a run."""

import copy
from contextlib import closing

import gymnasium
import numpy as np
from gymnasium import spaces

from deepvfa.core.user_code import bind_user_object
from tests.support.configs import make_config


class ScriptedEnv(gymnasium.Env):
    """Each keyword argument replaces an output by a function of the episode's step count, which is 0 at a reset."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=None, **output_fns):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,)) if space is None else space
        self.output_fns = {
            "observation": lambda step: np.float32([step]),
            "reward": lambda step: 1.0,
            "terminated": lambda step: False,
            "truncated": lambda step: step == 4,
            "info": lambda step: {},
        } | output_fns

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.output_fns["observation"](0), {}

    def step(self, action):
        self.step_count += 1
        return tuple(output_fn(self.step_count) for output_fn in self.output_fns.values())


def make_env_config(env_fn, *overrides):
    return bind_user_object(make_config("env=gymnasium", "env.id=Unused-v0", *overrides).env, {"env": env_fn})


def collect_steps(env, seeds, step_count):
    """Return a copy of each of `step_count` results of action 0, and close the vector environment `env`."""
    results = []
    with closing(env):
        env.reset(seeds)
        for _ in range(step_count):
            env.step_async(np.zeros(len(seeds), np.int64))
            results.append(copy.deepcopy(env.step_wait()))
    return results
