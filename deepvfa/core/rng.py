"""A counter-based random number generator, written as traceable code.

`rng_state` is one int64 counter in the run's state. Sampling hashes the next counter values, and increments the
counter in place. A run therefore samples the same values in every execution mode, on every device and under `vmap`,
and saving the counter saves the generator.
"""

import zlib

import numpy as np
import torch
from torch import Tensor

_LOW_32_BITS = 0xFFFFFFFF


def derive_seeds(seed: int, label: str, count: int = 1) -> list[int]:
    """Return `count` seeds below 2**62, independent of those for any other `seed` or `label`.

    `label` is hashed into the seeds, so rewording it changes the results of a run.
    """
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(label.encode()),))
    return [int(word) >> 2 for word in sequence.generate_state(count, np.uint64)]


def create_rng(seed: int, label: str) -> Tensor:
    """Return the initial `rng_state` for `seed` and `label`, an int64 scalar."""
    return torch.tensor(derive_seeds(seed, label)[0])


def sample_uniform(rng_state: Tensor, *shape: int) -> Tensor:
    """Return uniform samples [*shape] from [0, 1), and advance `rng_state`."""
    return (_generate_bits(rng_state, shape) >> 8) * 2.0**-24


def sample_normal(rng_state: Tensor, *shape: int) -> Tensor:
    """Return standard normal samples [*shape] (Box and Muller 1958), and advance `rng_state`."""
    radius_samples, angle_samples = sample_uniform(rng_state, 2, *shape)
    return (-2 * (1 - radius_samples).log()).sqrt() * (2 * torch.pi * angle_samples).cos()


def sample_integers(rng_state: Tensor, high: Tensor | int, *shape: int) -> Tensor:
    """Return uniform integers [*shape] from 0 to `high` - 1, and advance `rng_state`. `high` is at most 2**31."""
    return (_generate_bits(rng_state, shape) * high) >> 32


def _generate_bits(rng_state: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return an int64 tensor of `shape` with 32 random bits per element, and advance `rng_state`."""
    counters = rng_state + torch.arange(torch.Size(shape).numel(), device=rng_state.device).view(shape)
    rng_state.add_(counters.numel())
    return _hash_uint32(_hash_uint32(counters & _LOW_32_BITS) ^ (counters >> 32))


def _hash_uint32(x: Tensor) -> Tensor:
    """Return a 32-bit xorshift-multiply hash of `x`, with constants from Chris Wellons's hash-prospector project.

    Both multipliers are below 2**31, so no product overflows int64, which is undefined behavior in compiled C++.
    """
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _LOW_32_BITS
    x = ((x ^ (x >> 15)) * 0x735A2D97) & _LOW_32_BITS
    return x ^ (x >> 15)
