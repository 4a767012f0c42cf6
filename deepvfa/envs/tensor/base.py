"""The base classes of tensor environments, which are traced into the step function. E is the number of environments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepvfa.core.rng import create_rng, sample_uniform
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.core.tree import State, tree_map
from deepvfa.envs.base import HostVectorEnv, StepResult
from deepvfa.envs.problem import PredictionProblem

NO_TIME_LIMIT = 2**62


class Dynamics(ABC):
    """The transition function of an environment, on a batch of physical states [E, state_size]."""

    state_size: int
    supports_resampling = False  # set it to True only if `state_from_observation` recovers the complete state

    @abstractmethod
    def sample_initial_state(self, uniform_samples: Tensor) -> Tensor:
        """Return initial states, given `uniform_samples` [E, state_size] in [0, 1)."""

    @abstractmethod
    def step(self, state: Tensor, action: Tensor, rng_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state, the reward [E] and `terminated` [E], given `action` [E]."""

    def get_observation(self, state: Tensor) -> Observation:
        """Return the encoded observation [E, ...] of `state`."""
        return state

    def state_from_observation(self, observation: Tensor) -> Tensor:
        """Return the state that has this `observation`: the inverse of `get_observation`."""
        return observation


class TensorEnvironment:
    """Implements `Environment` by adding a time limit and automatic resets to a `Dynamics`."""

    def __init__(
        self,
        dynamics: Dynamics,
        env_spec: EnvSpec,
        num_envs: int,
        time_limit: int,
        exact_model: PredictionProblem | None = None,
    ) -> None:
        self.dynamics = dynamics
        self.env_spec = env_spec
        self.num_envs = num_envs
        self.time_limit = time_limit
        self.exact_model = exact_model
        self.supports_resampling = dynamics.supports_resampling

    def init_state(self, seed: int) -> State:
        rng_state = create_rng(seed, "environment")
        elapsed = torch.zeros(self.num_envs, dtype=torch.int64)
        return {"physics": self._sample_initial_state(rng_state), "elapsed": elapsed, "stream": rng_state}

    def connect_host(self, seed: int, state: State, action: Tensor) -> None:
        return None

    def truncate_open_episodes(self, state: State) -> Tensor:
        return torch.zeros_like(state["elapsed"], dtype=torch.bool)

    def get_observation(self, state: State) -> Observation:
        return self.dynamics.get_observation(state["physics"])

    def step(self, state: State, action: Tensor) -> StepResult[Tensor]:
        physics, reward, terminated = self.dynamics.step(state["physics"], action, state["stream"])
        elapsed = state["elapsed"] + 1
        done = terminated | (elapsed >= self.time_limit)
        state["physics"].copy_(torch.where(done[:, None], self._sample_initial_state(state["stream"]), physics))
        state["elapsed"].copy_(torch.where(done, 0, elapsed))
        return StepResult(
            self.get_observation(state), self.dynamics.get_observation(physics), reward, reward, terminated, done
        )

    def resample_transition(self, observation: Tensor, action: Tensor, rng_state: Tensor) -> State:
        initial_physics = self.dynamics.state_from_observation(observation)
        physics, reward, terminated = self.dynamics.step(initial_physics, action, rng_state)
        return {"reward": reward, "next_observation": self.dynamics.get_observation(physics), "terminated": terminated}

    def _sample_initial_state(self, rng_state: Tensor) -> Tensor:
        return self.dynamics.sample_initial_state(sample_uniform(rng_state, self.num_envs, self.dynamics.state_size))


class TensorEnvHostAdapter(HostVectorEnv):
    """Adapts a `TensorEnvironment` to `HostVectorEnv`, to evaluate environments that Gymnasium does not provide.

    Each copy has its own RNG state, so its episode depends only on its seed and its actions.
    """

    def __init__(self, env: TensorEnvironment, time_limit: bool = True) -> None:
        """`reset` makes a copy for each seed. `time_limit=False` disables the step limit of `env`."""
        self.env_spec = env.env_spec
        self._env = TensorEnvironment(env.dynamics, env.env_spec, 1, env.time_limit if time_limit else NO_TIME_LIMIT)

    def reset(self, seeds: Sequence[int]) -> Observation:
        self._state = tree_map(lambda *leaves: torch.stack(leaves), *map(self._env.init_state, seeds))
        return _merge_copies(torch.vmap(self._env.get_observation)(self._state))

    def step_async(self, actions: np.ndarray) -> None:
        self._action = torch.tensor(actions)[:, None]

    def step_wait(self) -> StepResult[np.ndarray]:
        return StepResult(*map(_merge_copies, torch.vmap(self._env.step)(self._state, self._action)))

    def close(self) -> None:
        pass


def _merge_copies(tree: Any) -> Any:
    """Return the tensors [E, 1, ...] of `tree` as arrays [E, ...]."""
    return tree_map(lambda leaf: leaf[:, 0].numpy(), tree)
