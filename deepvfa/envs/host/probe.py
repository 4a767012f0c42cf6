"""Takes a few steps in an environment, so that one that would give wrong results fails before training starts."""

import copy
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch

from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.errors import InputError
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.spaces import EnvSpec
from deepvfa.envs.host.layers import EnvFn, is_user_code, list_layers
from deepvfa.envs.host.outputs import to_scalar
from deepvfa.envs.host.vector import SerialVectorEnv

PROBE_STEP_COUNT = 10  # after each reset
INTERVENING_SEEDS = (1, 2, 3, 4)
GENERATOR_TYPES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)

Traces = dict[int, list[Any]]  # the outputs of each layer, by its index in `list_layers`


def probe_env(env_fn: EnvFn) -> EnvSpec:
    """Return the spec of the environment that `env_fn` makes, or raise `InputError` if it is invalid.

    Two copies are constructed, which reveals a shared instance. They are never open at the same time, because a
    simulator may allow only one per process.
    """
    with seed_global_rngs(0), closing(first_copy := _RecordingEnv(env_fn)):
        if wrappers := _find_user_wrappers(first_copy.layers):
            generators = copy.deepcopy(first_copy.list_generators())
            initial_traces = first_copy.record_traces(0)
            for seed in INTERVENING_SEEDS:
                first_copy.record_traces(seed)
            later_traces = first_copy.record_traces(0, generators)
        else:
            _take_steps(first_copy, seed=0, step_count=1)
    with seed_global_rngs(0), closing(second_copy := _RecordingEnv(env_fn)):
        copy_traces = second_copy.record_traces(0, generators) if wrappers else {}
    for index, inner_index in wrappers.items():
        has_equal_inputs = initial_traces[inner_index] == later_traces[inner_index]
        if has_equal_inputs and copy_traces[index] == initial_traces[index] != later_traces[index]:
            raise InputError(
                f"the wrapper {type(first_copy.layers[index]).__name__} changes observations or rewards according to "
                "earlier episodes, so evaluation would see a different task; clear its state in reset, or replace it "
                "with network.normalize=true or algo.normalize_rewards=true"
            )
    return first_copy.env_spec


def is_env_reproducible(env_fn: EnvFn) -> bool:
    """Return whether two copies of the environment give the same outputs for the same seeds and actions."""
    copy_traces = []
    for _ in range(2):
        with seed_global_rngs(0), closing(env := _RecordingEnv(env_fn)):
            copy_traces.append([env.record_traces(seed)[0] for seed in INTERVENING_SEEDS])
    return copy_traces[0] == copy_traces[1]


def _find_user_wrappers(layers: list[gymnasium.Env]) -> dict[int, int]:
    """Return the index of the wrapped layer, by the index of each user wrapper."""
    return {
        index: layers.index(layer.env)
        for index, layer in enumerate(layers)
        if isinstance(layer, gymnasium.Wrapper) and is_user_code(layer)
    }


def _take_steps(env: SerialVectorEnv, seed: int, step_count: int) -> None:
    observation = env.reset([seed])
    for _ in range(step_count):
        valid_action = observation[ACTION_MASK].argmax() if env.env_spec.has_action_mask else 0
        env.step_async(np.array([valid_action]))
        observation = env.step_wait().observation


class _RecordingEnv(SerialVectorEnv):
    """One environment, whose layers can record the observations and rewards that they return."""

    def __init__(self, env_fn: EnvFn) -> None:
        super().__init__(env_fn, 1)
        self.layers = list_layers(self._batch.envs[0])
        self._traces: Traces = {}
        self._has_warned_of_bounds = True  # the training environments warn

    def list_generators(self) -> list[Any]:
        """Return the random number generators that the wrappers hold as attributes."""
        values = (
            value for layer in self.layers if isinstance(layer, gymnasium.Wrapper) for value in vars(layer).values()
        )
        return [value for value in values if type(value) in GENERATOR_TYPES]

    def record_traces(self, seed: int, generators: Sequence[Any] = ()) -> Traces:
        """Return the outputs of each layer in `PROBE_STEP_COUNT` steps after a reset with `seed`.

        The wrappers' generators start from the states of `generators`, so that noise does not hide other changes.
        """
        for destination, source in zip(self.list_generators(), generators, strict=False):
            _copy_generator_state(destination, source)
        if not self._traces:
            for index, layer in enumerate(self.layers):
                for name in ("reset", "step"):
                    setattr(layer, name, partial(self._call_and_record, index, getattr(layer, name)))
        self._traces = defaultdict(list)
        _take_steps(self, seed, PROBE_STEP_COUNT)
        return self._traces

    def _call_and_record(self, index: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        trace = self._traces[index]
        match output := method(*args, **kwargs):
            case observation, reward, terminated, truncated, info:
                if to_scalar(reward) == 0 and self.layers[index] is self.layers[0].unwrapped:
                    reward = 1.0  # zero would hide a changing reward scale
                    output = observation, reward, terminated, truncated, info
                trace.append(_copy_to_lists([observation, reward]))
            case observation, _:
                trace.append(_copy_to_lists(observation))
        return output


def _copy_generator_state(destination: Any, source: Any) -> None:
    if isinstance(source, np.random.Generator):
        destination.bit_generator.state = source.bit_generator.state
    elif isinstance(source, random.Random):
        destination.setstate(source.getstate())
    else:
        destination.set_state(source.get_state())


def _copy_to_lists(value: Any) -> Any:
    """Return a copy of `value` that `==` compares by content."""
    if isinstance(value, dict | tuple | list):
        return [_copy_to_lists(item) for item in (value.values() if isinstance(value, dict) else value)]
    return value.tolist() if hasattr(value, "tolist") else value
