"""The base of algorithms that iterate over a whole dataset. For them, one step of the loop is one iteration."""

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.agents.base import Agent, Metrics, UpdateSchedule
from deepvfa.agents.config import AgentDependencies, AlgorithmConfig
from deepvfa.agents.normalization import fit_observation_normalizer
from deepvfa.agents.tasks import build_offline_task
from deepvfa.core.config_base import NonNegativeFloat, PositiveInt
from deepvfa.core.tree import Batch, State
from deepvfa.data.dataset import iter_chunks
from deepvfa.replay import add_discount

CHUNK_ELEMENT_COUNT = 2**19  # so that the features of a chunk stay in the CPU cache between passes
MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 256, 8192  # rows
METRICS_BATCH_SIZE = 2048


class FullBatchConfig(AlgorithmConfig):
    """The keys are in conf/algo/parts/batch.yaml."""

    iterations: PositiveInt
    ridge: NonNegativeFloat
    features: str | None


class FullBatchAgent[Config: FullBatchConfig](Agent):
    """A subclass adds `update_parameters`, which may be eager code. `state["steps"]` is the iteration, from 1."""

    is_traceable = False
    schedule = UpdateSchedule()

    def __init__(self, config: Config, dependencies: AgentDependencies) -> None:
        assert dependencies.dataset is not None
        self.config, self.dataset, self.network = config, dependencies.dataset, dependencies.network
        self.task = build_offline_task(self.network, config.is_prediction)
        output_layer = self.network.head
        row_width = max(math.prod(dependencies.env_spec.shape), output_layer.weight.numel() if output_layer else 1)
        self.chunk_size = min(max(CHUNK_ELEMENT_COUNT // row_width, MIN_CHUNK_SIZE), MAX_CHUNK_SIZE)

    def init_state(self, seed: int) -> State:
        theta = self.network.init_parameters(seed)
        fit_observation_normalizer(self.network, theta, self.dataset)
        return {"hyper": {"gamma": torch.tensor(self.config.gamma)}, "theta": theta}

    def get_state_dict(self, state: State) -> dict[str, Tensor]:
        return self.network.get_state_dict(state)

    def get_metrics(self, state: State) -> Metrics:
        backup = self.build_backup(state, self.metrics_batch)
        value = backup.value(state["theta"])
        loss = backup.rho * rules.compute_squared_loss(backup.error(value, backup.next_value(state["theta"])))
        return {"train/loss": loss.mean(), "train/value": value.mean(), "train/weight_norm": state["theta"].norm()}

    @cached_property
    def metrics_batch(self) -> Batch:
        """A fixed subset of the dataset, so that logging costs much less than an iteration."""
        return self.dataset.sample_fixed_subset(METRICS_BATCH_SIZE)

    def build_backup(self, state: State, rows: Batch) -> rules.Backup:
        """Return the backup of `rows` of the dataset."""
        return self.task.build_backup(state, add_discount(rows, state["hyper"]["gamma"]))

    def iter_chunks(self) -> Iterator[Batch]:
        """Yield the whole dataset, `chunk_size` rows at a time."""
        return iter_chunks(self.dataset.columns, self.chunk_size)
