"""Functional optimizers, so that each vectorized run can have its own learning rate and decay rates.

Each takes `gradient` [P] and its `moments`, and returns (step [P], updated moments). The caller multiplies the step
by the learning rate and subtracts it. They match the optimizers of the same names in `torch.optim`.
"""

from torch import Tensor

OptimizerMoments = dict[str, Tensor]


def compute_moving_average(average: Tensor, sample: Tensor | float, decay: Tensor) -> Tensor:
    """Return the exponential moving `average` after one more `sample`."""
    return decay * average + (1 - decay) * sample


def compute_adam_step(
    gradient: Tensor, moments: OptimizerMoments, beta1: Tensor, beta2: Tensor, eps: Tensor
) -> tuple[Tensor, OptimizerMoments]:
    """Return the Adam step and updated moments (Kingma and Ba 2015, algorithm 1).

    The bias corrections, 1 - beta^t, are computed as moving averages of the constant 1.
    """
    mean = compute_moving_average(moments["mean"], gradient, beta1)
    square = compute_moving_average(moments["square"], gradient.square(), beta2)
    mean_bias = compute_moving_average(moments["mean_bias"], 1, beta1)
    square_bias = compute_moving_average(moments["square_bias"], 1, beta2)
    step = mean * (1 / mean_bias) / ((square * (1 / square_bias)).sqrt() + eps)
    return step, {"mean": mean, "square": square, "mean_bias": mean_bias, "square_bias": square_bias}


def compute_rmsprop_step(
    gradient: Tensor, moments: OptimizerMoments, decay: Tensor, eps: Tensor, eps_in_root: bool
) -> tuple[Tensor, OptimizerMoments]:
    """Return the RMSProp step and updated moments (Tieleman and Hinton 2012).

    It is centered (Graves 2013) if `moments` has a "mean". `eps_in_root` adds `eps` inside the square root.
    """
    square = variance = compute_moving_average(moments["square"], gradient.square(), decay)
    updated_moments = {"square": square}
    if "mean" in moments:
        updated_moments["mean"] = compute_moving_average(moments["mean"], gradient, decay)
        variance = (square - updated_moments["mean"].square()).clamp(min=0)  # rounding error can make it negative
    return gradient / ((variance + eps).sqrt() if eps_in_root else variance.sqrt() + eps), updated_moments


def clip_norm(vector: Tensor, max_norm: Tensor) -> tuple[Tensor, Tensor]:
    """Return `vector` scaled to a norm of at most `max_norm`, which may be infinite, and its original norm."""
    norm = vector.square().sum().sqrt()
    return vector * (max_norm / norm).clamp(max=1), norm
