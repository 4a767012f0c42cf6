"""LSMC, LSTD(lambda) and LSPI, which solve for the weights of the output layer from a dataset."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import StrictBool, model_validator
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics
from deepvfa.agents.config import AgentDependencies
from deepvfa.agents.full_batch import FullBatchAgent, FullBatchConfig
from deepvfa.agents.last_layer import LastLayerModel
from deepvfa.core.config_base import UnitInterval
from deepvfa.core.errors import InputError
from deepvfa.core.transition import Observation, get_action_mask
from deepvfa.core.tree import STORAGE, Batch, State
from deepvfa.data.dataset import iter_chunks
from deepvfa.data.episodes import validate_episode_order


class RegressionRows(NamedTuple):
    """Rows of the system (sum z y^T) theta = sum z * target. rules/least_squares.py defines them for each algorithm."""

    z: Tensor  # [B, F]
    y: Tensor  # [B, F]
    target: Tensor  # [B]


class LeastSquaresConfig(FullBatchConfig):
    recursive: StrictBool

    @model_validator(mode="before")
    @classmethod
    def _drop_lr_keys(cls, config_dict: dict[str, Any]) -> dict[str, Any]:
        """The files in conf/env set a learning rate for every algorithm, and these have none."""
        return {key: value for key, value in config_dict.items() if key not in ("lr", "lr_end_factor")}

    @model_validator(mode="after")
    def _validate_ridge(self) -> Self:
        if self.recursive and self.ridge == 0:
            raise ValueError("algo.recursive=true starts from I / ridge, so it needs a positive algo.ridge, not 0")
        return self

    def get_unused_keys(self, has_data: bool, is_linear: bool) -> dict[str, str]:
        keys = ("optimizer", "algo.lr", "algo.lr_end_factor", "network.theta0", "env.theta0")
        return dict.fromkeys(keys, f"algo={self.name} solves for the weights directly")


class LeastSquaresAgent[Config: LeastSquaresConfig](FullBatchAgent[Config]):
    def __init__(self, config: Config, dependencies: AgentDependencies) -> None:
        super().__init__(config, dependencies)
        self.model = LastLayerModel(self.network, config.name)
        self.storage_bytes = self.model.solver_bytes

    def init_state(self, seed: int) -> State:
        state = super().init_state(seed)
        self.model.set_weights(state["theta"], torch.zeros(self.model.weight_count))
        return state | {"sums": self.init_normal_equations()}

    def init_normal_equations(self) -> State:
        """Return an empty system. With `recursive`, "matrix" holds its inverse and "vector" its solution."""
        size = self.model.weight_count
        matrix = torch.zeros(size, size, dtype=torch.float64, device=self.network.device)
        if self.config.recursive:
            matrix.fill_diagonal_(1 / self.config.ridge)
        return {STORAGE: {"matrix": matrix, "vector": matrix.new_zeros(size)}}

    def accumulate_and_solve(self, theta: Tensor, normal_equations: State, chunks: Iterable[RegressionRows]) -> None:
        """Add the rows of `chunks` to `normal_equations`, and write the solution into `theta`."""
        matrix, vector = normal_equations[STORAGE]["matrix"], normal_equations[STORAGE]["vector"]
        for z, y, target in chunks:
            if self.config.recursive:
                for row in zip(z, y, target, strict=True):
                    rules.apply_sherman_morrison_(matrix, vector, *row)
            else:
                matrix.addmm_(z.T, y)
                vector.addmv_(z.T, target)
        if not self.config.recursive:
            scales = self.model.compute_feature_scales(theta, self.metrics_batch)
            vector = rules.LinearSystem(matrix, self.config.ridge, scales).solve(vector)
        self.model.set_weights(theta, vector)

    def iter_iteration_chunks(self, state: State, columns: Batch) -> Iterator[Batch]:
        """Yield the current iteration's equal part of `columns`, so that the curves show error against dataset size."""
        iteration, row_count = int(state["steps"]), len(self.dataset)
        start, stop = (row_count * index // self.config.iterations for index in (iteration - 1, iteration))
        return iter_chunks(columns, self.chunk_size, start, stop)

    def build_td_rows(self, chunk: Batch, x: Tensor, z: Tensor, next_x: Tensor) -> RegressionRows:
        """Return the rows with y = x - discount * next_x. It overwrites `next_x`. Features are [B, F]."""
        discount = ~chunk["terminated"][:, None] * x.new_tensor(self.config.gamma)
        return RegressionRows(z, torch.addcmul(x, discount, next_x, value=-1, out=next_x), chunk["reward"].double())


class LSTDConfig(LeastSquaresConfig):
    requires_storage_to_resume = True
    rule: Literal["lstd"]
    bootstrap: Literal["state"]
    lam: UnitInterval

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        if self.lam and self.expected:
            raise InputError(f"algo.lam={self.lam} needs sampled episodes, so it needs algo.expected=false")
        if self.lam:
            validate_episode_order(dependencies.dataset, f"algo.lam={self.lam}")
        return LSTDAgent(self, dependencies)


class LSTDAgent(LeastSquaresAgent[LSTDConfig]):
    def init_state(self, seed: int) -> State:
        return super().init_state(seed) | {"trace": torch.zeros(self.model.weight_count, dtype=torch.float64)}

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        columns = self.dataset.columns | ({"decay": self._trace_decays} if self.config.lam else {})
        chunks = (self._build_rows(state, chunk) for chunk in self.iter_iteration_chunks(state, columns))
        self.accumulate_and_solve(state["theta"], state["sums"], chunks)
        return {}

    @cached_property
    def _trace_decays(self) -> Tensor:
        """gamma * lambda * rho [N], or 0 at the start of an episode."""
        is_episode_start = self.dataset.find_episode_ends().roll(1)
        return self.config.gamma * self.config.lam * (~is_episode_start).double() * self.dataset.columns.get("rho", 1)

    def _build_rows(self, state: State, chunk: Batch) -> RegressionRows:
        x, next_x = (
            self.model.compute_features(state["theta"], chunk[name]) for name in ("observation", "next_observation")
        )
        z = chunk["rho"][:, None] * x if "rho" in chunk else x
        if self.config.lam:
            z = rules.compute_discounted_sums(z, chunk["decay"], state["trace"])
            state["trace"].copy_(z[-1])
        return self.build_td_rows(chunk, x, z, next_x)


class LSMCConfig(LeastSquaresConfig):
    requires_storage_to_resume = True
    rule: Literal["lsmc"]
    bootstrap: Literal["state"]

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        if self.expected:
            raise InputError("algo=lsmc needs sampled episodes, so it needs algo.expected=false")
        dependencies.validate_episodic(self.name, alternative_name="lstd")
        if dependencies.dataset and not dependencies.dataset.columns["terminated"].any():
            raise InputError("algo=lsmc needs episodes that terminate, but the data has none; use algo=lstd")
        validate_episode_order(dependencies.dataset, "algo=lsmc")
        return LSMCAgent(self, dependencies)


class LSMCAgent(LeastSquaresAgent[LSMCConfig]):
    """Regression on the returns of the episodes that terminated. Other episodes have no return, and get weight 0."""

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        def build_rows(chunk: Batch) -> RegressionRows:
            x = self.model.compute_features(state["theta"], chunk["observation"])
            return RegressionRows(chunk["weight"][:, None] * x, x, chunk["return"])

        chunks = self.iter_iteration_chunks(state, self._columns_with_returns)
        self.accumulate_and_solve(state["theta"], state["sums"], map(build_rows, chunks))
        return {}

    @cached_property
    def _columns_with_returns(self) -> Batch:
        """The dataset, with each row's "return" and sample "weight"."""
        columns, continues = self.dataset.columns, (~self.dataset.find_episode_ends()).double()
        rho = columns.get("rho", torch.ones_like(continues))

        def compute_reverse_sums(values: Tensor, decay: Tensor) -> Tensor:
            sums = rules.compute_discounted_sums(values.double().flip(0)[:, None], decay.flip(0), decay.new_zeros(1))
            return sums[:, 0].flip(0)

        returns = compute_reverse_sums(columns["reward"], self.config.gamma * continues * rho.roll(-1))
        return columns | {"return": returns, "weight": rho * compute_reverse_sums(columns["terminated"], continues)}


class LSPIConfig(LeastSquaresConfig):
    rule: Literal["lspi"]
    bootstrap: Literal["greedy"]

    def build_agent(self, dependencies: AgentDependencies) -> Agent:
        return LSPIAgent(self, dependencies)


class LSPIAgent(LeastSquaresAgent[LSPIConfig]):
    """Lagoudakis and Parr 2003. Each iteration is LSTD on x(s, a), for the greedy policy of the previous one."""

    def init_state(self, seed: int) -> State:
        state = super().init_state(seed)
        del state["sums"]  # each iteration starts a new system
        return state | {"changed": torch.tensor(1.0)}  # the fraction of rows whose greedy next action changed

    def update_parameters(self, state: State, batch: Batch) -> Metrics:
        theta, previous_theta = state["theta"], state["theta"].clone()

        def compute_features(observation: Observation, action: Tensor) -> Tensor:
            x = self.model.compute_features(previous_theta, observation, action)
            return self.model.build_state_action_features(x, action)

        def build_rows(chunk: Batch) -> RegressionRows:
            x = compute_features(chunk["observation"], chunk["action"])
            next_x = compute_features(chunk["next_observation"], self._select_next_action(previous_theta, chunk))
            return self.build_td_rows(chunk, x, x, next_x)

        self.accumulate_and_solve(theta, self.init_normal_equations(), map(build_rows, self.iter_chunks()))
        changed_count = sum(
            int((self._select_next_action(previous_theta, chunk) != self._select_next_action(theta, chunk)).sum())
            for chunk in self.iter_chunks()
        )
        state["changed"].fill_(changed_count / len(self.dataset))
        return {}

    def has_converged(self, state: State) -> bool:
        return bool(state["changed"] == 0)

    def get_metrics(self, state: State) -> Metrics:
        return super().get_metrics(state) | {"train/policy_change": state["changed"]}

    def _select_next_action(self, theta: Tensor, chunk: Batch) -> Tensor:
        next_observation = chunk["next_observation"]
        return rules.select_greedy_action(self.network(theta, next_observation), get_action_mask(next_observation))
