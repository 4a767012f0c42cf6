"""One-step temporal-difference learning. phi and phi' are the gradients of v(s) and v(s') with respect to theta."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import vjp

from deepvfa.rules.exploration import encode_one_hot, select_greedy_action


class Backup(NamedTuple):
    """A batch of transitions, with the values of s and s' as functions of theta [P].

    With q(s, a) as `value`, and the value of s' under the target policy as `next_value`, a rule for state
    values also applies to action values: TD(0) becomes SARSA or Q-learning, and TDC becomes Greedy-GQ.
    """

    value: Callable[[Tensor], Tensor]  # theta -> [B]
    next_value: Callable[[Tensor], Tensor]  # theta -> [B]
    reward: Tensor  # [B]
    discount: Tensor  # [B]
    rho: Tensor | float  # [B], pi(a|s) / b(a|s)
    weight: Tensor | float  # [B], each transition's weight in the mean: 1 / B if sampled, or d(s) for expected updates

    def error(self, value: Tensor, next_value: Tensor) -> Tensor:
        """Return the TD error, delta (Sutton and Barto 2018, eq. 6.5). Arguments and result: [B]."""
        return self.reward + self.discount * next_value - value

    def compute_target(self, theta: Tensor) -> Tensor:
        """Return the TD target r + discount * v(s') [B] at `theta` [P]."""
        return self.reward + self.discount * self.next_value(theta)

    def replace_target(self, target: Tensor) -> "Backup":
        """Return a copy whose TD target is the constant `target` [B], which reduces TD learning to regression."""
        return self._replace(reward=target, next_value=lambda _: torch.zeros_like(target))


class Directions(NamedTuple):
    """The update directions of a rule, and the per-sample values that it computed."""

    theta: Tensor  # [P], the update direction of theta
    value: Tensor  # [B], v(s)
    delta: Tensor  # [B], the TD error
    w: Tensor | None = None  # the update direction of the secondary weights, for a gradient TD method
    u: Tensor | None = None  # [B], the secondary weights' estimate of E[rho * delta | s]


def compute_semi_gradient_update(backup: Backup, theta: Tensor) -> Directions:
    """Return the TD(0) direction mean(rho * delta * phi) for `theta` [P] (Sutton 1988)."""
    value, value_vjp = vjp(backup.value, theta)[:2]
    delta = backup.error(value, backup.next_value(theta))
    return Directions(value_vjp(backup.weight * backup.rho * delta)[0], value, delta)


def compute_residual_gradient_update(first: Backup, second: Backup, theta: Tensor) -> Directions:
    """Return the residual-gradient direction for `theta` [P] (Baird 1995).

    theta:  mean(rho_1 * delta_1 * rho_2 * (phi - discount_2 * phi'_2))

    `first` and `second` hold transitions from the same states. If they are sampled independently, this minimizes the
    mean squared Bellman error. If `second` is `first` with rho = 1, it minimizes the mean squared TD error, whose
    minimizer is biased when transitions are stochastic.
    """
    value = first.value(theta)
    delta = first.error(value, first.next_value(theta))
    _, error_vjp = vjp(lambda theta: second.error(second.value(theta), second.next_value(theta)), theta)[:2]
    return Directions(error_vjp(-first.weight * first.rho * delta * second.rho)[0], value, delta)


def gather_action_values(q: Tensor, action: Tensor) -> Tensor:
    """Return q(s, a) from q(s, .). q: [B, A]; action and result: [B]."""
    # Mask instead of `gather`: the gradient then needs no scatter, so it fuses and is deterministic on a GPU.
    return torch.where(encode_one_hot(action, q.shape[-1]), q, 0).sum(-1)


def compute_greedy_value(q: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return max_a q(s, a), the value of the action that `select_greedy_action` selects. q: [B, A]; result: [B]."""
    return gather_action_values(q, select_greedy_action(q, mask))


def gather_action_outputs(outputs: Tensor, action: Tensor) -> Tensor:
    """Return the N outputs of each selected action. outputs: [B, A, N]; action: [B]; result: [B, N]."""
    return gather_action_values(outputs.mT, action[:, None])
