"""The true values of a policy, and the errors of an estimate of them."""

import numpy as np
from numpy.typing import ArrayLike

from deepvfa.analysis.mdp import FiniteMDP, solve_discounted_sum, validate_distribution
from deepvfa.core.errors import InputError


class Prediction:
    """The problem of evaluating `policy` [S, A] on data from the behavior policy `behaviour` [S, A].

    `values` [S] are the true values, and the argument `v` [S] is an estimate of them. Errors are means under `d` [S]:
    `weighting` if given, and otherwise the state distribution of the behavior policy. No error has a factor of 1/2.
    """

    def __init__(
        self,
        mdp: FiniteMDP,
        gamma: float,
        policy: ArrayLike | None = None,
        behaviour: ArrayLike | None = None,
        weighting: ArrayLike | None = None,
    ) -> None:
        if not 0 <= gamma <= 1:
            raise InputError(f"gamma={gamma} should be between 0 and 1")
        self.mdp, self.gamma = mdp, gamma
        self.policy = mdp.validate_policy(policy)
        self.behaviour = self.policy if behaviour is None else mdp.validate_policy(behaviour, "behaviour")
        if len(uncovered_pairs := np.argwhere((self.policy > 0) & (self.behaviour == 0))):
            state, action = uncovered_pairs[0]
            raise InputError(f"in state {state} the behaviour never takes action {action}, but the policy does")
        self.d = (
            mdp.visits(self.behaviour)
            if weighting is None
            else validate_distribution("weighting", weighting, mdp.start.shape)
        )
        self.transition_matrix = mdp.compute_transition_matrix(self.policy)
        self.rewards = self._compute_state_expectation(mdp.rewards)
        self.values = solve_discounted_sum(self.transition_matrix, gamma, self.rewards)

    @property
    def action_values(self) -> np.ndarray:
        """The true action values [S, A] of `policy`."""
        return self.mdp.compute_expectation(self.mdp.compute_td_targets(self.values, self.gamma))

    @property
    def return_variance(self) -> np.ndarray:
        """The variance [S] of the return from each state under `policy`."""
        return solve_discounted_sum(self.transition_matrix, self.gamma**2, self._compute_squared_td_error(self.values))

    def compute_bellman_operator(self, lam: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return (c [S], M [S, S]) such that c + M v is the expected lambda-return from each state."""
        one_step_operator = np.column_stack([self.rewards, self.gamma * (1 - lam) * self.transition_matrix])
        operator = solve_discounted_sum(self.transition_matrix, self.gamma * lam, one_step_operator)
        return operator[:, 0], operator[:, 1:]

    def compute_bellman_error(self, v: np.ndarray) -> np.ndarray:
        """Return E[delta | s] [S] for the estimate `v`."""
        return self.rewards + self.gamma * self.transition_matrix @ v - v

    def msve(self, v: np.ndarray) -> float:
        """Return the mean squared value error: the squared distance from `v` to the true values."""
        return self.compute_weighted_mean_square(v - self.values)

    def msre(self, v: np.ndarray) -> float:
        """Return the mean squared return error of `v`, which Monte Carlo minimizes."""
        return self.msve(v) + float(self.d @ self.return_variance)

    def msbe(self, v: np.ndarray) -> float:
        """Return the mean squared Bellman error of `v`, which the double-sampled residual gradient minimizes."""
        return self.compute_weighted_mean_square(self.compute_bellman_error(v))

    def mstde(self, v: np.ndarray) -> float:
        """Return the mean squared TD error of `v`, which the single-sample residual gradient minimizes."""
        return float(self.d @ self._compute_squared_td_error(v))

    def mspbe(self, v: np.ndarray, basis: np.ndarray) -> float:
        """Return the mean squared projected Bellman error of `v`, which gradient TD minimizes.

        basis: [S, P], the features or the Jacobian of `v`.
        """
        return self.compute_weighted_mean_square(self.compute_projection_matrix(basis) @ self.compute_bellman_error(v))

    def compute_weighted_mean_square(self, vector: np.ndarray) -> float:
        """Return the mean square of `vector` [S] under d."""
        return float(self.d @ vector**2)

    def compute_projection_matrix(self, basis: np.ndarray, rtol: float = 1e-12) -> np.ndarray:
        """Return the projection [S, S] onto the column space of `basis` [S, P], orthogonal under d."""
        return basis @ self.compute_weighted_pseudoinverse(basis, rtol)

    def compute_weighted_pseudoinverse(self, basis: np.ndarray, rtol: float = 1e-12) -> np.ndarray:
        """Return the map [P, S] from a vector [S] to its minimum-norm least-squares fit by `basis` [S, P] under d."""
        sqrt_d = np.sqrt(self.d)
        return np.linalg.pinv(sqrt_d[:, None] * basis, rtol) * sqrt_d

    def _compute_state_expectation(self, quantity: np.ndarray) -> np.ndarray:
        """Return the expectation [S] of `quantity` [S, A, S + K] over the action and the next state."""
        return (self.policy * self.mdp.compute_expectation(quantity)).sum(1)

    def _compute_squared_td_error(self, v: np.ndarray) -> np.ndarray:
        """Return E[delta^2 | s] [S] for the estimate `v`."""
        return self._compute_state_expectation((self.mdp.compute_td_targets(v, self.gamma) - v[:, None, None]) ** 2)
