"""Small finite MDPs on which the algorithms are known to differ. docs/problems.md describes each one."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from deepvfa.analysis import FiniteMDP
from deepvfa.core.config_base import DimensionSize, Float, Integer, UnitInterval
from deepvfa.envs.problem import PredictionProblem
from deepvfa.envs.tensor.finite import FiniteConfig


class TwoStateConfig(FiniteConfig):
    """Tsitsiklis and Van Roy 1996: values theta and 2 theta. The next state is the second with probability 1 - eps."""

    name: Literal["two_state"]
    eps: UnitInterval
    sampling: Literal["uniform", "on_policy"]

    def build_problem(self) -> PredictionProblem:
        mdp = FiniteMDP([[[self.eps, 1 - self.eps]]] * 2, np.zeros((2, 1)))
        return PredictionProblem(mdp, features=np.array([[1.0], [2.0]]), independent_states=self.sampling == "uniform")


class AdClickConfig(FiniteConfig):
    """Two ads each lead to a checkout state with probability 0.5. Both checkout states have the same features."""

    name: Literal["ad_click"]
    first_ad: UnitInterval
    purchase: tuple[UnitInterval, UnitInterval]

    def build_problem(self) -> PredictionProblem:
        exit_state, purchase_state = 4, 5  # indices of the terminal states
        transitions, rewards = np.zeros((2, 4, 1, 6))
        for ad_index, probability in enumerate(self.purchase):
            transitions[ad_index, 0, [ad_index + 2, exit_state]] = 0.5
            transitions[ad_index + 2, 0, [purchase_state, exit_state]] = probability, 1 - probability
        rewards[..., purchase_state] = 1
        mdp = FiniteMDP(transitions, rewards, start=[self.first_ad, 1 - self.first_ad, 0, 0])
        return PredictionProblem(mdp, features=np.eye(3)[[0, 1, 2, 2]])


class BairdConfig(FiniteConfig):
    """Baird 1995. The dashed action leads to one of the six outer states, and the solid one to the seventh."""

    name: Literal["baird"]

    def build_problem(self) -> PredictionProblem:
        dashed, solid = [1 / 6] * 6 + [0.0], [0.0] * 6 + [1.0]
        features = np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])
        mdp = FiniteMDP([[dashed, solid]] * 7, np.zeros((7, 2)))
        return PredictionProblem(
            mdp, features, policy=np.tile([0.0, 1], (7, 1)), behaviour=np.tile([6 / 7, 1 / 7], (7, 1))
        )


class SpiralEnvConfig(FiniteConfig):
    """Tsitsiklis and Van Roy 1997: a cycle of three states, for use with network=spiral."""

    name: Literal["spiral"]

    def build_problem(self) -> PredictionProblem:
        transitions = (np.eye(3) + np.roll(np.eye(3), -1, axis=1)) / 2
        return PredictionProblem(FiniteMDP(transitions[:, None], np.zeros((3, 1))))


class BoyanConfig(FiniteConfig):
    """Boyan 2002. Observation i is i + 1 steps from termination, and each transition advances one or two."""

    name: Literal["boyan"]

    def build_problem(self) -> PredictionProblem:
        transitions, rewards = np.zeros((12, 1, 13)), np.full((12, 1), -3.0)
        transitions[0, 0, -1], rewards[0] = 1, -2
        for state in range(1, 12):
            transitions[state, 0, [state - 1, state - 2]] = 0.5  # column -1 is the terminal state
        features = (1 - abs(np.arange(1, 13)[:, None] - [12, 8, 4, 0]) / 4).clip(0)
        return PredictionProblem(FiniteMDP(transitions, rewards, start=np.eye(12)[-1]), features)


class RandomWalkConfig(FiniteConfig):
    """Sutton and Barto 2018, examples 6.2, 7.1 and 9.1. The behavior policy is uniform over left and right."""

    name: Literal["random_walk"]
    states: Annotated[Integer, Field(ge=2, le=4096)]
    longest_jump: DimensionSize
    left_reward: Float
    policy_right: UnitInterval
    features: Literal["tabular", "inverted", "dependent"]

    def build_problem(self) -> PredictionProblem:
        num_states = self.states
        transitions, rewards = np.zeros((2, num_states, 2, num_states + 2))
        for action, (sign, terminal_state) in enumerate([(-1, num_states), (1, num_states + 1)]):
            for jump in range(1, self.longest_jump + 1):
                position = np.arange(num_states) + sign * jump
                next_state = np.where((position >= 0) & (position < num_states), position, terminal_state)
                transitions[np.arange(num_states), action, next_state] += 1 / self.longest_jump
        rewards[..., num_states:] = self.left_reward, 1
        mdp = FiniteMDP(transitions, rewards, start=np.arange(num_states) == (num_states - 1) // 2)
        policy = np.tile([1 - self.policy_right, self.policy_right], (num_states, 1))
        return PredictionProblem(mdp, self._build_features(), policy, behaviour=mdp.validate_policy(None))

    def _build_features(self) -> np.ndarray | None:
        """Return the features [S, D] of Sutton et al. 2009 with unit-norm rows, or None for one-hot features."""
        if self.features == "tabular":
            return None
        if self.features == "inverted":
            rows = 1 - np.eye(self.states)
        else:
            num_features = self.states // 2 + 1
            rows = np.tri(self.states, num_features) - np.tri(self.states, num_features, -num_features)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


DiagnosticConfig = TwoStateConfig | AdClickConfig | BairdConfig | SpiralEnvConfig | BoyanConfig | RandomWalkConfig
