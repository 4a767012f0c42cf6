"""Epsilon-greedy exploration. Each `state` is the agent's."""

from dataclasses import dataclass

from torch import Tensor

from deepvfa import rules
from deepvfa.core.rng import sample_uniform
from deepvfa.core.transition import Observation, get_action_mask
from deepvfa.core.tree import State


@dataclass(frozen=True)
class EpsilonGreedyExploration:
    warmup_steps: int = 0

    def compute_epsilon(self, state: State) -> Tensor:
        """Return epsilon: `epsilon_start` during the warm-up, then linearly down to `epsilon_end`."""
        hyper, elapsed_steps = state["hyper"], state["steps"] - self.warmup_steps
        return rules.compute_linear_schedule(
            hyper["epsilon_start"], hyper["epsilon_end"], elapsed_steps, hyper["epsilon_steps"]
        )

    def sample_action(self, state: State, q: Tensor, observation: Observation) -> Tensor:
        """Return epsilon-greedy actions [B] for the action values `q` [B, A], among those valid at `observation`."""
        uniform_samples = sample_uniform(state["streams"]["exploration"], 2, len(q))
        return rules.sample_epsilon_greedy(
            q, self.compute_epsilon(state), uniform_samples, get_action_mask(observation)
        )

    def compute_probabilities(self, state: State, q: Tensor, observation: Observation) -> Tensor:
        """Return the distribution [B, A] that `sample_action` samples from."""
        return rules.compute_epsilon_greedy_probabilities(q, self.compute_epsilon(state), get_action_mask(observation))
