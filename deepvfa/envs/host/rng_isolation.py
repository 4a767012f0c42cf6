"""Gives each environment its own state of the global RNGs of `random`, `numpy.random` and PyTorch's CPU.

The states are swapped around every step, because the first use of a global RNG cannot be predicted. `getstate` and
`get_state` of the first two convert 624 words one by one, which takes longer than a typical step, so this module
copies their memory instead.
"""

import _random
import ctypes
import pickle
import random
import struct
import threading
from typing import Any, Self

import numpy as np
import torch

from deepvfa.core.rng import derive_seeds


def _get_memory_view(instance: object, start: int, stop: int) -> memoryview:
    """Return a writable view of the bytes from `start` to `stop` of the C struct of `instance`."""
    return memoryview((ctypes.c_char * (stop - start)).from_address(id(instance) + start)).cast("B")


def _get_gaussian_cache_view(generator: np.random.RandomState) -> memoryview:
    """Return a view of the adjacent `has_gauss` and `gauss` fields, which `set_bit_generator` clears."""
    sample_generator = np.random.RandomState(0)
    sample_generator.standard_normal()
    memory = _get_memory_view(sample_generator, 0, np.random.RandomState.__basicsize__).tobytes()
    offset = memory.index(struct.pack("d", sample_generator.get_state(legacy=False)["gauss"]))
    return _get_memory_view(generator, offset - 8, offset + 8)


_PYTHON_GENERATOR: Any = random.seed.__self__  # type: ignore[attr-defined]
_PYTHON_MEMORY = _get_memory_view(_PYTHON_GENERATOR, object.__basicsize__, _random.Random.__basicsize__)
_NUMPY_GAUSSIAN_CACHE = _get_gaussian_cache_view(np.random.normal.__self__)  # type: ignore[attr-defined]
_LOCK = threading.RLock()

# Python's memory and cached Gaussian sample, NumPy's bit generator (by reference) and cached sample, PyTorch's state.
GlobalRngState = tuple[bytes, float | None, np.random.BitGenerator, bytes, torch.Tensor]


def get_global_rng_state() -> GlobalRngState:
    return (
        _PYTHON_MEMORY.tobytes(),
        _PYTHON_GENERATOR.gauss_next,
        np.random.get_bit_generator(),
        _NUMPY_GAUSSIAN_CACHE.tobytes(),
        torch.default_generator.get_state(),
    )


def set_global_rng_state(state: GlobalRngState) -> None:
    _PYTHON_MEMORY[:], _PYTHON_GENERATOR.gauss_next, bit_generator, gaussian_cache, torch_state = state
    np.random.set_bit_generator(bit_generator)
    _NUMPY_GAUSSIAN_CACHE[:] = gaussian_cache
    torch.default_generator.set_state(torch_state)


def seed_global_rngs(seed: int) -> None:
    """Seed the global RNGs with independent seeds derived from `seed`. Call it within `PreservedGlobalRngs`."""
    python_seed, numpy_seed, torch_seed = derive_seeds(seed, "global RNGs", 3)
    random.seed(python_seed)
    np.random.set_bit_generator(np.random.MT19937(numpy_seed))
    torch.default_generator.manual_seed(torch_seed)


def is_initial_state(state: GlobalRngState, seed: int) -> bool:
    """Return whether `state` equals the result of `seed_global_rngs(seed)`."""

    def serialize_state(state: GlobalRngState) -> bytes:
        python_memory, _, bit_generator, _, torch_state = state
        return python_memory + pickle.dumps(bit_generator.state) + torch_state.numpy().tobytes()

    with PreservedGlobalRngs():
        seed_global_rngs(seed)
        return serialize_state(get_global_rng_state()) == serialize_state(state)


class PreservedGlobalRngs:
    """A context manager that restores the global RNG state, which the block must set or seed before it samples."""

    def __enter__(self) -> Self:
        _LOCK.acquire()  # two threads would otherwise restore each other's state
        self._state = get_global_rng_state()
        return self

    def __exit__(self, *_: object) -> None:
        set_global_rng_state(self._state)
        _LOCK.release()
