"""The order of a dataset's rows, which returns and eligibility traces depend on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from deepvfa.core.arrays import to_numeric_array, validate_unmasked
from deepvfa.core.errors import InputError
from deepvfa.core.transition import Observation
from deepvfa.core.tree import Batch, get_leaves, select_rows
from deepvfa.data.dataset import TransitionDataset

ORDER_ARRAYS = ("episode", "step")


def sort_by_episode(columns: Batch, arrays: Mapping[str, Any], source_name: str) -> Batch:
    """Return `columns` sorted by "episode" and "step" of `arrays`, with "done" set in each episode's last row.

    Without "step", the rows of an episode keep their order. Without "episode", `columns` is returned unchanged.
    """
    if "episode" not in arrays:
        if "step" in arrays:
            raise InputError(f"{source_name} has the array 'step', which needs the array 'episode'")
        return columns
    row_count = len(columns["reward"])
    episode_ids = _parse_order_array(f"{source_name}: episode", arrays["episode"], row_count, allows_strings=True)
    episode = np.unique(episode_ids, return_inverse=True)[1]
    order = np.argsort(episode, kind="stable")
    if "step" in arrays:
        step = _parse_order_array(f"{source_name}: step", arrays["step"], row_count)
        order = np.lexsort((step, episode))
        is_repeated = (np.diff(episode[order]) == 0) & (step[order][1:] == step[order][:-1])
        if is_repeated.any():
            row, other_row = order[is_repeated.argmax() :][:2]
            raise InputError(
                f"{source_name}: rows {row} and {other_row} both have episode {episode_ids[row]} and step {step[row]}; "
                "give each episode of each environment its own id"
            )
    is_last = np.append(np.diff(episode[order]) != 0, True)
    device = columns["done"].device
    columns = select_rows(columns, torch.from_numpy(order).to(device))
    return columns | {"done": columns["done"] | torch.from_numpy(is_last).to(device)}


def _parse_order_array(name: str, values: Any, row_count: int, allows_strings: bool = False) -> np.ndarray:
    """Return `values` as an array [row_count]. Error messages begin with `name`."""
    validate_unmasked(name, values)
    is_text = allows_strings and np.iterable(values) and all(isinstance(value, str | bytes) for value in values)
    array = np.array(list(values)) if is_text else to_numeric_array(name, values)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"{name} should have shape [{row_count}] or [{row_count}, 1], not {list(array.shape)}")
    if not is_text and not (is_finite := np.isfinite(array)).all():
        raise InputError(
            f"{name} is {array.flat[is_finite.argmin()]} in row {is_finite.argmin()}, but should be finite"
        )
    return array.reshape(-1)


def validate_episode_order(dataset: TransitionDataset | None, setting: str) -> None:
    """Raise InputError if the rows are not in episode order, which `setting` needs.

    A gap is a row that is not flagged as an episode's end, and that the next row does not continue. It counts as a
    truncation, unless most rows are gaps, or most gaps are continued by a row elsewhere in `dataset`.
    """
    if not dataset:
        return
    columns, is_end = dataset.columns, dataset.find_episode_ends()
    is_unflagged = ~columns["done"][:-1] & ~columns["terminated"][:-1]
    gap_indices = (is_end[:-1] & is_unflagged).nonzero()[:, 0]
    if not len(gap_indices):
        return
    if 2 * len(gap_indices) <= is_unflagged.sum():
        start_hashes = set(_hash_rows(select_rows(columns["observation"], is_end.roll(1))))
        successor_hashes = _hash_rows(select_rows(columns["next_observation"], gap_indices))
        if 2 * sum(successor in start_hashes for successor in successor_hashes) <= len(gap_indices):
            return
    raise InputError(
        f"{setting} needs the data in episode order, but next_observation differs from the next row's observation in "
        f"{len(gap_indices):,} rows that end no episode, first in row {gap_indices[0]}; add the array 'episode' (and "
        "'step', if an episode's rows are shuffled), or set 'truncated' in those rows"
    )


def _hash_rows(observations: Observation) -> list[int]:
    leaves = [leaf.numpy(force=True) for leaf in get_leaves(observations)]
    return [hash(tuple(part.tobytes() for part in row)) for row in zip(*leaves, strict=True)]
