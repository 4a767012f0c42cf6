"""Multi-step returns and discounted sums, over T consecutive steps."""

import torch
from torch import Tensor

SCAN_BLOCK_STEPS = 64  # steps per matrix multiplication in `compute_discounted_sums`


def compute_lambda_returns(
    reward: Tensor,
    discount: Tensor,
    next_value: Tensor,
    is_episode_end: Tensor,
    lam: Tensor | float,
    rho: Tensor | None = None,
) -> Tensor:
    """Return G = r + discount * (v' + lam * rho' * (G' - v')) (Sutton and Barto 2018, section 12.9).

    All tensors, and the result, are [T, ...]. A return bootstraps from `next_value` alone where `is_episode_end` is
    true, and at the last step. lam = 0 gives the TD(0) target, and lam = 1 on-policy gives the Monte Carlo return.
    """
    continues = torch.cat([~is_episode_end[:-1], torch.zeros_like(is_episode_end[:1])])
    coefficient = discount * lam * continues * (1 if rho is None else rho.roll(-1, 0))
    returns = reward + (discount - coefficient) * next_value
    # A parallel scan of G = returns + coefficient * G'. Each pass doubles the horizon (Hillis and Steele 1986).
    for pass_index in range((len(reward) - 1).bit_length()):
        offset = 2**pass_index
        returns = returns + coefficient * returns.roll(-offset, 0)
        coefficient = coefficient * coefficient.roll(-offset, 0)
    return returns


def compute_discounted_sums(values: Tensor, decay: Tensor, initial_sum: Tensor) -> Tensor:
    """Return z [T, F], where z_t = decay_t * z_{t-1} + values_t. values: [T, F]; decay: [T]; initial_sum: z_{-1} [F].

    Each block of steps is one matrix multiplication, which avoids a Python call per step.
    """
    sums = torch.empty_like(values)
    causal_mask = torch.ones(SCAN_BLOCK_STEPS, SCAN_BLOCK_STEPS + 1, dtype=torch.bool, device=values.device).tril()
    blocks = (tensor.split(SCAN_BLOCK_STEPS) for tensor in (values, decay, sums))
    previous_sum = initial_sum
    for block_values, block_decay, block_sums in zip(*blocks, strict=True):
        # coefficients[t, k] is the product of the decays from step k to step t: the weight of step k - 1 in z_t.
        mask = causal_mask[: len(block_values), : len(block_values) + 1]
        coefficients = torch.where(mask, block_decay[:, None], 1).cumprod(0).tril(1)
        torch.addr(coefficients[:, 1:] @ block_values, coefficients[:, 0], previous_sum, out=block_sums)
        previous_sum = block_sums[-1]
    return sums
