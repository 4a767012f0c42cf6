"""Least-squares methods (Bradtke and Barto 1996; Boyan 2002). x and x' are the F features of s and s'.

Each solves (sum z y^T + ridge * I) theta = sum z * target, with these rows z and y [B, F] and targets [B]:

    LSTD(lambda)   z = rho * (gamma * lambda * z + x)    y = x - discount * x'    target = r
    LSMC           z = rho * x                           y = x                    target = G
    fitted values  z = rho * x                           y = x                    target = r + discount * v(s'), fixed
"""

import torch
from torch import Tensor

# Singular values below this fraction of the largest count as 0: they are float32 rounding error, squared.
RANK_RTOL = 1e-11


def apply_sherman_morrison_(inverse: Tensor, theta: Tensor, z: Tensor, y: Tensor, target: Tensor) -> None:
    """Update `inverse` [F, F] and `theta` [F] in place with one row, in O(F^2) time. z, y: [F]; target: scalar.

    Initially `inverse` is I / ridge, and `theta` is 0.
    """
    gain = inverse @ z
    gain /= 1 + y @ gain
    theta += gain * (target - y @ theta)
    inverse.addr_(gain, y @ inverse, alpha=-1)


class LinearSystem:
    """The system (matrix + ridge * I) theta = vector, factorized once for any number of vectors.

    If it is underdetermined, the solution is the limit as `ridge` tends to 0: the minimum-norm theta if features are
    collinear, and weight 0 for a feature that occurs only at s'.
    """

    def __init__(self, matrix: Tensor, ridge: float = 0, feature_scales: Tensor | None = None) -> None:
        """matrix: [F, F]. `feature_scales` [F] are magnitudes, so that small units are not taken for collinearity."""
        self._matrix = matrix + torch.diag(matrix.new_full(matrix.shape[:1], ridge))
        self._feature_scales = matrix.new_ones(len(matrix)) if feature_scales is None else feature_scales
        scaled_matrix = self._matrix / torch.outer(self._feature_scales, self._feature_scales)
        self._null_space = matrix[:, :0]
        if ridge / self._feature_scales.max() ** 2 > RANK_RTOL * scaled_matrix.abs().sum(1).max():
            self._inverse = torch.linalg.inv_ex(scaled_matrix).inverse  # full rank, so skip the much slower SVD
            return
        left_vectors, singular_values, _ = torch.linalg.svd(scaled_matrix)
        rank = int((singular_values > RANK_RTOL * singular_values[0]).sum())
        basis = left_vectors[:, :rank]
        self._inverse = basis @ torch.linalg.pinv(basis.T @ scaled_matrix @ basis, rtol=RANK_RTOL) @ basis.T
        null_vectors = left_vectors[:, rank:] / self._feature_scales[:, None]
        self._null_space = torch.linalg.qr(null_vectors).Q

    def solve(self, vector: Tensor) -> Tensor:
        """Return the solution theta [F] for the right-hand side `vector` [F], with one step of iterative refinement."""
        theta = self._compute_particular_solution(vector)
        theta -= self._null_space @ (self._null_space.T @ theta)  # minimum norm in the unscaled features
        return theta + self._compute_particular_solution(vector - self._matrix @ theta)

    def _compute_particular_solution(self, vector: Tensor) -> Tensor:
        return self._inverse @ (vector / self._feature_scales) / self._feature_scales
