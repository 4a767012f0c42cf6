"""Nonlinear GTD2 and TDC (Maei et al. 2009): gradient descent on the mean squared projected Bellman error.

The error is projected onto the model's tangent space at theta. That space depends on theta, which adds the term h.
With secondary weights w, u = phi^T w, and H the Hessian of v(s) with respect to theta, the update directions are:

    h      = (rho * delta - u) * H w
    GTD2   theta:  rho * (u     * phi - discount * u * phi') - h
    TDC    theta:  rho * (delta * phi - discount * u * phi') - h
    both   w:      (rho * delta - u) * phi

A linear model has H = 0, which gives the methods of Sutton et al. 2009. A ReLU network has H != 0.
"""

import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.func import jvp, vjp

from deepvfa.rules.td import Backup, Directions

# The first `jvp` call imports a PyTorch module that uses PyTorch's own deprecated `torch.jit.script`.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is", FutureWarning, r"torch\.")

GTDVariant = Literal["gtd2", "tdc"]


def compute_gradient_td_update(
    backup: Backup, theta: Tensor, w: Tensor, variant: GTDVariant, hessian: Tensor | bool = True
) -> Directions:
    """Return the batch means of the directions in the module docstring, using O(P) memory. theta, w: [P].

    If the boolean scalar `hessian` is false, h is omitted.
    """
    terms = _linearize_backup(backup, theta, w)
    coefficient = terms.u if variant == "gtd2" else terms.delta
    theta_direction = terms.compute_phi_term_minus_h(coefficient, w * hessian) - terms.correction
    return Directions(theta_direction, terms.value, terms.delta, terms.w_direction, terms.u)


def compute_gradient_td_terms(backup: Backup, theta: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return (td_term, correction, h), each [P]. TDC's direction is td_term - correction - h. theta, w: [P]."""
    terms = _linearize_backup(backup, theta, w)
    td_term = terms.compute_phi_term_minus_h(terms.delta, torch.zeros_like(w))
    return td_term, terms.correction, -terms.compute_phi_term_minus_h(torch.zeros_like(terms.delta), w)


class _Linearization(NamedTuple):
    """The terms that GTD2 and TDC have in common, evaluated at one theta and w."""

    value: Tensor  # [B]
    delta: Tensor  # [B]
    u: Tensor  # [B]
    w_direction: Tensor  # [P]
    correction: Tensor  # [P], mean(rho * discount * u * phi')
    # (coefficient [B], w [P]) -> mean(rho * coefficient * phi - h) [P], in one backward pass
    compute_phi_term_minus_h: Callable[[Tensor, Tensor], Tensor]


def _linearize_backup(backup: Backup, theta: Tensor, w: Tensor) -> _Linearization:
    # h is computed by differentiating a backward pass. Differentiating the jvp would be cheaper, but PyTorch
    # silently returns a wrong result for nn.LayerNorm.
    value, u = jvp(backup.value, (theta,), (w,))[:2]
    next_value, next_value_vjp = vjp(backup.next_value, theta)[:2]
    delta = backup.error(value, next_value)
    residual = backup.weight * (backup.rho * delta - u)

    def compute_value_and_w_direction(theta: Tensor) -> tuple[Tensor, Tensor]:
        value, value_vjp = vjp(backup.value, theta)[:2]
        return value, value_vjp(residual)[0]

    (_, w_direction), vjp_fn = vjp(compute_value_and_w_direction, theta)[:2]
    sample_weight = backup.weight * backup.rho
    correction = next_value_vjp(sample_weight * backup.discount * u)[0]

    def compute_phi_term_minus_h(coefficient: Tensor, w: Tensor) -> Tensor:
        return vjp_fn((sample_weight * coefficient, -w))[0]

    return _Linearization(value, delta, u, w_direction, correction, compute_phi_term_minus_h)
