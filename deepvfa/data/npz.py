"""Writes a run's transitions to transitions.npz, in episode order."""

import itertools
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.core.tree import Batch, State
from deepvfa.data.observations import PREFIXES
from deepvfa.replay import ReplayBuffer

CHUNK_BYTES = 2**24


def iter_episode_chunks(buffer: ReplayBuffer, state: State) -> Iterator[Batch]:
    """Yield all transitions of `buffer` in chunks, by environment. Each environment's last one is a truncation."""
    oldest_row, newest_row = int(state["oldest"]), int(state["written"]) - 1
    row_count = newest_row - oldest_row + 1
    chunk_size = max(1, CHUNK_BYTES // buffer.env_spec.observation_nbytes)
    for positions in torch.arange(row_count * buffer.num_envs, device=state["written"].device).split(chunk_size):
        env_indices, rows = positions // row_count, oldest_row + positions % row_count
        chunk = buffer.get_transitions(state, rows * buffer.num_envs + env_indices)
        yield chunk | {"done": chunk["done"] | (rows == newest_row)}


def write_dataset(file: BinaryIO, env_spec: EnvSpec, iter_dataset_chunks: Callable[[], Iterable[Batch]]) -> None:
    """Write the transitions that each call of `iter_dataset_chunks` yields to `file`, in the .npz format.

    Observations are written one chunk at a time, because the frame stacks of a run would not fit in memory.
    """
    scalar_chunks: dict[str, list[Tensor]] = {name: [] for name in ("reward", "action", "terminated", "done")}
    for chunk in iter_dataset_chunks():
        for name, column_chunks in scalar_chunks.items():
            column_chunks.append(chunk[name])
    scalars = {name: torch.cat(column_chunks).numpy(force=True) for name, column_chunks in scalar_chunks.items()}
    scalars["truncated"] = scalars.pop("done") & ~scalars["terminated"]
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, value in (_describe_spaces(env_spec) | scalars).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, value)
        for prefix, name in itertools.product(
            PREFIXES, [*env_spec.encodings, *[ACTION_MASK] * env_spec.has_action_mask]
        ):
            with archive.open(f"{prefix}{name}.npy", "w", force_zip64=True) as entry:
                for chunk_index, chunk in enumerate(iter_dataset_chunks()):
                    array = _select_array(chunk[f"{prefix}observation"], name, env_spec)
                    if chunk_index == 0:
                        shape = (len(scalars["reward"]), *array.shape[1:])
                        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                        np.lib.format.write_array_header_1_0(entry, header)
                    entry.write(array.tobytes())


def _describe_spaces(env_spec: EnvSpec) -> dict[str, Any]:
    """Return the arrays that give the spaces with env=none. Where counts cannot, "spaces" has the spec as JSON."""
    arrays: dict[str, Any] = {"num_actions": env_spec.num_actions}
    if isinstance(env_spec.observations, spaces.Discrete):
        arrays["num_states"] = int(env_spec.observations.n)
    has_grid = any(encoding.is_grid and not encoding.is_image for encoding in env_spec.encodings.values())
    if has_grid or env_spec.is_structured or env_spec.actions.shape or env_spec.mask_source == "observation":
        arrays["spaces"] = np.frombuffer(json.dumps(env_spec.to_dict()).encode(), np.uint8)
    return arrays


def _select_array(observations: Observation, name: str, env_spec: EnvSpec) -> np.ndarray:
    """Return the tensor `name` of encoded `observations`. A grid that its encoding flattens has its shape again."""
    tensor = env_spec.split_observations(observations)[name]
    if (encoding := env_spec.encodings.get(name)) and encoding.is_grid and not encoding.is_image:
        tensor = encoding.restore_shape(tensor)
    return tensor.numpy(force=True)
