"""Policies that do not learn: the target and behavior policies of prediction."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.rng import sample_uniform
from deepvfa.core.transition import Observation, get_action_mask
from deepvfa.core.tree import get_leaves
from deepvfa.networks import Approximator


class FixedPolicy(Protocol):
    @property
    def params(self) -> Tensor:
        """Agents keep a copy in their state, so that one compiled program serves every policy of the same class."""

    def compute_probabilities(self, params: Tensor, observation: Observation) -> Tensor:
        """Return the action probabilities [B, A] for `observation` [B, ...]."""


class PolicyPair(NamedTuple):
    """The policy whose values are learned, and the policy that acts."""

    target: FixedPolicy
    behavior: FixedPolicy

    @property
    def is_on_policy(self) -> bool:
        return self.behavior is self.target


class RandomPolicy:
    """Selects each valid action with equal probability."""

    def __init__(self, num_actions: int) -> None:
        self.params = torch.full((num_actions,), 1 / num_actions)

    def compute_probabilities(self, params: Tensor, observation: Observation) -> Tensor:
        if (mask := get_action_mask(observation)) is not None:
            return rules.compute_uniform_probabilities(mask)
        return params.expand(len(get_leaves(observation)[0]), -1)


class TabularPolicy:
    """Looks up each state of a finite MDP in `probabilities` [S, A]."""

    def __init__(self, probabilities: np.ndarray) -> None:
        self.params = torch.tensor(probabilities, dtype=torch.get_default_dtype())

    def compute_probabilities(self, params: Tensor, observation: Observation) -> Tensor:
        return params[observation[:, 0].long()]


class EpsilonGreedyPolicy:
    """Acts epsilon-greedily on the action values of `network` with the parameters `theta`."""

    def __init__(self, network: Approximator, theta: Tensor, epsilon: float) -> None:
        self.network, self.params, self.epsilon = network, theta, epsilon

    def compute_probabilities(self, params: Tensor, observation: Observation) -> Tensor:
        q = self.network(params, observation)
        return rules.compute_epsilon_greedy_probabilities(q, self.epsilon, get_action_mask(observation))


def sample_action(probabilities: Tensor, rng_state: Tensor) -> Tensor:
    """Return actions [B] sampled from `probabilities` [B, A]. It advances `rng_state`."""
    return rules.sample_categorical(probabilities.cumsum(-1), sample_uniform(rng_state, len(probabilities)))


def enumerate_states(num_states: int, like: Tensor) -> Tensor:
    """Return the observations [S, 1] of all states of a finite MDP, with the dtype and device of `like`."""
    return torch.arange(num_states, dtype=like.dtype, device=like.device)[:, None]
