"""Hyperparameter schedules."""

from torch import Tensor


def compute_linear_schedule(start: Tensor | float, end: Tensor, elapsed: Tensor, duration: Tensor) -> Tensor:
    """Return the linear interpolation from `start` at `elapsed` <= 0 to `end` at `elapsed` >= `duration`."""
    remaining_fraction = 1 - (elapsed / duration).clamp(0, 1)
    return end + (start - end) * remaining_fraction
