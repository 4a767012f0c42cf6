"""The secondary weights w of gradient TD methods, and the `gtd/` metrics that show their effect.

w parameterizes u, an estimate of the expected TD error. Each `state` is the agent's.
"""

from abc import ABC, abstractmethod
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Metrics
from deepvfa.agents.optimizers import Optimizer
from deepvfa.core.config_base import BATCHABLE, BaseConfig, NonNegativeFloat
from deepvfa.core.rng import derive_seeds
from deepvfa.core.tree import Batch, State
from deepvfa.networks import Approximator


class SecondaryWeightsConfig(BaseConfig):
    secondary_lr: Annotated[NonNegativeFloat, BATCHABLE]
    kappa: Annotated[NonNegativeFloat, BATCHABLE]


class UpdateTerms(NamedTuple):
    """The terms of the update direction of theta, each [P]."""

    semi_gradient: Tensor
    correction: Tensor
    hessian: Tensor


class SecondaryWeights(ABC):
    """Holds `state["w"]` and its optimizer state. A subclass defines the form of u."""

    def __init__(self, network: Approximator, optimizer: Optimizer) -> None:
        self.network, self.optimizer = network, optimizer

    @abstractmethod
    def init_weights(self, theta: Tensor, seed: int) -> Tensor:
        """Return the initial w."""

    @abstractmethod
    def compute_update_terms(self, state: State, batch: Batch, backup: rules.Backup) -> UpdateTerms:
        """Return the terms of the update on `batch`, whose backup is `backup`."""

    def init_state(self, theta: Tensor, seed: int) -> State:
        """Return the entries to add to the agent's state."""
        w = self.init_weights(theta, seed)
        return {"w": w, "w_optimizer": self.optimizer.init_state(w)}

    def apply_direction(self, state: State, direction: Tensor, lr_multiplier: Tensor) -> None:
        """Take one optimizer step on w along `direction`, with the weight decay `kappa`."""
        gradient = state["hyper"]["kappa"] * state["w"] - direction
        lr = state["hyper"]["secondary_lr"] * lr_multiplier
        self.optimizer.apply_gradient(state["w_optimizer"], state["w"], gradient, lr)

    def compute_metrics(self, state: State, batch: Batch, backup: rules.Backup) -> Metrics:
        """Return the norm of w, and the norms of the other terms relative to the semi-gradient term."""
        semi_gradient, correction, hessian = (term.norm() for term in self.compute_update_terms(state, batch, backup))
        return {
            "gtd/w_norm": state["w"].norm(),
            "gtd/correction_ratio": torch.where(semi_gradient > 0, correction / semi_gradient, 0),
            "gtd/hessian_ratio": torch.where(semi_gradient > 0, hessian / semi_gradient, 0),
        }


class TangentWeights(SecondaryWeights):
    """u = phi^T w, where phi is the gradient of the value and w is [P]. For GTD2, TDC and Greedy-GQ."""

    def init_weights(self, theta: Tensor, seed: int) -> Tensor:
        return torch.zeros_like(theta)

    def compute_update_terms(self, state: State, batch: Batch, backup: rules.Backup) -> UpdateTerms:
        return UpdateTerms(*rules.compute_gradient_td_terms(backup, state["theta"], state["w"]))


class QRCWeights(SecondaryWeights):
    """u is a separate model of (s, a), so the update has no Hessian term."""

    @abstractmethod
    def compute_directions(self, state: State, batch: Batch, backup: rules.Backup) -> rules.Directions:
        """Return the one-step QRC update on `batch`."""

    def compute_update_terms(self, state: State, batch: Batch, backup: rules.Backup) -> UpdateTerms:
        semi_gradient = rules.compute_semi_gradient_update(backup, state["theta"]).theta
        correction = self.compute_directions(state, batch, backup).theta - semi_gradient
        return UpdateTerms(semi_gradient, correction, torch.zeros_like(semi_gradient))


class LinearHeadWeights(QRCWeights):
    """w [A, H] is a second output layer on the H features of the network's last hidden layer."""

    def __init__(self, network: Approximator, optimizer: Optimizer, shape: tuple[int, int]) -> None:
        super().__init__(network, optimizer)
        self._shape = shape

    def init_weights(self, theta: Tensor, seed: int) -> Tensor:
        return theta.new_zeros(self._shape)

    def compute_directions(self, state: State, batch: Batch, backup: rules.Backup) -> rules.Directions:
        features = self.network.extract_features(state["theta"], batch["observation"])
        features = features.view(len(features), -1, features.shape[-1])  # [B, 1, H], or [B, A, H] for q(s, a)

        def estimate_error(w: Tensor) -> Tensor:
            return rules.gather_action_values((features * w).sum(-1), batch["action"])

        return rules.compute_qrc_update(backup, estimate_error, state["theta"], state["w"])


class SecondNetworkWeights(QRCWeights):
    """w [P] is a second parameter vector of the network. It starts at random, because a zero network cannot learn."""

    def init_weights(self, theta: Tensor, seed: int) -> Tensor:
        return self.network.sample_parameters(derive_seeds(seed, "secondary weights")[0])

    def compute_directions(self, state: State, batch: Batch, backup: rules.Backup) -> rules.Directions:
        return rules.compute_qrc_update(backup, backup.value, state["theta"], state["w"])


def estimate_mspbe(directions: rules.Directions, backup: rules.Backup) -> Metrics:
    """Return `gtd/mspbe_estimate`. Its expectation is a lower bound on the MSPBE, tight once w has converged."""
    u = directions.u
    assert u is not None
    return {"gtd/mspbe_estimate": (backup.weight * (2 * backup.rho * directions.delta * u - u.square())).sum()}
