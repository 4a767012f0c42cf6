"""Fixed features for linear models (Sutton and Barto 2018, section 9.5), on observations scaled to [0, 1]^D."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor, nn

from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec, is_image_space
from deepvfa.core.transition import Observation
from deepvfa.networks.preprocessing import Preprocessor
from deepvfa.rules import encode_one_hot

MAX_DIMENSIONS = 20
MAX_FEATURES = 2**20


class _Dimension(NamedTuple):
    """One scalar component of an observation."""

    cardinality: int  # the number of discrete values; 0 if continuous
    low: float
    high: float


class MinMaxScaler(nn.Module):
    """Maps encoded observations to [B, D] in [0, 1]. n discrete values map to the centers of n equal intervals."""

    matrix: Tensor
    offset: Tensor

    def __init__(
        self, env_spec: EnvSpec, low: Sequence[float] | None = None, high: Sequence[float] | None = None
    ) -> None:
        """`low` and `high` [D] override the bounds of the observation space."""
        super().__init__()
        if is_image_space(env_spec.observations):
            raise InputError(
                "tile coding, Fourier and RBF features need low-dimensional observations, "
                f"but got images of shape {env_spec.observations.shape}; use network=nature or network=mlp"
            )
        dimensions = list(_iter_dimensions(env_spec.observations))
        if len(dimensions) > MAX_DIMENSIONS:
            raise InputError(
                f"tabular, tile coding, Fourier and RBF features support at most {MAX_DIMENSIONS} "
                f"observation dimensions, but got {len(dimensions)}; use network=linear or network=mlp"
            )
        self.env_spec = env_spec
        self.cardinalities = [dimension.cardinality for dimension in dimensions]
        lows = _resolve_bounds("low", low, [dimension.low for dimension in dimensions])
        highs = _resolve_bounds("high", high, [dimension.high for dimension in dimensions])
        if (highs <= lows).any():
            raise InputError(
                f"network.high={highs.tolist()} should be above network.low={lows.tolist()} in every dimension"
            )
        # Row i of `matrix` decodes element i of the encoded observation: a scalar, or one element of a one-hot block.
        blocks = [
            np.arange(count) if count and not env_spec.is_discrete else np.ones(1) for count in self.cardinalities
        ]
        dimension_indices = np.repeat(np.arange(len(dimensions)), [len(block) for block in blocks])
        matrix = np.concatenate(blocks)[:, None] * np.eye(len(dimensions))[dimension_indices]
        for name, value in {"matrix": matrix / (highs - lows), "offset": -lows / (highs - lows)}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.get_default_dtype()), persistent=False)

    def forward(self, observation: Observation) -> Tensor:
        return (self.env_spec.flatten_observations(observation) @ self.matrix + self.offset).clamp(0, 1)


def _iter_dimensions(space: gym.Space) -> Iterator[_Dimension]:
    """Yield the dimensions of `space`, in the order that `EnvSpec` encodes them."""
    match space:
        case gym.Box():
            scale = 255 if is_image_space(space) else 1
            for low, high in zip(space.low.flat, space.high.flat, strict=True):
                yield _Dimension(0, low / scale, high / scale)
        case gym.MultiBinary():
            yield from [_Dimension(0, 0, 1)] * math.prod(space.shape)
        case gym.Discrete() | gym.MultiDiscrete():
            counts = [space.n] if isinstance(space, gym.Discrete) else space.nvec.flat
            yield from (_Dimension(int(count), -0.5, count - 0.5) for count in counts)
        case gym.Tuple() | gym.Dict():
            for subspace in space.values() if isinstance(space, gym.Dict) else space:
                yield from _iter_dimensions(subspace)


def is_discrete_space(space: gym.Space) -> bool:
    """Return whether every dimension of `space` belongs to a `Discrete` or `MultiDiscrete` space."""
    return all(dimension.cardinality for dimension in _iter_dimensions(space))


def _resolve_bounds(key: str, configured_bounds: Sequence[float] | None, space_bounds: list[float]) -> np.ndarray:
    """Return `configured_bounds`, the value of `network.<key>`, or `space_bounds` if it is None."""
    bounds = np.array(space_bounds if configured_bounds is None else configured_bounds, np.float64)
    if len(bounds) != len(space_bounds):
        raise InputError(f"network.{key} should have {len(space_bounds)} entries, not {len(bounds)}")
    if (abs(bounds) > 1e30).any():  # some environments represent infinity by the largest float
        raise InputError(
            f"tile coding, Fourier and RBF features need bounded observations, but {key}={bounds.tolist()}; "
            "set network.low and network.high"
        )
    return bounds


class FeatureMap(Preprocessor):
    """The base class of feature maps, which compute `size` features of the output of `scaler`."""

    def __init__(self, scaler: MinMaxScaler, size: int) -> None:
        super().__init__()
        if size > MAX_FEATURES:
            raise InputError(
                f"the network would have {size:,} features, but the limit is {MAX_FEATURES:,}; "
                "reduce network.cells, network.tilings, network.order or network.centres"
            )
        self.scaler, self.size = scaler, size


class TileCoding(FeatureMap):
    """`tilings` grids with `cells[d]` tiles along dimension d, offset by odd multiples of 1 / tilings of a tile.

    Each active tile has the value 1 / sqrt(tilings), so the effective learning rate is independent of `tilings`.
    A single tiling is state aggregation, which is tabular if each discrete value has its own cell.
    """

    cells: Tensor
    shifts: Tensor
    strides: Tensor
    max_indices: Tensor

    def __init__(self, scaler: MinMaxScaler, cells: Sequence[int], tilings: int) -> None:
        grid_shape = [count + (tilings > 1) for count in cells]  # a shifted grid needs one extra tile per dimension
        super().__init__(scaler, tilings * math.prod(grid_shape))
        self.tilings = tilings
        shifts = torch.outer(torch.arange(tilings), 2 * torch.arange(len(cells)) + 1) % tilings / tilings
        strides = torch.tensor([math.prod(grid_shape[axis + 1 :]) for axis in range(len(grid_shape))])
        buffers = {
            "cells": torch.tensor(cells),
            "shifts": shifts,
            "strides": strides,
            "max_indices": torch.tensor(grid_shape) - 1,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, observation: Observation) -> Tensor:
        x = self.scaler(observation)
        cell_indices = (x[:, None] * self.cells + self.shifts).long().minimum(self.max_indices)  # [B, tilings, D]
        active_tiles = encode_one_hot((cell_indices * self.strides).sum(-1), self.size // self.tilings)
        return active_tiles.flatten(1).to(x.dtype) / math.sqrt(self.tilings)


class _GridFeatureMap(FeatureMap):
    """One feature for each point of the lattice {0, ..., grid_size - 1}^D."""

    lattice: Tensor

    def __init__(self, scaler: MinMaxScaler, grid_size: int) -> None:
        dimension_count = len(scaler.cardinalities)
        super().__init__(scaler, grid_size**dimension_count)
        points = np.indices([grid_size] * dimension_count).reshape(dimension_count, -1).T
        self.register_buffer("lattice", torch.tensor(points, dtype=torch.get_default_dtype()), persistent=False)


class FourierBasis(_GridFeatureMap):
    """cos(pi c . x) for every integer vector c with entries from 0 to `order` (Konidaris et al. 2011)."""

    def __init__(self, scaler: MinMaxScaler, order: int) -> None:
        super().__init__(scaler, order + 1)

    def forward(self, observation: Observation) -> Tensor:
        return (math.pi * self.scaler(observation) @ self.lattice.T).cos()


class RadialBasis(_GridFeatureMap):
    """Gaussians on a uniform grid of `num_centers` per dimension. `width` is their standard deviation in grid units."""

    def __init__(self, scaler: MinMaxScaler, num_centers: int, width: float) -> None:
        super().__init__(scaler, num_centers)
        self.interval_count, self.width = num_centers - 1, width

    def forward(self, observation: Observation) -> Tensor:
        displacement = self.scaler(observation)[:, None] * self.interval_count - self.lattice
        return (-displacement.square().sum(-1) / (2 * self.width**2)).exp()
