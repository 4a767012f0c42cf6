"""Observation encoding: in NumPy for training, and in PyTorch for exported policies. The two must agree.

- An image (a uint8 Box up to 255) stays uint8. With two or three dimensions, it becomes [C, H, W].
- A Discrete observation becomes its zero-based index as one float, which networks look up.
- Any other grid (a Box or MultiBinary with several dimensions) is flattened, and keeps a dtype smaller than float32.
- Any other observation becomes a flat float32 vector, with discrete subspaces one-hot and images scaled to [0, 1].
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor

COMPACT_DTYPES = ("bool", "uint8", "int8", "int16", "float16")


def is_image_space(space: gym.Space) -> bool:
    """Return whether `space` is a uint8 Box whose upper bound is 255."""
    return isinstance(space, gym.Box) and space.dtype == np.uint8 and space.high.flat[0] == 255


def is_grid_space(space: gym.Space) -> bool:
    """Return whether `space` is a Box or MultiBinary with at least two dimensions, of any dtype."""
    return isinstance(space, gym.Box | gym.MultiBinary) and len(space.shape) >= 2


def iter_leaf_spaces(space: gym.Space, name: str = "observation") -> Iterator[tuple[str, gym.Space]]:
    """Yield (dotted name, subspace) for each subspace that is not a Dict or Tuple, in encoding order."""
    if isinstance(space, gym.Dict | gym.Tuple):
        for key, subspace in space.items() if isinstance(space, gym.Dict) else enumerate(space):
            yield from iter_leaf_spaces(subspace, f"{name}.{key}")
    else:
        yield name, space


def iter_leaf_values(space: gym.Space, value: Any) -> Iterator[Any]:
    """Yield the part of `value`, an element or a batch of `space`, that belongs to each of `iter_leaf_spaces`."""
    if isinstance(space, gym.Dict):
        for key, subspace in space.items():
            yield from iter_leaf_values(subspace, value[key])
    elif isinstance(space, gym.Tuple):
        for subspace, part in zip(space, value, strict=True):
            yield from iter_leaf_values(subspace, part)
    else:
        yield value


class TensorEncoding:
    """Encodes the values of `space` as one tensor of `shape` and `dtype`. They have `size` float features."""

    def __init__(self, space: gym.Space, frame_stack: int = 1) -> None:
        self.space, self.size, self.raw_shape = space, gym.flatdim(space), tuple(space.shape or ())
        self.is_image, self.is_grid = is_image_space(space), is_grid_space(space)
        self.is_discrete = isinstance(space, gym.Discrete)
        raw_shape = self.raw_shape
        self.channels_last = self.is_image and len(raw_shape) == 3 and frame_stack == 1 and raw_shape[2] < raw_shape[0]
        dtype_name = "bool" if isinstance(space, gym.MultiBinary) else str(space.dtype)
        is_compact = self.is_image or (self.is_grid and dtype_name in COMPACT_DTYPES)
        self.dtype: torch.dtype = getattr(torch, dtype_name) if is_compact else torch.get_default_dtype()
        self._array_dtype = np.dtype(dtype_name if is_compact else np.float32)
        self.shape: tuple[int, ...] = (1,) if self.is_discrete else (self.size,)
        if self.is_image:
            self.shape = self.encode_value(np.zeros(raw_shape, np.uint8)).shape

    def get_bounds(self) -> tuple[Any, Any]:
        """Return finite (low, high) bounds of an encoded value, or (None, None) for images, which need none."""
        space, float32_max = self.space, np.finfo(np.float32).max
        if self.is_image:
            return None, None
        if isinstance(space, gym.Box):
            bounds = np.array([space.low.ravel(), space.high.ravel()], np.float64)
            low, high = bounds.clip(-float32_max, float32_max).astype(np.float32)
            return low, high
        return (0, self.size - 1) if self.is_discrete else (-float32_max, float32_max)

    def encode_value(self, value: Any) -> np.ndarray:
        """Return the encoding of one `value` from `space`, which may share its memory."""
        space = self.space
        if self.is_image or self.is_grid:
            return self._encode_grid(np.asarray(value))
        if isinstance(space, gym.Box):
            return np.asarray(value, np.float32).ravel()
        if isinstance(space, gym.Discrete):
            return np.array([value - space.start], np.float32)
        return np.concatenate(
            [
                _flatten_value(subspace, part)
                for (_, subspace), part in zip(iter_leaf_spaces(space), iter_leaf_values(space, value), strict=True)
            ]
        )

    def encode_checked_value(self, value: Any) -> np.ndarray:
        """Return `encode_value(value)`. Raises ValueError if its size is wrong, or it is outside a Discrete space."""
        encoded = self.encode_value(value)
        if encoded.size != math.prod(self.shape):
            raise ValueError(f"its shape is {np.shape(value)}")
        if self.is_discrete and not (0 <= encoded.item() < self.size and encoded.item().is_integer()):
            raise ValueError(f"{value} is outside {self.space}")
        return encoded.reshape(self.shape)

    def encode_batch(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return the encodings [B, *shape] of `inputs`, which has one tensor [B, ...] per leaf space.

        This is `encode_value` as traceable code, so it does not validate the values. Only images keep their dtype.
        """
        if isinstance(self.space, gym.Discrete):
            return (inputs[0] - int(self.space.start)).float()[:, None]
        if self.is_image:
            images = inputs[0]
            if images.ndim == 3:
                return images[:, None]
            return images.permute(0, 3, 1, 2) if self.channels_last else images
        leaf_spaces = [leaf_space for _, leaf_space in iter_leaf_spaces(self.space)]
        return torch.cat([_flatten_batch(*pair) for pair in zip(leaf_spaces, inputs, strict=True)], dim=1)

    def restore_shape(self, encoded: Tensor) -> Tensor:
        """Return a view [B, *space.shape] of the images or grids `encoded` [B, *shape]."""
        if self.channels_last:
            return encoded.permute(0, 2, 3, 1)
        return encoded if encoded.shape[1:] == self.raw_shape else encoded.reshape(-1, *self.raw_shape)

    def convert_to_float(self, encoded: Tensor) -> Tensor:
        """Return `encoded` as floats of the same shape, with images scaled to [0, 1]."""
        if self.is_image:
            return encoded / 255
        return encoded.to(torch.get_default_dtype()) if encoded.dtype.itemsize < 4 else encoded

    def flatten_batch(self, encoded: Tensor) -> Tensor:
        """Return the float features [B, size] that `encoded` [B, *shape] has as a part of a flattened Dict."""
        if self.is_discrete:
            return (encoded == torch.arange(self.size, device=encoded.device)).to(encoded.dtype)
        return self.convert_to_float(self.restore_shape(encoded).flatten(1) if self.is_image else encoded)

    def unflatten_batch(self, features: Tensor) -> Tensor:
        """Return the encodings [B, *shape] whose `flatten_batch` is `features` [B, size]."""
        if self.is_discrete:
            return features.argmax(1, keepdim=True).to(self.dtype)
        if self.is_image:
            features = self.encode_batch([(255 * features).round().unflatten(1, self.raw_shape)])
        return features.to(self.dtype).contiguous()

    def _encode_grid(self, array: np.ndarray) -> np.ndarray:
        if array.shape != self.raw_shape:
            raise ValueError(f"its shape is {array.shape}")
        if array.dtype != self._array_dtype:
            with np.errstate(invalid="ignore", over="ignore"):
                original, array = array, array.astype(self._array_dtype)
            if array.dtype.kind != "f" and (array != original).any():
                raise ValueError(f"its {original.dtype} values cannot be stored as {array.dtype}")
        if not self.is_image:
            return array.ravel()
        if array.ndim == 2:
            return array[None]
        return array.transpose(2, 0, 1) if self.channels_last else array


def _flatten_value(space: gym.Space, value: Any) -> np.ndarray:
    """Return `value` from a leaf space as a float32 vector. Raises ValueError if it is outside a discrete space."""
    if isinstance(space, gym.Box):
        vector = np.asarray(value, np.float32).ravel()
        return vector / 255 if is_image_space(space) else vector
    if isinstance(space, gym.Discrete):
        if not 0 <= (index := int(value) - int(space.start)) < space.n:
            raise ValueError(f"{value} is outside {space}")
        one_hot = np.zeros(space.n, np.float32)
        one_hot[index] = 1
        return one_hot
    # An out-of-range one-hot index would wrap around, or set an element that belongs to another dimension.
    if not space.contains(np.asarray(value).astype(space.dtype)):
        raise ValueError(f"{value} is outside {space}")
    return np.asarray(gym.flatten(space, value), np.float32)


def _flatten_batch(space: gym.Space, batch: Tensor) -> Tensor:
    """Return `batch` [B, *space.shape] from the leaf space `space` as float32 vectors [B, flatdim(space)]."""
    vectors = batch.reshape(-1, math.prod(space.shape or ()))
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, gym.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
        one_hots = [
            torch.arange(size, device=batch.device) == vectors[:, index, None] - starts[index]
            for index, size in enumerate(sizes)
        ]
        return torch.cat(one_hots, dim=1).float()
    return vectors.float() / 255 if is_image_space(space) else vectors.float()
