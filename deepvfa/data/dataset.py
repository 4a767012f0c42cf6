"""A fixed set of transitions."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from deepvfa.core.rng import sample_integers
from deepvfa.core.tree import SHARED, Batch, State, get_leaves, select_rows, tree_map

COMPARISON_CHUNK_SIZE = 4096  # rows
OBSERVATION_COLUMNS = ("next_observation", "observation")


class TransitionDataset:
    """Immutable columns [N, ...], named as the fields of `Transition`, and "rho" if the rows are off-policy.

    Samplers read it as they read a `ReplayBuffer`. A transition index is a row index.
    """

    nbytes = 0  # for each run: vectorized runs share one copy

    def __init__(self, columns: Batch) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns.get("reward", ()))

    def init_state(self) -> State:
        return {SHARED: dict(self.columns)}

    def add_transition(self, state: State, transition: Batch) -> NoReturn:
        raise TypeError("a TransitionDataset is immutable")

    def sample_indices(self, state: State, rng_state: Tensor, count: int) -> Tensor:
        """Return `count` row indices, sampled uniformly with replacement."""
        return sample_integers(rng_state, len(self), count)

    def get_transitions(self, state: State, indices: Tensor) -> Batch:
        """Return the rows `indices` [B] of each column."""
        return tree_map(lambda column: column[indices], state[SHARED])

    def sample_fixed_subset(self, max_row_count: int) -> Batch:
        """Return at most `max_row_count` random rows, the same ones at every call."""
        indices = np.random.default_rng(0).choice(len(self), min(max_row_count, len(self)), replace=False)
        return self.get_transitions(self.init_state(), torch.from_numpy(indices))

    def find_episode_ends(self) -> Tensor:
        """Return whether each row [N] ends an episode: it is flagged so, or the next row does not continue it."""
        columns = self.columns
        is_end = columns["terminated"] | columns["done"]
        for successor, start in zip(*(get_leaves(columns[name]) for name in OBSERVATION_COLUMNS), strict=True):
            chunks = zip(
                successor[:-1].split(COMPARISON_CHUNK_SIZE), start[1:].split(COMPARISON_CHUNK_SIZE), strict=True
            )
            is_end |= torch.cat([*((left != right).flatten(1).any(1) for left, right in chunks), is_end.new_ones(1)])
        return is_end


def iter_chunks(columns: Batch, chunk_size: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
    """Yield views of the rows `start:stop` of `columns`, at most `chunk_size` rows at a time."""
    stop = len(columns["reward"]) if stop is None else stop
    for chunk_start in range(start, stop, chunk_size):
        yield select_rows(columns, slice(chunk_start, min(chunk_start + chunk_size, stop)))
