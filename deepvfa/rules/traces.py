"""Update rules with an eligibility trace z [P] for the parameters theta [P]. Each takes one transition (B = 1).

`decay` is gamma * lambda. The caller resets z to zero after the last update of an episode.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vjp

from deepvfa.rules.td import Backup, Directions


def compute_td_lambda_update(backup: Backup, theta: Tensor, z: Tensor, decay: Tensor) -> tuple[Directions, Tensor]:
    """Return the TD(lambda) direction (Sutton 1988), and the updated accumulating trace.

    z      = rho * (decay * z + phi)
    theta:   delta * z

    With theta fixed, the directions of an episode sum exactly to those of the forward view,
    sum(rho * (G - v) * phi), where G is the lambda-return.
    """
    value, phi = compute_value_and_gradient(backup.value, theta)
    delta = backup.error(value, backup.next_value(theta))
    z = backup.rho * (decay * z + phi)
    return Directions(delta * z, value, delta), z


def compute_monte_carlo_update(
    backup: Backup, theta: Tensor, z: Tensor, gamma: Tensor, is_episode_end: Tensor
) -> tuple[Directions, Tensor]:
    """Return the gradient Monte Carlo direction (Sutton and Barto 2018, section 9.3), and the updated trace.

    z      = rho * (gamma * z + phi)
    theta:   (r + is_episode_end * discount * v(s')) * z - rho * v(s) * phi

    z accumulates the gradients of the states whose returns include r, so the episode need not be stored. With theta
    fixed, the directions of an episode sum to sum(rho * (G - v) * phi), where G = r + gamma * rho' * G'. A truncated
    episode bootstraps from v(s'). is_episode_end: [1].
    """
    value, phi = compute_value_and_gradient(backup.value, theta)
    next_value = backup.next_value(theta)
    z = backup.rho * (gamma * z + phi)
    reward_term = backup.reward + is_episode_end * backup.discount * next_value
    return Directions(reward_term * z - backup.rho * value * phi, value, backup.error(value, next_value)), z


def compute_true_online_td_update(
    backup: Backup, theta: Tensor, z: Tensor, old_value: Tensor, decay: Tensor, lr: Tensor
) -> tuple[Directions, Tensor, Tensor]:
    """Return (directions, dutch trace, next `old_value`) of true online TD(lambda) (van Seijen and Sutton 2014).

    z      = rho * (decay * z + (1 - lr * rho * decay * z^T x) * x)
    theta:   delta * z + (v(s) - old_value) * (z - rho * x)

    It requires a linear model, with features x, and plain SGD with learning rate `lr`. `old_value` [1] is v(s) before
    the previous update.
    """
    value, x = compute_value_and_gradient(backup.value, theta)
    next_value = backup.next_value(theta)
    delta, rho = backup.error(value, next_value), backup.rho
    z = rho * (decay * z + (1 - lr * rho * decay * (z * x).sum()) * x)
    return Directions(delta * z + (value - old_value) * (z - rho * x), value, delta), z, next_value


def compute_value_and_gradient(function: Callable[[Tensor], Tensor], theta: Tensor) -> tuple[Tensor, Tensor]:
    """Return `function(theta)` [1] and its gradient [P] with respect to `theta` [P]."""
    value, vjp_fn = vjp(function, theta)[:2]
    return value, vjp_fn(torch.ones_like(value))[0]
