"""Action spaces as zero-based indices, and action masks over those indices. It does not import PyTorch."""

import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces as gym

from deepvfa.core.errors import InputError

MAX_FLAT_ACTIONS = 65_536
ACTION_MASK = "action_mask"  # the mask's key in `info`, in a Dict observation and in an encoded observation

# A Dict observation's entry, info["action_mask"], the method action_masks(), or the arrays of logged data.
MaskSource = Literal["observation", "info", "method", "data"]


class FlatActionSpace:
    """Numbers the `count` actions of `space` from 0. Those with several dimensions are in row-major order."""

    def __init__(self, space: gym.Space) -> None:
        if not isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
            raise InputError(_format_unsupported_space_message(space))
        self.space, self.shape = space, tuple(space.shape or ())
        if isinstance(space, gym.MultiBinary):
            sizes, starts = np.full(self.shape, 2), np.zeros(self.shape)
        else:
            sizes, starts = np.asarray(space.n if isinstance(space, gym.Discrete) else space.nvec), space.start
        self.sizes: list[int] = sizes.ravel().tolist()  # the number of values of each dimension
        self.starts = np.ravel(starts).astype(np.int64)
        self.count = math.prod(self.sizes)
        self._offset = int(space.start) if isinstance(space, gym.Discrete) else None
        if self._offset is None and self.count > MAX_FLAT_ACTIONS:
            raise InputError(
                f"the action space {format_space(space)} has more than {MAX_FLAT_ACTIONS:,} combinations, the limit; "
                "expose a subset as a Discrete space with gymnasium.wrappers.TransformAction"
            )
        self.strides = np.array([math.prod(self.sizes[axis + 1 :]) for axis in range(len(self.sizes))])

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.sizes))} actions"

    def has_same_indices(self, other: "FlatActionSpace") -> bool:
        """Return whether an index can denote the same action in both. A space of one dimension holds only indices."""
        return self.count == other.count and (self.sizes == other.sizes or 1 in (len(self.sizes), len(other.sizes)))

    def decode_action(self, index: int) -> Any:
        """Return the environment's action for `index`: an int for a Discrete space, and otherwise a new array."""
        return index + self._offset if self._offset is not None else self.decode_actions(np.asarray(index))

    def decode_actions(self, indices: np.ndarray) -> np.ndarray:
        """Return the environment's actions [..., *shape] for `indices` [...]."""
        values = indices[..., None] // self.strides % self.sizes + self.starts
        return values.reshape((*indices.shape, *self.shape)).astype(self.space.dtype)

    def parse_mask(self, mask: Any, source: MaskSource | None) -> np.ndarray:
        """Return `mask` as a new boolean array [count]. Raises ValueError unless it has one of these forms:

        - An entry for each action, with shape [count] or `sizes`.
        - A mask for each dimension, as a tuple or concatenated. An action is valid if all of its values are.
        """
        if isinstance(mask, tuple | list) and self.shape and self._has_dimension_masks(mask):
            return self._combine_dimension_masks([_parse_flags(part) for part in mask])
        flags = _parse_flags(mask)
        is_concatenated = len(self.sizes) > 1 and flags.shape == (sum(self.sizes),)
        if is_concatenated and (flags.size != self.count or source == "method"):  # the convention of sb3-contrib
            return self._combine_dimension_masks(np.split(flags, np.cumsum(self.sizes)[:-1]))
        if is_concatenated:
            raise ValueError(
                f"its {flags.size} entries could be one per action or one per value of each dimension; "
                f"give an array of shape {self.sizes}, or a tuple with a mask for each dimension"
            )
        if flags.shape not in ((self.count,), tuple(self.sizes)):
            alternative = f" or [{sum(self.sizes)}]" if len(self.sizes) > 1 else ""
            raise ValueError(f"its shape is {list(flags.shape)}, expected [{self.count}]{alternative}")
        return flags.ravel()

    def _has_dimension_masks(self, masks: tuple[Any, ...] | list[Any]) -> bool:
        """A nested list that also has the shape `sizes` is an entry for each action."""
        if [np.shape(mask) for mask in masks] != [(size,) for size in self.sizes]:
            return False
        return isinstance(masks, tuple) or self.sizes != [2, 2]

    def _combine_dimension_masks(self, masks: list[np.ndarray]) -> np.ndarray:
        combined = np.ones(1, bool)
        for mask in masks:
            combined = (combined[:, None] & mask).ravel()
        return combined


class MaskedObservationSpace(gym.Dict):
    """The space of {"observation": ..., "action_mask": bool [A]}. `EnvSpec` reads it as observations with masks."""

    def __init__(self, observations: gym.Space, action_count: int, source: MaskSource) -> None:
        super().__init__([("observation", observations), (ACTION_MASK, gym.Box(0, 1, (action_count,), np.bool_))])
        self.source = source


def format_space(space: gym.Space) -> str:
    """Return `space` on one line. NumPy wraps long bounds over several."""
    return " ".join(str(space).split())


def _parse_flags(mask: Any) -> np.ndarray:
    array = np.asarray(mask)
    if array.dtype != np.bool_ and (array.dtype.kind not in "iuf" or not ((array == 0) | (array == 1)).all()):
        raise ValueError("its entries should be booleans, or 0 and 1")
    return array.astype(np.bool_)


def _format_unsupported_space_message(space: gym.Space) -> str:
    problem = f"the action space is {format_space(space)}, but it should be Discrete, MultiDiscrete or MultiBinary"
    if isinstance(space, gym.Box):
        problem = f"the actions are continuous, {format_space(space)}, but value-based methods need a Discrete space"
        if space.is_bounded() and 3 ** math.prod(space.shape) <= MAX_FLAT_ACTIONS:
            return f"{problem}; add 'env.wrappers=[{{_target_:gymnasium.wrappers.DiscretizeAction,bins:3}}]'"
    return f"{problem}; map a discrete space onto it with gymnasium.wrappers.TransformAction(env, func, action_space)"
