"""Distributional RL: the return of each action is represented by N atoms or quantiles."""

import torch
from torch import Tensor

from deepvfa.rules.losses import compute_huber_loss


def compute_categorical_target(reward: Tensor, discount: Tensor, next_probabilities: Tensor, support: Tensor) -> Tensor:
    """Return the projected target distribution [B, N] of C51 (Bellemare et al. 2017, eq. 7).

    Each atom z moves to r + discount * z, and its probability is split between the two nearest atoms.
    reward, discount: [B]; next_probabilities: [B, N]; support: [N], evenly spaced.
    """
    target_atoms = (reward[:, None] + discount[:, None] * support).clamp(support[0], support[-1])
    projection = (1 - (target_atoms[:, :, None] - support).abs() / (support[1] - support[0])).clamp(min=0)
    return (next_probabilities[:, :, None] * projection).sum(1)


def compute_cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    """Return the cross-entropy [B] of softmax(`logits`) relative to the probabilities `target`, both [B, N]."""
    return -(target * logits.log_softmax(-1)).sum(-1)


def compute_quantile_huber_loss(target: Tensor, quantiles: Tensor) -> Tensor:
    """Return the quantile Huber loss [B] with kappa = 1 (Dabney et al. 2018, eq. 10).

    It is summed over `quantiles` [B, N], and averaged over the samples in `target` [B, N].
    """
    quantile_count = quantiles.shape[-1]
    tau = (torch.arange(quantile_count, dtype=quantiles.dtype, device=quantiles.device) + 0.5) / quantile_count
    error = target[:, :, None] - quantiles[:, None, :]
    return (torch.where(error < 0, 1 - tau, tau) * compute_huber_loss(error)).mean(1).sum(-1)
