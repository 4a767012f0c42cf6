"""Elementwise loss functions."""

import torch
from torch import Tensor


def compute_squared_loss(error: Tensor) -> Tensor:
    """Return error^2 / 2, whose derivative is `error`."""
    return error.square() / 2


def compute_huber_loss(error: Tensor) -> Tensor:
    """Return the Huber loss, whose derivative is `error` clipped to [-1, 1] (Mnih et al. 2015)."""
    return torch.where(error.abs() <= 1, compute_squared_loss(error), error.abs() - 0.5)
