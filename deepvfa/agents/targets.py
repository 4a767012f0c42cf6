"""Bootstrap targets: which next actions give the value of s' in a control algorithm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from deepvfa import rules
from deepvfa.agents.exploration import EpsilonGreedyExploration
from deepvfa.core.transition import Observation, get_action_mask
from deepvfa.core.tree import Batch, State


class BootstrapTarget(Protocol):
    def compute_action_weights(self, state: State, batch: Batch, next_q: Tensor) -> Tensor:
        """Return weights [B, A] such that the value of s' is sum(weights * next_q). No gradient flows through them.

        `state` is the agent's, and `next_q` [B, A] holds q(s', .) for the transitions of `batch`.
        """


class GreedyTarget:
    """max_a q(s', a), as in Q-learning."""

    def compute_action_weights(self, state: State, batch: Batch, next_q: Tensor) -> Tensor:
        action = rules.select_greedy_action(next_q, get_action_mask(batch.get("next_observation")))
        return rules.encode_one_hot(action, next_q.shape[-1])


@dataclass(frozen=True)
class DoubleTarget(GreedyTarget):
    """q(s', a*), where the online network selects a* (van Hasselt et al. 2016)."""

    compute_online_q: Callable[[State, Observation], Tensor]  # (state, observation [B, ...]) -> q [B, A]

    def compute_action_weights(self, state: State, batch: Batch, next_q: Tensor) -> Tensor:
        return super().compute_action_weights(state, batch, self.compute_online_q(state, batch["next_observation"]))


@dataclass(frozen=True)
class ExpectedTarget:
    """The expectation of q(s', .) under the exploration policy, as in Expected SARSA."""

    exploration: EpsilonGreedyExploration

    def compute_action_weights(self, state: State, batch: Batch, next_q: Tensor) -> Tensor:
        return self.exploration.compute_probabilities(state, next_q, batch.get("next_observation"))


class SampledTarget:
    """q(s', a'), where a' is the column "next_action", as in SARSA."""

    def compute_action_weights(self, state: State, batch: Batch, next_q: Tensor) -> Tensor:
        return rules.encode_one_hot(batch["next_action"], next_q.shape[-1])


@dataclass(frozen=True)
class ImportanceSampledTarget(SampledTarget):
    """SARSA from replay: a' is weighted by its current probability over "next_chance", its probability when taken."""

    exploration: EpsilonGreedyExploration

    def compute_action_weights(self, state: State, batch: Batch, next_q: Tensor) -> Tensor:
        probability = rules.gather_action_values(
            self.exploration.compute_probabilities(state, next_q, batch.get("next_observation")), batch["next_action"]
        )
        return super().compute_action_weights(state, batch, next_q) * (probability / batch["next_chance"])[:, None]
