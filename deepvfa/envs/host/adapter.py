"""Connects a `HostVectorEnv` to the traced step function. The host steps between calls of the step programs."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from deepvfa.core.rng import derive_seeds
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.core.tree import State, copy_tree_, tree_map
from deepvfa.envs.base import HostVectorEnv, StepResult
from deepvfa.envs.problem import PredictionProblem


class HostEnvAdapter:
    """Adapts a `HostVectorEnv` to the `Environment` interface.

    The state holds one preallocated tensor per `StepResult` field. `HostConnection.step_wait` copies the
    host's result into these tensors, and `step` returns them.
    """

    exact_model: PredictionProblem | None = None
    supports_resampling = False

    def __init__(self, host_env_fn: Callable[[int], HostVectorEnv], env_spec: EnvSpec, num_envs: int) -> None:
        """`connect_host` calls `host_env_fn(num_envs)` once per run."""
        self._make_simulator = host_env_fn
        self.env_spec = env_spec
        self.num_envs = num_envs

    def init_state(self, seed: int) -> State:
        observation = self.env_spec.allocate_observations(self.num_envs)
        reward, flag = torch.zeros(self.num_envs), torch.zeros(self.num_envs, dtype=torch.bool)
        zeros = StepResult(observation, observation, reward, reward.double(), flag, flag)
        return tree_map(Tensor.clone, zeros._asdict())

    def connect_host(self, seed: int, state: State, action: Tensor) -> "BufferedHostConnection":
        host_env = self._make_simulator(self.num_envs)
        initial_observation = host_env.reset(derive_seeds(seed, "environment", self.num_envs))
        copy_tree_(state["observation"], tree_map(torch.from_numpy, initial_observation))
        return BufferedHostConnection(host_env, state, action)

    def truncate_open_episodes(self, state: State) -> Tensor:
        """Mark the saved step result as `done`. `connect_host` then overwrites `observation` with that of a reset."""
        is_open = ~state["done"]
        tree_map(
            lambda final, current: final.index_put_((is_open,), current[is_open]),
            state["final_observation"],
            state["observation"],
        )
        state["done"].fill_(True)
        return is_open

    def get_observation(self, state: State) -> Observation:
        return state["observation"]

    def step(self, state: State, action: Tensor) -> StepResult[Tensor]:
        return StepResult(**state)

    def resample_transition(self, observation: Tensor, action: Tensor, rng_state: Tensor) -> NoReturn:
        raise NotImplementedError("a host environment cannot resample transitions; check supports_resampling first")


class BufferedHostConnection:
    """Sends `action` [E] to `host_env`, and copies each `StepResult` into the tensors of `result_buffer`."""

    def __init__(self, host_env: HostVectorEnv, result_buffer: State, action: Tensor) -> None:
        self._host_env = host_env
        self._result_buffer = result_buffer
        self._action = action
        # On CUDA, results pass through pinned memory, so that the copy is queued behind the updates without blocking.
        self._pinned_buffers = tree_map(lambda leaf: leaf.cpu().pin_memory(), result_buffer) if action.is_cuda else {}
        self._host_arrays = tree_map(Tensor.numpy, self._pinned_buffers or result_buffer)

    def step_async(self) -> None:
        # Reading the action synchronizes with the device, so `step_wait` can safely overwrite the pinned buffers.
        self._host_env.step_async(self._action.numpy(force=True))

    def step_wait(self) -> None:
        result = self._host_env.step_wait()
        for name, value in zip(result._fields, result, strict=True):
            if name == "final_observation" and not result.done.any():
                continue
            tree_map(np.copyto, self._host_arrays[name], value)
            if self._pinned_buffers:
                tree_map(_copy_without_blocking, self._result_buffer[name], self._pinned_buffers[name])

    def pop_info_metrics(self) -> dict[str, float]:
        return self._host_env.pop_info_metrics()

    def close(self) -> None:
        self._host_env.close()


def _copy_without_blocking(destination: Tensor, source: Tensor) -> None:
    destination.copy_(source, non_blocking=True)
