"""Serial and subprocess vector environments over Gymnasium, which validate every observation and reward."""

import logging
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.tree import select_rows, tree_map
from deepvfa.envs.base import StepResult
from deepvfa.envs.host.batch import EnvBatch
from deepvfa.envs.host.info import InfoMetrics
from deepvfa.envs.host.layers import EnvFn
from deepvfa.envs.host.outputs import NON_FINITE_ERROR_HINT, SPACE_ERROR_HINT
from deepvfa.envs.host.rng_isolation import PreservedGlobalRngs, seed_global_rngs
from deepvfa.envs.host.workers import WorkerBatch

logger = logging.getLogger(__name__)


class _VectorEnv[Batch: (EnvBatch, WorkerBatch)]:
    """A `HostVectorEnv` that validates the values that `batch` returns, and accumulates its `info` values."""

    def __init__(self, batch: Batch, logged_keys: Sequence[str]) -> None:
        self._batch: Batch = batch
        self.env_spec, self._buffers = batch.env_spec, batch.buffers
        self._bounds = self.env_spec.get_encoded_bounds()
        self._has_warned_of_bounds = False
        self._info_metrics = InfoMetrics(logged_keys)

    def reset(self, seeds: Sequence[int]) -> Any:
        self._batch.reset(seeds)
        self._success_flags, self._is_first_episode = np.full(len(seeds), np.nan), np.ones(len(seeds), bool)
        tree_map(self._validate_observations, self._buffers.result.observation, self._bounds)
        return self._buffers.result.observation

    def step_async(self, actions: np.ndarray) -> None:
        self._batch.step_async(actions)

    def step_wait(self) -> StepResult[np.ndarray]:
        self._batch.step_wait()
        result = self._buffers.result
        tree_map(self._validate_observations, result.observation, self._bounds)
        if done_indices := result.done.nonzero()[0].tolist():
            tree_map(self._validate_observations, select_rows(result.final_observation, result.done), self._bounds)
            self._record_episode_ends(done_indices)
        for key, value in self._buffers.info_values:
            self._info_metrics.add_value(key, value)
        return result

    def pop_info_metrics(self) -> dict[str, float]:
        return self._info_metrics.pop_metrics()

    def get_success_flags(self) -> list[float]:
        return self._success_flags.tolist()

    def close(self) -> None:
        self._info_metrics.warn_unseen_keys()
        self._batch.close()

    def _record_episode_ends(self, done_indices: list[int]) -> None:
        for index in done_indices:
            self._info_metrics.add_episode(success_flag := self._buffers.success_flags.item(index))
            if self._is_first_episode[index]:
                self._success_flags[index], self._is_first_episode[index] = success_flag, False

    def _validate_observations(self, observations: np.ndarray, bounds: tuple[Any, Any]) -> None:
        """Raise `InputError` on a non-finite value or invalid discrete state; warn once on other bound violations."""
        low, high = bounds
        if low is None or np.count_nonzero((observations >= low) & (observations <= high)) == observations.size:
            return
        if not np.isfinite(observations).all():
            raise InputError(
                f"the environment returned an observation that is NaN or infinite; {NON_FINITE_ERROR_HINT}"
            )
        if self.env_spec.is_discrete:
            raise InputError(
                f"the environment returned an observation outside {self.env_spec.observations}; {SPACE_ERROR_HINT}"
            )
        if not self._has_warned_of_bounds:
            self._has_warned_of_bounds = True
            logger.warning(
                "An observation is outside the bounds of observation_space; "
                "this affects only tile coding, Fourier and RBF features."
            )


class SerialVectorEnv(_VectorEnv[EnvBatch]):
    """Steps its environments sequentially in this process, with less overhead than Gymnasium's `SyncVectorEnv`."""

    def __init__(self, env_fn: EnvFn, num_envs: int, logged_keys: Sequence[str] = ()) -> None:
        super().__init__(EnvBatch(env_fn, num_envs, logged_keys), logged_keys)

    def render(self) -> np.ndarray:
        """Return the current frame of the first environment, uint8 [H, W, 3]."""
        env = self._batch.envs[0]
        if env.render_mode != "rgb_array":
            raise build_render_error(f"its render_mode is {env.render_mode!r}")
        try:
            with PreservedGlobalRngs():
                seed_global_rngs(0)
                frame = np.array(env.render())
        except (NotImplementedError, gymnasium.error.Error) as error:
            raise build_render_error(get_first_line(error)) from None
        if frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise build_render_error(f"render returned {f'shape {frame.shape}' if frame.ndim else 'no frame'}")
        if frame.dtype.kind in "bf" and frame.max() <= 1:
            frame = 255 * frame
        return frame[..., :3].astype(np.uint8, copy=False)


class SubprocessVectorEnv(_VectorEnv[WorkerBatch]):
    """Runs each environment in a subprocess, so that stepping overlaps with the agent's updates."""

    def __init__(self, env_fn: EnvFn, num_envs: int, logged_keys: Sequence[str] = ()) -> None:
        super().__init__(WorkerBatch(env_fn, num_envs, logged_keys), logged_keys)


def build_render_error(cause: str) -> InputError:
    return InputError(f"the environment cannot be rendered: {cause}; expected [H, W, 3] with render_mode='rgb_array'")
