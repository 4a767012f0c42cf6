"""A ring buffer of transitions, as traceable code."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepvfa.core.rng import sample_integers
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import STORAGE, Batch, State, TensorSpec, get_leaves, tree_map

ColumnSpecs = dict[str, TensorSpec]  # by column name


class ReplayBuffer:
    """Stores one row per step of the E environments, and overwrites the oldest row when it is full.

    Row t is at position `t % row_count`. The transition of environment e in row t has the *transition index*
    `t * E + e`, which never wraps around. The state counts rows: "written" in total, and the "oldest" one stored.
    """

    def __init__(
        self, env_spec: EnvSpec, capacity: int, num_envs: int, extra_fields: ColumnSpecs | None = None
    ) -> None:
        """`capacity` is in transitions. `extra_fields` adds columns to the fields of `Transition`."""
        self.env_spec = env_spec
        self.num_envs = num_envs
        self.row_count = math.ceil(capacity / num_envs)
        self.capacity = self.row_count * num_envs
        self.extra_fields = extra_fields or {}

    @property
    def nbytes(self) -> int:
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in get_leaves(self._get_storage_specs()))

    def init_state(self) -> State:
        """Return the state of an empty buffer."""
        storage = tree_map(_allocate_lazy_zeros, self._get_storage_specs())
        return {STORAGE: storage, "written": torch.tensor(0), "oldest": torch.tensor(0)}

    def add_transition(self, state: State, transition: Batch) -> None:
        """Store `transition`, which has a tensor [E, ...] for each column."""
        self._write_row(state, transition)

    def get_transitions(self, state: State, indices: Tensor) -> Batch:
        """Return the columns [B, ...] of the transitions with the transition indices `indices` [B]."""
        return self.get_columns(state, indices, self._get_storage_specs())

    def get_columns(self, state: State, indices: Tensor, column_names: Iterable[str]) -> Batch:
        """Return the stored columns `column_names` at the transition indices `indices`, which may have any shape."""
        slot_indices = indices % self.capacity
        columns = {name: state[STORAGE][name] for name in column_names}
        return tree_map(lambda column: column.flatten(0, 1)[slot_indices], columns)

    def sample_indices(self, state: State, rng_state: Tensor, count: int) -> Tensor:
        """Return `count` indices of stored transitions, sampled uniformly with replacement."""
        stored_count = (state["written"] - state["oldest"]) * self.num_envs
        return state["oldest"] * self.num_envs + sample_integers(rng_state, stored_count, count)

    def get_all_indices(self, state: State) -> Tensor:
        """Return the indices [capacity] of all transitions, oldest first. They repeat until the buffer is full."""
        stored_count = (state["written"] - state["oldest"]) * self.num_envs
        return state["oldest"] * self.num_envs + torch.arange(self.capacity, device=stored_count.device) % stored_count

    def _get_storage_specs(self) -> dict[str, Any]:
        """Return the shape and dtype of each tensor under `STORAGE`."""
        observations = tree_map(self._add_row_dimensions, self.env_spec.tensor_specs)
        return {"observation": observations, "next_observation": observations} | self._get_non_observation_specs()

    def _get_non_observation_specs(self) -> ColumnSpecs:
        dtypes = {
            "action": torch.int64,
            "reward": torch.get_default_dtype(),
            "terminated": torch.bool,
            "done": torch.bool,
        }
        specs = {name: TensorSpec((), dtype) for name, dtype in dtypes.items()} | self.extra_fields
        return tree_map(self._add_row_dimensions, specs)

    def _add_row_dimensions(self, spec: TensorSpec) -> TensorSpec:
        return spec._replace(shape=(self.row_count, self.num_envs, *spec.shape))

    def _write_row(self, state: State, columns: Batch) -> None:
        position = (state["written"] % self.row_count)[None]
        tree_map(lambda column, stored: stored.index_put_((position,), column[None]), columns, state[STORAGE])
        state["written"].add_(1)
        state["oldest"].copy_(torch.maximum(state["oldest"], state["written"] - self.row_count))


def _allocate_lazy_zeros(spec: TensorSpec) -> Tensor:
    """Return zeros. Images come from NumPy, whose pages the OS commits only when written, unlike PyTorch's."""
    if spec.dtype == torch.uint8 and torch.get_default_device().type == "cpu":
        return torch.from_numpy(np.zeros(spec.shape, np.uint8))
    return torch.zeros(spec.shape, dtype=spec.dtype)
