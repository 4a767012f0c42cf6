"""The environment interfaces that training and evaluation use. E is the number of environments."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from deepvfa.core.config_base import BaseConfig
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.core.tree import State
from deepvfa.envs.problem import PredictionProblem


class StepResult[Array: (Tensor, np.ndarray)](NamedTuple):
    """One step of E environments. An environment whose episode ends is reset within the same step.

    The field names are stored in checkpoints, as the state keys of `HostEnvAdapter`.
    """

    observation: Observation  # [E, ...], the policy's next input; where `done`, the observation after the reset
    final_observation: Observation  # [E, ...], the observation before the reset; undefined where not `done`
    reward: Array  # [E], the training reward, which may be clipped
    score: Array  # [E], the raw reward, which is summed into the reported episode return
    terminated: Array  # [E], bool, as in `Transition`
    done: Array  # [E], bool, as in `Transition`


class HostVectorEnv(Protocol):
    """E environments that step on the host, with encoded observations and zero-based action indices.

    Returned arrays are valid only until the next call.
    """

    env_spec: EnvSpec

    def reset(self, seeds: Sequence[int]) -> Observation:
        """Reset the environments with E `seeds`, and return the initial observations [E, ...]."""

    def stop_at_episode_end(self) -> None:
        """Until the next `reset`, allow each environment to stop once it is `done`. Its results are then undefined."""
        return

    def step_async(self, actions: np.ndarray) -> None:
        """Start a step with `actions` [E]."""

    def step_wait(self) -> StepResult[np.ndarray]:
        """Finish the step that `step_async` started, and return its result."""

    def pop_info_metrics(self) -> dict[str, float]:
        """Return, by tag, the means of the logged `info` values since the last call."""
        return {}

    def get_success_flags(self) -> list[float]:
        """Return `info["is_success"]` at the end of each environment's first episode: NaN, or no entry, if absent."""
        return []

    def close(self) -> None: ...


class RenderableEnv(HostVectorEnv, Protocol):
    """A `HostVectorEnv` with E = 1 that renders RGB frames."""

    def render(self) -> np.ndarray:
        """Return the current frame, uint8 [H, W, 3]."""


class HostConnection(Protocol):
    """Transfers actions from a run's state to its `HostVectorEnv`, and step results back."""

    def step_async(self) -> None: ...
    def step_wait(self) -> None: ...
    def pop_info_metrics(self) -> dict[str, float]: ...
    def close(self) -> None: ...


class Environment(Protocol):
    """E environments, as the traced step function of one run uses them."""

    env_spec: EnvSpec
    num_envs: int
    exact_model: PredictionProblem | None  # None unless the environment is a finite MDP with known probabilities
    supports_resampling: bool  # whether `resample_transition` may be called

    def init_state(self, seed: int) -> State: ...

    def connect_host(self, seed: int, state: State, action: Tensor) -> HostConnection | None:
        """Start the host environments, if any, and return a connection that reads `action` and writes `state`."""

    def truncate_open_episodes(self, state: State) -> Tensor:
        """After a resume, make the next step truncate the episodes that could not be saved. Return their mask [E]."""

    def get_observation(self, state: State) -> Observation:
        """Return the current observations [E, ...]."""

    def step(self, state: State, action: Tensor) -> StepResult[Tensor]:
        """Return the result of `action` [E]. Must be traceable: it may be compiled, and vectorized with `vmap`."""

    def resample_transition(self, observation: Tensor, action: Tensor, rng_state: Tensor) -> State:
        """Sample a new `reward`, `next_observation` and `terminated` for `observation` [B, ...] and `action` [B]."""


class EnvConfig(BaseConfig):
    """The base class of every `env` config."""

    is_offline: ClassVar[bool] = False  # there is no environment: the run learns from `data` only
    has_tensor_copy: ClassVar[bool] = False  # `build_env` is a deterministic tensor copy of `build_host_env`
    loads_file: ClassVar[bool] = False  # the MDP is read from `env.file`, so the config alone does not identify it

    if TYPE_CHECKING:
        name: str  # declared by each subclass: a field here would change the key order of saved configs

    @property
    def atari_game(self) -> str | None:
        """The ROM id of the game, or None if this is not an Atari environment."""
        return None

    @abstractmethod
    def build_env(self, num_envs: int) -> Environment:
        """Return the training environment."""

    @abstractmethod
    def build_host_env(self, num_envs: int, time_limit: bool = True) -> HostVectorEnv:
        """Return environments that step on the host, as for evaluation. `time_limit=False` disables the step limit."""

    def build_render_env(self) -> RenderableEnv:
        """Return one environment that renders frames, or raise `InputError` if rendering is unsupported."""
        raise InputError(
            f"env={self.name} does not support rendering; video needs a Classic Control, Gymnasium or Atari environment"
        )

    def is_reproducible(self) -> bool:
        """Return whether a seed and a sequence of actions determine the state that the environment reaches."""
        return True

    def find_import_target(self) -> str | None:
        """Return the first import target of user code that building the environment would import, or None."""
        return None

    @abstractmethod
    def get_evaluation_metadata(self) -> dict[str, str]:
        """Return the `environment` and `protocol` labels, which are stored with results and group runs in reports."""
