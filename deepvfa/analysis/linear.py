"""Fixed points and convergence conditions of prediction methods with a linear model."""

import numpy as np
from numpy.typing import ArrayLike

from deepvfa.analysis.mdp import to_finite_array
from deepvfa.analysis.prediction import Prediction
from deepvfa.core.errors import InputError


class LinearPrediction:
    """The linear model v = X theta for `prediction`, where X is `features` [S, P].

    The expected TD(0) direction is b - A theta, with A [P, P] and b [P]. C [P, P] is the second moment of the features
    under d, and `projection` [S, S] projects onto their span. An underdetermined theta is the minimum-norm solution.
    """

    def __init__(self, prediction: Prediction, features: ArrayLike) -> None:
        self.prediction = prediction
        self.X = validate_features(features, prediction.mdp.num_states)
        self._XD = self.X.T * prediction.d
        self._feature_differences = self.X - prediction.gamma * prediction.transition_matrix @ self.X
        self.A = self._XD @ self._feature_differences
        self.b = self._XD @ prediction.rewards
        self.C = self._XD @ self.X
        self.projection = prediction.compute_projection_matrix(self.X)

    def theta_mc(self) -> np.ndarray:
        """Return the fixed point [P] of Monte Carlo, which minimizes the MSVE."""
        return self.prediction.compute_weighted_pseudoinverse(self.X) @ self.prediction.values

    def theta_td(self, lam: float = 0) -> np.ndarray:
        """Return the fixed point [P] of TD(`lam`). For lam = 0 it is also the fixed point of GTD2 and TDC."""
        offset, matrix = self.prediction.compute_bellman_operator(lam)
        return _solve_minimum_norm(self._XD @ (self.X - matrix @ self.X), self._XD @ offset)

    def theta_msbe(self) -> np.ndarray:
        """Return the fixed point [P] of the double-sampled residual gradient, which minimizes the MSBE."""
        return self.prediction.compute_weighted_pseudoinverse(self._feature_differences) @ self.prediction.rewards

    def theta_mstde(self) -> np.ndarray:
        """Return the fixed point [P] of the single-sample residual gradient, which minimizes the MSTDE.

        It solves E[y y^T] theta = E[y r], with y = x - gamma * x'.
        """
        prediction, X = self.prediction, self.X
        mdp, gamma = prediction.mdp, prediction.gamma
        joint = prediction.d[:, None] * prediction.transition_matrix  # [S, S], the probability of (s, s')
        weighted_rewards = (mdp.transitions * mdp.rewards)[..., : mdp.num_states]
        expected_reward = np.einsum("s,sa,sat->t", prediction.d, prediction.policy, weighted_rewards)  # [S], by s'
        second_moment = self.C + X.T @ (gamma**2 * np.diag(joint.sum(0)) - gamma * (joint + joint.T)) @ X
        return _solve_minimum_norm(second_moment, self.b - gamma * X.T @ expected_reward)

    def w_star(self, theta: np.ndarray) -> np.ndarray:
        """Return the fixed point w* [P] of gradient TD's secondary weights at `theta`. A^T w* = -grad(MSPBE) / 2."""
        bellman_error = self.prediction.compute_bellman_error(self.X @ theta)
        return self.prediction.compute_weighted_pseudoinverse(self.X) @ bellman_error

    def modulus(self) -> float:
        """Return the Lipschitz constant of the projected Bellman operator under d. On-policy it is at most gamma."""
        is_visited = self.prediction.d > 0
        sqrt_d = np.sqrt(self.prediction.d[is_visited])
        operator = self._compute_projected_operator()[np.ix_(is_visited, is_visited)]
        return float(np.linalg.norm(sqrt_d[:, None] * operator / sqrt_d, 2))

    def fitted_iteration_radius(self) -> float:
        """Return the spectral radius of the projected Bellman operator.

        Exact fitted value iteration converges from every initial theta if and only if it is below 1.
        """
        return float(abs(np.linalg.eigvals(self._compute_projected_operator())).max())

    def _compute_projected_operator(self) -> np.ndarray:
        """Return the linear part [S, S] of the projected Bellman operator."""
        return self.prediction.gamma * self.projection @ self.prediction.transition_matrix


def validate_features(features: ArrayLike, num_states: int) -> np.ndarray:
    """Return `features`, [S] or [S, P] with S = `num_states`, as a float64 array [S, P], or raise InputError."""
    array = to_finite_array("features", features)
    if array.ndim not in (1, 2) or len(array) != num_states or array.size == 0:
        raise InputError(f"features should have shape [{num_states}, P], not {list(array.shape)}")
    return array.reshape(num_states, -1)


def _solve_minimum_norm(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(matrix, vector, rcond=1e-12)[0]
