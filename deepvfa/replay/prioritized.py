"""Prioritized replay (Schaul et al. 2016), as traceable code."""

import math

import torch
from torch import Tensor

from deepvfa import rules
from deepvfa.core.rng import sample_uniform
from deepvfa.core.tree import STORAGE, Batch, State
from deepvfa.replay.buffer import ReplayBuffer
from deepvfa.replay.samplers import NStepSampler

PRIORITY_EPSILON = 1e-6  # added to each error, so that every transition can still be sampled


class PrioritizedSampler(NStepSampler):
    """Samples n-step transitions in proportion to their priorities, (|error| + epsilon) ^ `priority_exponent`.

    There is one priority for each slot of the buffer. They are stored in about sqrt(capacity) blocks, each with its
    sum. Sampling selects a block and then a slot: two vectorized operations, where a sum tree needs twenty
    sequential ones. Batches gain the columns "index", the transition index, and "priority".
    """

    def __init__(self, source: ReplayBuffer, n_step: int = 1) -> None:
        super().__init__(source, n_step)
        self.block_size = math.isqrt(source.capacity - 1) + 1
        self.block_count = math.ceil(source.capacity / self.block_size)

    def init_state(self) -> State:
        storage = {"values": torch.zeros(self.block_count * self.block_size), "sums": torch.zeros(self.block_count)}
        return super().init_state() | {"priorities": {STORAGE: storage, "highest": torch.tensor(1.0)}}

    def add_transition(self, state: State, transition: Batch) -> None:
        """The new row gets the highest priority so far. The two rows that it may have dropped get priority 0."""
        super().add_transition(state, transition)
        row_count, num_envs, device = self.source.row_count, self.source.num_envs, state["written"].device
        rows = torch.cat([state["written"][None] - 1, state["oldest"] - torch.arange(1, 3, device=device)])[:row_count]
        slot_indices = (rows % row_count)[:, None] * num_envs + torch.arange(num_envs, device=device)
        age = (state["written"] - 1 - rows) % row_count  # of the row that now occupies each of these positions
        is_stored = age < state["written"] - state["oldest"]
        priorities = torch.where(is_stored[:, None], state["priorities"][STORAGE]["values"][slot_indices], 0)
        priorities = torch.where((age == 0)[:, None], state["priorities"]["highest"], priorities)
        self._set_priorities(state, slot_indices.flatten(), priorities.flatten())

    def sample_batch(self, state: State, rng_state: Tensor, batch_size: int, gamma: Tensor) -> Batch:
        indices, priorities = self.sample_indices(state, rng_state, batch_size)
        return self.get_n_step_transitions(state, indices, gamma) | {"index": indices, "priority": priorities}

    def sample_indices(self, state: State, rng_state: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` transition indices, sampled in proportion to their priorities, and those priorities."""
        capacity, num_envs, storage = self.source.capacity, self.source.num_envs, state["priorities"][STORAGE]
        priorities, uniform_samples = storage["values"], sample_uniform(rng_state, 2, count)
        block_indices = rules.sample_categorical(storage["sums"].cumsum(0)[None], uniform_samples[0])
        blocks = priorities.view(self.block_count, -1)[block_indices]
        slot_indices = block_indices * self.block_size + rules.sample_categorical(blocks.cumsum(-1), uniform_samples[1])
        # A GPU's cumulative sum need not be exactly constant over zeros, so a sample can, rarely, hit an empty slot.
        newest_slot_index = (state["written"] - 1) * num_envs % capacity
        slot_indices = torch.where(priorities[slot_indices] > 0, slot_indices, newest_slot_index)
        oldest_index = state["oldest"] * num_envs
        return oldest_index + (slot_indices - oldest_index) % capacity, priorities[slot_indices]

    def compute_importance_weights(self, batch: Batch, hyperparameters: State, env_steps: Tensor) -> Tensor:
        """Return (N * P)^-beta [B], divided by its maximum over `batch`, which leaves only ratios of priorities."""
        beta = rules.compute_linear_schedule(
            hyperparameters["beta_start"], hyperparameters["beta_end"], env_steps, hyperparameters["lr_steps"]
        )
        return (batch["priority"].min() / batch["priority"]) ** beta

    def update_priorities(self, state: State, batch: Batch, errors: Tensor, hyperparameters: State) -> None:
        priorities = (errors.abs() + PRIORITY_EPSILON) ** hyperparameters["priority_exponent"]
        self._set_priorities(state, batch["index"] % self.source.capacity, priorities)
        highest = state["priorities"]["highest"]
        highest.copy_(torch.maximum(highest, priorities.max()))

    def _set_priorities(self, state: State, slot_indices: Tensor, priorities: Tensor) -> None:
        """Block sums are recomputed, because adding differences would accumulate rounding error."""
        storage, block_indices = state["priorities"][STORAGE], slot_indices // self.block_size
        storage["values"].index_put_((slot_indices,), priorities)
        blocks = storage["values"].view(self.block_count, -1)[block_indices]
        storage["sums"].index_put_((block_indices,), blocks.sum(-1))
