"""The cache key. `integration/test_execution_modes.py` runs the compiler."""

import torch

from deepvfa.engine import cpu_aot
from deepvfa.engine.tracing import trace_step


def compute_key(constant=1.0, size=2, dtype=torch.float32):
    captured_tensor = torch.tensor([constant])
    traced = trace_step(lambda state: state["x"].mul_(captured_tensor), {"x": torch.ones(size, dtype=dtype)})
    return cpu_aot.compute_cache_key(traced)


def test_cache_key_depends_on_constants_shapes_and_dtypes():
    assert compute_key() == compute_key()
    assert len({compute_key(), compute_key(constant=2.0), compute_key(size=3), compute_key(dtype=torch.float64)}) == 4
