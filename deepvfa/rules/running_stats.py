"""Running mean and variance."""

import torch
from torch import Tensor

RunningStats = dict[str, Tensor]  # "count" (a scalar), "mean" and "variance", in float64

MIN_REWARD_SCALE = 1e-2  # bounds the amplification of the first nonzero reward when rewards are sparse


def init_running_stats(*shape: int) -> RunningStats:
    """Return the statistics of zero samples of `shape`: mean 0 and variance 1."""
    zeros = torch.zeros(shape, dtype=torch.float64)
    return {"count": zeros.new_zeros(()), "mean": zeros, "variance": zeros + 1}


def update_running_stats(stats: RunningStats, batch: Tensor) -> RunningStats:
    """Return `stats` merged with the samples in `batch` [B, ...] (Chan, Golub and LeVeque 1979)."""
    batch, count = batch.double(), stats["count"] + len(batch)
    batch_weight, batch_mean = len(batch) / count, batch.mean(0)
    mean_shift, batch_variance = batch_mean - stats["mean"], (batch - batch_mean).square().mean(0)
    mean = stats["mean"] + batch_weight * mean_shift
    previous_term = (1 - batch_weight) * (stats["variance"] + batch_weight * mean_shift.square())
    return {"count": count, "mean": mean, "variance": previous_term + batch_weight * batch_variance}


def compute_reward_scale(variance: Tensor) -> Tensor:
    """Return the divisor of rewards, given the `variance` of returns. Multiply learned values by it to unscale them."""
    return variance.sqrt().clamp(min=MIN_REWARD_SCALE)
