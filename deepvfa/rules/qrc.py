"""Q-learning with regularized corrections (QRC).

A second model u(s, a) with parameters w replaces phi^T w as the estimate of E[delta | s, a], so there is no Hessian
term. phi' is the gradient of the greedy action's value at s'. The caller subtracts kappa * w from the direction of w.
"""

from collections.abc import Callable

from torch import Tensor
from torch.func import vjp

from deepvfa.rules.td import Backup, Directions
from deepvfa.rules.traces import compute_value_and_gradient

ErrorEstimator = Callable[[Tensor], Tensor]  # w -> u [B]


def compute_qrc_update(backup: Backup, estimator: ErrorEstimator, theta: Tensor, w: Tensor) -> Directions:
    """Return the QRC directions (Ghiassian et al. 2020) for `theta` [P] and for `w`, the input of `estimator`.

    theta:  mean(delta * phi - discount * u * phi')
    w:      mean((delta - u) * grad u)
    """
    u, u_vjp = vjp(estimator, w)[:2]
    (value, next_value), vjp_fn = vjp(lambda theta: (backup.value(theta), backup.next_value(theta)), theta)[:2]
    delta = backup.error(value, next_value)
    (theta_direction,) = vjp_fn((backup.weight * delta, -backup.weight * backup.discount * u))
    return Directions(theta_direction, value, delta, u_vjp(backup.weight * (delta - u))[0], u)


def compute_qrc_lambda_update(
    backup: Backup, estimator: ErrorEstimator, theta: Tensor, w: Tensor, traces: dict[str, Tensor], decay: Tensor
) -> tuple[Directions, dict[str, Tensor]]:
    """Return the QRC(lambda) directions (Elelimy et al. 2025) for one transition, and the updated traces.

    `traces` holds z [P], z_u [1] and z_w, which has the shape of `w`. They accumulate phi, u and grad u, with
    `decay` = gamma * lambda.

    theta:  delta * z - u * phi + z_u * (phi - discount * phi')
    w:      delta * z_w - u * grad u
    """
    value, phi = compute_value_and_gradient(backup.value, theta)
    next_value, next_phi = compute_value_and_gradient(backup.next_value, theta)
    u, grad_u = compute_value_and_gradient(estimator, w)
    delta = backup.error(value, next_value)
    z, z_u, z_w = decay * traces["z"] + phi, decay * traces["z_u"] + u, decay * traces["z_w"] + grad_u
    theta_direction = delta * z - u * phi + z_u * (phi - backup.discount * next_phi)
    return Directions(theta_direction, value, delta, delta * z_w - u * grad_u, u), {"z": z, "z_u": z_u, "z_w": z_w}
