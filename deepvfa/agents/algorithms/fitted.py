"""Fitted value iteration (Gordon 1995) and fitted Q iteration (Ernst et al. 2005).

Each iteration fixes target = r + discount * v(s'), and fits v(s) to it by least squares, weighted by rho.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics, UpdateSchedule
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.full_batch import FullBatchAgent, FullBatchConfig
from deepvfa.agents.last_layer import LastLayerModel
from deepvfa.core.config_base import BATCHABLE, DimensionSize, NonNegativeFloat, PositiveInt, UnitInterval
from deepvfa.core.errors import InputError
from deepvfa.core.rng import create_rng
from deepvfa.core.tree import Batch, State, tree_map
from deepvfa.networks.linear import LinearModel


class FittedConfig(FullBatchConfig):
    rule: Literal["fitted"]
    bootstrap: Literal["state", "greedy"]
    solver: Literal["auto", "normal_equations", "gradient_descent", "sgd"]
    updates: PositiveInt
    batch_size: DimensionSize
    lr: Annotated[NonNegativeFloat, BATCHABLE]
    lr_end_factor: Annotated[UnitInterval, BATCHABLE]

    def uses_normal_equations(self, is_linear: bool) -> bool:
        return self.solver == "normal_equations" or (self.solver == "auto" and (is_linear or self.features is not None))

    def get_unused_keys(self, has_data: bool, is_linear: bool) -> dict[str, str]:
        if self.uses_normal_equations(is_linear):
            keys = ("optimizer", "algo.lr", "algo.lr_end_factor", "algo.updates", "algo.batch_size")
            return dict.fromkeys(keys, f"algo.solver={self.solver} solves the normal equations, unlike algo.solver=sgd")
        is_full_gradient = self.solver == "gradient_descent"
        return {"algo.batch_size": "algo.solver=gradient_descent uses every row"} if is_full_gradient else {}

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        if self.uses_normal_equations(isinstance(dependencies.network.module, LinearModel)):
            return LeastSquaresFittedIteration(self, dependencies)
        if self.ridge or self.features:
            option = f"algo.ridge={self.ridge}" if self.ridge else f"algo.features={self.features}"
            raise InputError(f"{option} needs algo.solver=normal_equations")
        if self.solver == "gradient_descent":
            return FullGradientFittedIteration(self, dependencies)
        return MinibatchFittedIteration(self, dependencies)


class LeastSquaresFittedIteration(FullBatchAgent[FittedConfig]):
    """Fits the output layer exactly. The matrix of the normal equations is constant, so it is factorized once."""

    def __init__(self, config: FittedConfig, dependencies: AgentDependencies) -> None:
        super().__init__(config, dependencies)
        self.model = LastLayerModel(self.network, config.name)
        self.storage_bytes = self.model.solver_bytes
        self._system: rules.LinearSystem | None = None

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        theta = state["theta"]
        if self._system is None:  # actions share no weights, so the matrix has one block for each
            blocks = sum((weights.T[:, None] * x.T) @ x for _, weights, x in self._iter_regression_rows(theta))
            scales = self.model.compute_feature_scales(theta, self.metrics_batch)
            self._system = rules.LinearSystem(torch.block_diag(*torch.as_tensor(blocks)), self.config.ridge, scales)
        vector = sum(
            (weights.T * self.build_backup(state, chunk).compute_target(theta)) @ x
            for chunk, weights, x in self._iter_regression_rows(theta)
        )
        self.model.set_weights(theta, self._system.solve(torch.as_tensor(vector).flatten()))
        return {}

    def _iter_regression_rows(self, theta: Tensor) -> Iterator[tuple[Batch, Tensor, Tensor]]:
        """Yield each chunk, its sample weights [B, block count] in each block, and its features [B, F]."""
        for chunk in self.iter_chunks():
            action = None if self.config.is_prediction else chunk["action"]
            x = self.model.compute_features(theta, chunk["observation"], action)
            sample_weights = self.model.get_action_indicator(chunk).double()
            yield chunk, sample_weights * chunk["rho"][:, None] if "rho" in chunk else sample_weights, x


class FullGradientFittedIteration(FullBatchAgent[FittedConfig]):
    """Fits all parameters, with `updates` optimizer steps per iteration along the gradient of the whole dataset."""

    def __init__(self, config: FittedConfig, dependencies: AgentDependencies) -> None:
        super().__init__(config, dependencies)
        self.optimizer, self.schedule = dependencies.optimizer, UpdateSchedule(updates=config.updates)
        self.samples_per_update = config.batch_size

    def init_state(self, seed: int) -> State:
        state = super().init_state(seed)
        return state | {
            "hyper": self.config.get_hyperparameter_tensors() | {"iterations": torch.tensor(self.config.iterations)},
            "optimizer": self.optimizer.init_state(state["theta"]),
            "target": state["theta"].clone(),
            "iteration": torch.tensor(0),  # the one that "target" belongs to
        }

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        self.update_target_parameters(state)
        directions = (
            self.compute_direction(state, self.attach_targets(state, chunk), len(self.dataset))
            for chunk in self.iter_chunks()
        )
        self.apply_direction(state, sum(directions, torch.zeros_like(state["theta"])))
        return {}

    def update_target_parameters(self, state: State) -> None:
        """Copy theta to `state["target"]` in the first update of each iteration."""
        state["target"].copy_(torch.where(state["steps"] > state["iteration"], state["theta"], state["target"]))
        state["iteration"].copy_(state["steps"])

    def attach_targets(self, state: State, rows: Batch) -> Batch:
        """Return `rows` with the column "target", this iteration's regression targets."""
        return rows | {"target": self.build_backup(state, rows).compute_target(state["target"])}

    def compute_direction(self, state: State, rows: Batch, row_count: int) -> Tensor:
        """Return sum(rho * (target - v) * phi) / `row_count` [P], over `rows`."""
        backup = self.build_backup(state, rows).replace_target(rows["target"])
        return rules.compute_semi_gradient_update(backup._replace(weight=1 / row_count), state["theta"]).theta

    def apply_direction(self, state: State, direction: Tensor) -> None:
        """Take one optimizer step on theta along `direction` [P]."""
        hyper = state["hyper"]
        multiplier = rules.compute_linear_schedule(1, hyper["lr_end_factor"], state["steps"] - 1, hyper["iterations"])
        self.optimizer.apply_gradient(state["optimizer"], state["theta"], -direction, hyper["lr"] * multiplier)


class MinibatchFittedIteration(FullGradientFittedIteration):
    """Takes the optimizer steps on minibatches, as traceable code."""

    is_traceable = True

    def init_state(self, seed: int) -> State:
        return super().init_state(seed) | {"memory": self.dataset.init_state(), "stream": create_rng(seed, "replay")}

    def sample_batches(self, state: State) -> Batch:
        self.update_target_parameters(state)
        indices = self.dataset.sample_indices(state["memory"], state["stream"], self.config.batch_size)
        rows = self.attach_targets(state, self.dataset.get_transitions(state["memory"], indices))
        return tree_map(lambda column: column[None], rows)

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        self.apply_direction(state, self.compute_direction(state, batch, self.config.batch_size))
        return {}
