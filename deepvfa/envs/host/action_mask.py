"""Moves an environment's action masks into its observations, so that every copy of an observation has its mask."""

from collections.abc import Sized
from contextlib import suppress
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from deepvfa.core.actions import ACTION_MASK, FlatActionSpace, MaskedObservationSpace, MaskSource
from deepvfa.core.errors import InputError, get_first_line

MASK_METHOD = "action_masks"
SOURCE_NAMES = {"observation": "observation['action_mask']", "info": "info['action_mask']", "method": "action_masks()"}


class ActionMaskWrapper(gymnasium.Wrapper):
    """Returns {"observation": ..., "action_mask": bool [A]}, with validated masks from `source`.

    A terminal state needs no mask. If it has none, its mask is all false.
    """

    def __init__(self, env: gymnasium.Env, source: MaskSource) -> None:
        super().__init__(env)
        self._source, self._actions = source, FlatActionSpace(env.action_space)
        self._step_count = 0  # in the current episode
        self.observation_space = MaskedObservationSpace(env.observation_space, self._actions.count, source)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._step_count = 0
        return {"observation": observation, ACTION_MASK: self._read_mask(observation, info, False)}, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step_count += 1
        masked_observation = {"observation": observation, ACTION_MASK: self._read_mask(observation, info, terminated)}
        return masked_observation, reward, terminated, truncated, info

    def _read_mask(self, observation: Any, info: dict[str, Any], is_terminal: bool) -> np.ndarray:
        if self._source == "method":  # which may be undefined in a terminal state
            raw_mask = None if is_terminal else self.env.get_wrapper_attr(MASK_METHOD)()
        else:
            raw_mask = (info if self._source == "info" else observation).get(ACTION_MASK)
        if is_terminal and (raw_mask is None or (isinstance(raw_mask, Sized) and len(raw_mask) == 0)):
            return np.zeros(self._actions.count, np.bool_)
        if raw_mask is None:
            raise self._build_error("is missing, but the state is not terminal")
        try:
            mask = self._actions.parse_mask(raw_mask, self._source)
        except ValueError as error:
            raise self._build_error(f"is invalid: {get_first_line(error)}") from None
        if not (is_terminal or mask.any()):
            raise self._build_error("has no valid action, but the state is not terminal")
        return mask

    def _build_error(self, problem: str) -> InputError:
        return InputError(
            f"at step {self._step_count} of an episode, the action mask {SOURCE_NAMES[self._source]} {problem}; "
            "fix the environment, or set env.action_mask=false"
        )


def find_mask_source(env: gymnasium.Env) -> MaskSource | None:
    """Return where `env` provides action masks, or None. It may reset and step `env`, to read its `info`."""
    if isinstance(env.observation_space, gymnasium.spaces.Dict) and ACTION_MASK in env.observation_space.spaces:
        return "observation"
    if env.has_wrapper_attr(MASK_METHOD) and callable(env.get_wrapper_attr(MASK_METHOD)):
        return "method"
    if ACTION_MASK in env.reset(seed=0)[1]:
        return "info"
    with suppress(Exception):  # the caller's own first step reports any error
        # If only `step` gives masks, `ActionMaskWrapper` then reports the missing one, so that none is ignored.
        if ACTION_MASK in env.step(FlatActionSpace(env.action_space).decode_action(0))[-1]:
            return "info"
    return None
