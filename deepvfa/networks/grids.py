"""The input layer of convolutional networks: from an encoded observation to a grid [B, C, H, W]."""

import math
from typing import Literal

from torch import Tensor, nn

from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation

ChannelAxis = Literal["auto", "first", "last"]


class GridInput(nn.Module):
    """Returns the grid `name` of an observation as [B, *shape] in its own dtype, where `shape` is (C, H, W).

    The last three axes of the space are the grid. Earlier ones, such as stacked frames, are merged into the channels.
    """

    def __init__(self, env_spec: EnvSpec, name: str, channel_axis: ChannelAxis = "auto") -> None:
        super().__init__()
        self.env_spec, self.name, self.encoding = env_spec, name, env_spec.encodings[name]
        raw_shape = self.encoding.raw_shape
        if channel_axis != "auto":
            self.channels_last = len(raw_shape) > 2 and channel_axis == "last"
        elif self.encoding.is_image and len(raw_shape) == 3:
            self.channels_last = self.encoding.channels_last
        else:
            self.channels_last = len(raw_shape) > 2 and _has_channels_last(*raw_shape[-3:])
        height, width = raw_shape[-3:-1] if self.channels_last else raw_shape[-2:]
        self.shape = (math.prod(raw_shape) // (height * width), height, width)

    def forward(self, observation: Observation) -> Tensor:
        grid = self.env_spec.split_observations(observation)[self.name]
        if self.encoding.shape == self.shape and self.encoding.channels_last == self.channels_last:
            return grid
        grid = self.encoding.restore_shape(grid)
        return (grid.movedim(-1, -3) if self.channels_last else grid).reshape(-1, *self.shape)


def find_only_grid(env_spec: EnvSpec) -> str | None:
    """Return the name of the grid that is the whole observation, apart from a Dict's action mask, or None."""
    names = [name for name in env_spec.encodings if name != f"observation.{ACTION_MASK}"]
    return names[0] if len(names) == 1 and env_spec.encodings[names[0]].is_grid else None


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """A square is the height and width. Otherwise the channels are the shorter outer axis."""
    if middle in (first, last):
        return middle == first
    return last <= first
