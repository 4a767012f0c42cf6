"""Action selection from action values.

A boolean `mask`, shaped as q, restricts the selection to the valid actions. It never changes the values, so that no
infinity reaches a target. A row without a valid action, as at a terminal state, gives an arbitrary finite result.
"""

import torch
from torch import Tensor


def select_greedy_action(q: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the first action with the highest value. All greedy selection uses it. q: [..., A]; result: [...]."""
    if mask is not None:  # the clamp keeps a valid action first even if its value is -inf
        q = torch.where(mask, q.clamp(min=torch.finfo(q.dtype).min), -torch.inf)
    return q.argmax(-1)


def sample_epsilon_greedy(
    q: Tensor, epsilon: Tensor | float, uniform_samples: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Return actions [B]: uniformly random with probability `epsilon`, and otherwise greedy.

    q: [B, A]; uniform_samples: [2, B], from [0, 1).
    """
    if mask is None:
        random_action = (uniform_samples[1] * q.shape[-1]).long()
    else:
        random_action = sample_categorical(mask.cumsum(-1), uniform_samples[1])
    return torch.where(uniform_samples[0] < epsilon, random_action, select_greedy_action(q, mask))


def compute_epsilon_greedy_probabilities(q: Tensor, epsilon: Tensor | float, mask: Tensor | None = None) -> Tensor:
    """Return the action probabilities [B, A] of `sample_epsilon_greedy`. No gradient flows to `q` [B, A]."""
    exploration = epsilon / q.shape[-1] if mask is None else epsilon * compute_uniform_probabilities(mask)
    return exploration + (1 - epsilon) * encode_one_hot(select_greedy_action(q, mask), q.shape[-1]).to(q.dtype)


def compute_uniform_probabilities(mask: Tensor) -> Tensor:
    """Return the uniform distribution [B, A] over the valid actions of `mask` [B, A], or over all if none is valid."""
    mask = mask | ~mask.any(-1, keepdim=True)
    return mask / mask.sum(-1, keepdim=True)


def sample_categorical(cumulative_probabilities: Tensor, uniform_samples: Tensor) -> Tensor:
    """Return indices [B] sampled from `cumulative_probabilities` [B, N]. uniform_samples: [B], from [0, 1)."""
    total = cumulative_probabilities[..., -1:]
    return (cumulative_probabilities[..., :-1] <= uniform_samples[..., None] * total).sum(-1)


def encode_one_hot(index: Tensor, size: int) -> Tensor:
    """Return the boolean one-hot encoding [..., size] of `index` [...].

    Unlike `torch.nn.functional.one_hot`, it does not validate `index`, so it needs no device-to-host synchronization.
    """
    return torch.arange(size, device=index.device) == index[..., None]
