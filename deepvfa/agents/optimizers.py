"""The schemas of the `optimizer` section. Each applies its function from rules/optimizers.py to a run's state."""

from abc import abstractmethod
from typing import Annotated, Literal

import torch
from pydantic import StrictBool
from torch import Tensor

from deepvfa.core.config_base import BATCHABLE, BaseConfig, DecayRate, PositiveFloat
from deepvfa.core.tree import State, copy_tree_, tree_map
from deepvfa.rules.optimizers import OptimizerMoments, compute_adam_step, compute_rmsprop_step


class Optimizer(BaseConfig):
    def init_state(self, params: Tensor) -> State:
        """Return the optimizer state for `params`: its hyperparameters, and its moments under "averages"."""
        return {"hyper": self.get_hyperparameter_tensors(), "averages": self._init_moments(params)}

    def apply_gradient(
        self, state: State, params: Tensor, gradient: Tensor, lr: Tensor, is_enabled: Tensor | None = None
    ) -> None:
        """Take one descent step on `params`, in place. If the boolean scalar `is_enabled` is false, nothing changes."""
        step, moments = self._compute_step(gradient, state["averages"], state["hyper"])
        if is_enabled is not None:
            step = torch.where(is_enabled, step, 0)
            moments = tree_map(lambda new, old: torch.where(is_enabled, new, old), moments, state["averages"])
        params.sub_(lr * step)
        copy_tree_(state["averages"], moments)

    @abstractmethod
    def _init_moments(self, params: Tensor) -> OptimizerMoments: ...

    @abstractmethod
    def _compute_step(
        self, gradient: Tensor, moments: OptimizerMoments, hyper: State
    ) -> tuple[Tensor, OptimizerMoments]:
        """Return the step to multiply by the learning rate and subtract, and the updated moments."""


class SGD(Optimizer):
    name: Literal["sgd"]

    def _init_moments(self, params: Tensor) -> OptimizerMoments:
        return {}

    def _compute_step(
        self, gradient: Tensor, moments: OptimizerMoments, hyper: State
    ) -> tuple[Tensor, OptimizerMoments]:
        return gradient, {}


class Adam(Optimizer):
    name: Literal["adam"]
    beta1: Annotated[DecayRate, BATCHABLE]
    beta2: Annotated[DecayRate, BATCHABLE]
    eps: Annotated[PositiveFloat, BATCHABLE]

    def _init_moments(self, params: Tensor) -> OptimizerMoments:
        moments = {name: torch.zeros_like(params) for name in ("mean", "square")}
        return moments | {f"{name}_bias": params.new_zeros(()) for name in moments}

    def _compute_step(
        self, gradient: Tensor, moments: OptimizerMoments, hyper: State
    ) -> tuple[Tensor, OptimizerMoments]:
        return compute_adam_step(gradient, moments, **hyper)


class RMSprop(Optimizer):
    name: Literal["rmsprop"]
    decay: Annotated[DecayRate, BATCHABLE]
    eps: Annotated[PositiveFloat, BATCHABLE]
    centered: StrictBool
    eps_in_root: StrictBool

    def _init_moments(self, params: Tensor) -> OptimizerMoments:
        return {name: torch.zeros_like(params) for name in (("mean", "square") if self.centered else ("square",))}

    def _compute_step(
        self, gradient: Tensor, moments: OptimizerMoments, hyper: State
    ) -> tuple[Tensor, OptimizerMoments]:
        return compute_rmsprop_step(gradient, moments, **hyper, eps_in_root=self.eps_in_root)


AnyOptimizerConfig = SGD | Adam | RMSprop
