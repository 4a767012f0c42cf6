"""What DQN learns for each action: one value, or N atoms that describe the distribution of the return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Metrics
from deepvfa.core.transition import get_action_mask
from deepvfa.core.tree import Batch
from deepvfa.networks.q_network import QNetwork

# The means of |r|, and of the part of the target that the support clips. Neither is logged.
MEAN_REWARD_TAG, CLIPPED_REWARD_TAG = "check/mean_reward", "check/clipped_reward"


class ValueDistribution(Protocol):
    """Unless stated otherwise, `outputs` and `target` are [B, N], for one action per transition."""

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        """Return the expected return [...] of `outputs` [..., N]."""

    def compute_target(self, reward: Tensor, discount: Tensor, next_outputs: Tensor) -> Tensor:
        """Return the target [B, N] for `reward` [B] + `discount` [B] * `next_outputs`."""

    def compute_loss(self, target: Tensor, outputs: Tensor) -> Tensor:
        """Return the loss [B] of each transition."""

    def compute_priority_error(self, target: Tensor, outputs: Tensor, loss: Tensor) -> Tensor:
        """Return the error [B] whose magnitude sets the priority of each transition."""


class _EquallyWeightedAtoms:
    """The outputs are N returns of equal probability."""

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def compute_target(self, reward: Tensor, discount: Tensor, next_outputs: Tensor) -> Tensor:
        return _apply_bellman_operator(reward, discount, next_outputs)


@dataclass(frozen=True)
class ScalarValue(_EquallyWeightedAtoms):
    """N = 1: the action value itself."""

    loss_fn: Callable[[Tensor], Tensor]  # of the TD error, elementwise

    def compute_loss(self, target: Tensor, outputs: Tensor) -> Tensor:
        return self.loss_fn(target - outputs)[:, 0]

    def compute_priority_error(self, target: Tensor, outputs: Tensor, loss: Tensor) -> Tensor:
        return (target - outputs)[:, 0]


class QuantileDistribution(_EquallyWeightedAtoms):
    """QR-DQN (Dabney et al. 2018): the outputs are N quantiles."""

    def compute_loss(self, target: Tensor, outputs: Tensor) -> Tensor:
        return rules.compute_quantile_huber_loss(target, outputs)

    def compute_priority_error(self, target: Tensor, outputs: Tensor, loss: Tensor) -> Tensor:
        return loss


@dataclass(frozen=True)
class CategoricalDistribution:
    """C51 (Bellemare et al. 2017): the outputs are logits over the support of `network`; targets are probabilities."""

    network: QNetwork

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        return self.network.compute_q_values(outputs)

    def compute_target(self, reward: Tensor, discount: Tensor, next_outputs: Tensor) -> Tensor:
        return rules.compute_categorical_target(reward, discount, next_outputs.softmax(-1), self.network.support)

    def compute_loss(self, target: Tensor, outputs: Tensor) -> Tensor:
        return rules.compute_cross_entropy(target, outputs)

    def compute_priority_error(self, target: Tensor, outputs: Tensor, loss: Tensor) -> Tensor:
        return loss


def measure_support_clipping(distribution: ValueDistribution, batch: Batch) -> Metrics:
    """Return how much a fixed support clips the targets of `batch`, which has "next_outputs" [B, A, N]."""
    if not isinstance(distribution, CategoricalDistribution):
        return {}
    support, probabilities = distribution.network.support, batch["next_outputs"].softmax(-1)
    greedy_action = rules.select_greedy_action(
        (probabilities * support).sum(-1), get_action_mask(batch.get("next_observation"))
    )
    atoms = _apply_bellman_operator(batch["reward"], batch["discount"], support)
    excess = (atoms - atoms.clamp(support[0], support[-1])).abs()
    clipped_reward = (rules.gather_action_outputs(probabilities, greedy_action) * excess).sum(-1)
    return {CLIPPED_REWARD_TAG: clipped_reward.mean(), MEAN_REWARD_TAG: batch["reward"].abs().mean()}


def _apply_bellman_operator(reward: Tensor, discount: Tensor, next_returns: Tensor) -> Tensor:
    return reward[:, None] + discount[:, None] * next_returns
