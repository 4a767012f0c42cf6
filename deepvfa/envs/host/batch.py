"""Steps Gymnasium environments sequentially, in the training process or in a worker."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from deepvfa.core.actions import format_space
from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import get_leaves, tree_map
from deepvfa.envs.base import StepResult
from deepvfa.envs.host import outputs
from deepvfa.envs.host.info import SUCCESS_KEY, read_info_value
from deepvfa.envs.host.layers import EnvFn, construct_env, is_user_code, list_layers, validate_layers
from deepvfa.envs.host.rng_isolation import RngIsolation

FLOAT32 = np.dtype(np.float32)
_REWARD_TYPES, _FLAG_TYPES = {float, int, np.float32, np.float64}, {bool, np.bool_}  # these need no conversion


class StepBuffers:
    """The preallocated output of the latest step of E environments."""

    def __init__(self, env_spec: EnvSpec, num_envs: int) -> None:
        with torch.device("cpu"):
            observations = [tree_map(torch.Tensor.numpy, env_spec.allocate_observations(num_envs)) for _ in range(2)]
        rewards, flags = np.zeros(num_envs), np.zeros((2, num_envs), bool)
        self.result = StepResult(observations[0], observations[1], rewards, rewards, flags[0], flags[1])
        self.success_flags = np.full(num_envs, np.nan)  # [E], valid where `done`; NaN if `info` has no flag
        self.info_values: list[tuple[str, float]] = []  # (key, value) for each logged key that an `info` has
        arrays = [*get_leaves(observations[0]), *get_leaves(observations[1]), rewards, *flags, self.success_flags]
        self._byte_rows = [array.reshape(num_envs, -1).view(np.uint8) for array in arrays]

    def dump_row(self, index: int) -> tuple[list[bytes], list[tuple[str, float]]]:
        """Return the arguments of `load_row` for environment `index`. Bytes are much faster to pickle than arrays."""
        return [rows[index].tobytes() for rows in self._byte_rows], self.info_values

    def load_row(self, index: int, row_bytes: list[bytes], info_values: list[tuple[str, float]]) -> None:
        for rows, data in zip(self._byte_rows, row_bytes, strict=True):
            rows[index].data[:] = data
        self.info_values += info_values


class EnvBatch:
    """`num_envs` results of `env_fn`. `reset` and `step_wait` write to `buffers`, with the `logged_keys` of `info`."""

    def __init__(self, env_fn: EnvFn, num_envs: int, logged_keys: Sequence[str]) -> None:
        with ExitStack() as exit_stack:
            self.envs = []
            for _ in range(num_envs):
                self.envs.append(construct_env(env_fn))
                exit_stack.callback(self.envs[-1].close)
                validate_layers(self.envs[-1])
            self.env_spec = EnvSpec(self.envs[0].observation_space, self.envs[0].action_space)
            self._exit_stack = exit_stack.pop_all()
        self.buffers, self._logged_keys = StepBuffers(self.env_spec, num_envs), logged_keys
        space = self.envs[0].observation_space
        self._check_observation = outputs.build_observation_check(space)
        is_float_vector = isinstance(space, Box) and space.dtype == FLOAT32 and len(space.shape) == 1
        self._vector_shape = space.shape if is_float_vector else None  # such an array is its own encoding
        self._runs_user_code = any(is_user_code(layer) for env in self.envs for layer in list_layers(env))
        self._actions: list[int] = []

    def reset(self, seeds: Sequence[int]) -> None:
        self._rng_isolation = RngIsolation(seeds if self._runs_user_code else ())
        self._active_indices, self.stops_at_episode_end = list(range(len(self.envs))), False
        self._rng_isolation.call_each(lambda index: self._reset_env(index, seeds[index]), self._active_indices)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def step_wait(self) -> None:
        self.buffers.info_values.clear()
        done = self.buffers.result.done
        done.fill(False)
        self._rng_isolation.call_each(self._step_env, self._active_indices)
        if self.stops_at_episode_end and done.any():
            self._active_indices = [index for index in self._active_indices if not done[index]]

    def close(self) -> None:
        with seed_global_rngs(0):
            self._exit_stack.close()

    def _reset_env(self, index: int, seed: int | None) -> None:
        self._write_observation(self.buffers.result.observation, index, outputs.reset_env(self.envs[index], seed)[0])

    def _step_env(self, index: int) -> None:
        """Copy each output before the next call of the environment, which may reuse its arrays and its `info`."""
        try:
            observation, reward, terminated, truncated, info = self.envs[index].step(
                self.env_spec.decode_action(self._actions[index])
            )
        except (TypeError, ValueError) as error:
            outputs.raise_if_api_error(error)
            raise
        if type(terminated) not in _FLAG_TYPES or type(truncated) not in _FLAG_TYPES:
            terminated = outputs.convert_flag("terminated", terminated)
            truncated = outputs.convert_flag("truncated", truncated)
        if type(reward) not in _REWARD_TYPES or not math.isfinite(reward):
            reward = outputs.convert_reward(reward)
        result = self.buffers.result
        result.reward[index] = reward
        result.terminated[index] = terminated
        result.done[index] = is_done = terminated or truncated
        for key in self._logged_keys:
            if (value := read_info_value(info, key)) is not None:
                self.buffers.info_values.append((key, value))
        if is_done:
            success_flag = read_info_value(info, SUCCESS_KEY)
            self.buffers.success_flags[index] = math.nan if success_flag is None else success_flag
            self._write_observation(result.final_observation, index, observation)
            if not self.stops_at_episode_end:
                self._reset_env(index, None)
        else:
            self._write_observation(result.observation, index, observation)

    def _write_observation(self, destination: Any, index: int, observation: Any) -> None:
        """Encode `observation` into row `index` of `destination`, an array or a dict of arrays."""
        if type(observation) is np.ndarray and observation.shape == self._vector_shape and observation.dtype is FLOAT32:
            destination[index] = observation
            return
        try:
            self._check_observation(observation)
            encoded = self.env_spec.encode_observation(observation)
            if type(destination) is dict:
                tree_map(lambda rows, row: np.copyto(rows[index, ...], row), destination, encoded)
            else:
                destination[index] = encoded
        except (ValueError, TypeError, LookupError, RuntimeError, OverflowError) as error:
            space = format_space(self.env_spec.observations)
            raise InputError(
                f"an observation does not match {space}: {get_first_line(error)}; {outputs.SPACE_ERROR_HINT}"
            ) from error
