"""The process-wide generators of `random`, NumPy and PyTorch, which user code may sample from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seed_global_rngs(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed the global generators, including that of `device`, within the block. Their states are then restored."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    generators = _list_torch_generators(device)
    torch_states = [generator.get_state() for generator in generators]
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)


def serialize_global_rngs(device: torch.device | str) -> str:
    """Return a string that changes whenever a global generator, including that of `device`, is sampled."""
    numpy_state = [np.asarray(field).tolist() for field in np.random.get_state()]
    torch_states = [generator.get_state().tolist() for generator in _list_torch_generators(device)]
    return repr((random.getstate(), numpy_state, torch_states))


def _list_torch_generators(device: torch.device | str) -> list[torch.Generator]:
    if torch.device(device).type != "cuda":
        return [torch.default_generator]
    device_index = torch.cuda.current_device()  # initializes CUDA, which creates `default_generators`
    return [torch.default_generator, torch.cuda.default_generators[device_index]]
