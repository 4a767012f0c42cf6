"""Overrides for DQN's extensions, and the reference implementation of the C51 projection."""

import math

import torch

EXTENSION_OVERRIDES = {
    "double": ["algo.double=true"],
    "dueling": ["algo.dueling=true"],
    "n_step": ["algo.n_step=3"],
    "prioritized": ["algo.prioritized=true"],
    "noisy": ["algo.noisy=true"],
    "soft": ["algo.target_tau=0.3"],
    "c51": ["algo.head=c51", "algo.atoms=7", "algo.v_min=-1", "algo.v_max=4"],
    "quantile": ["algo.head=quantile", "algo.atoms=5"],
}
SMALL_DQN_OVERRIDES = ["network.hidden=[6]", "algo.batch_size=5", "algo.replay_capacity=24", "algo.warmup_steps=6"]


def compute_reference_projection(reward, discount, probabilities, support):
    """Return the target distribution of one transition on `support` (Bellemare et al. 2017, algorithm 1)."""
    projection, spacing = torch.zeros_like(support), float(support[1] - support[0])
    for atom, probability in zip(support.tolist(), probabilities, strict=True):
        position = (min(max(reward + discount * atom, support[0]), support[-1]) - support[0]) / spacing
        lower_index = min(math.floor(position), len(support) - 2)
        projection[lower_index] += probability * (lower_index + 1 - position)
        projection[lower_index + 1] += probability * (position - lower_index)
    return projection
