"""TDRC (Ghiassian et al. 2020) as a custom rule, with the Hessian term of Maei et al. 2009. It equals `algo=tdrc`.

deepvfa train algo=custom algo._target_=examples.tdrc.TDRC +algo.params.secondary_lr=0.03 env=random_walk
"""

import torch
from torch.func import jvp, vjp

from deepvfa.rules import Directions, Trainable


class TDRC:
    def init_state(self, theta, batch_size):
        return {"w": Trainable(torch.zeros_like(theta))}

    def __call__(self, backup, theta, state, secondary_lr, kappa=1.0):
        w, sample_weight = state["w"], backup.weight * backup.rho
        value, u = jvp(backup.value, (theta,), (w,))  # u = phi^T w
        next_value, next_value_vjp = vjp(backup.next_value, theta)
        delta = backup.error(value, next_value)

        def compute_value_and_w_direction(theta):
            value, value_vjp = vjp(backup.value, theta)  # value_vjp(x) is sum(x * phi)
            return value, value_vjp(backup.weight * (backup.rho * delta - u))[0]

        # One backward pass gives mean(rho * delta * phi) minus the Hessian term, the derivative of w^T w_direction.
        (_, w_direction), vjp_fn = vjp(compute_value_and_w_direction, theta)
        direction = vjp_fn((sample_weight * delta, -w))[0] - next_value_vjp(sample_weight * backup.discount * u)[0]
        state.apply_direction("w", w_direction - kappa * w, secondary_lr)
        state.log_scalar("gtd/w_norm", w.norm())
        return Directions(direction, value, delta)
