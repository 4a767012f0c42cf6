"""Loads the transitions that the config key `data` names: an .npz file, or arrays passed from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from deepvfa.core.arrays import read_npz
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import Batch
from deepvfa.core.user_code import NO_USER_OBJECTS, UserObjects, find_user_object
from deepvfa.data.episodes import ORDER_ARRAYS, sort_by_episode
from deepvfa.data.validation import parse_dataset


class DatasetLoader:
    """Keeps the last file that it loaded, so that the jobs of a sweep share one copy."""

    def __init__(self) -> None:
        self._cache: dict[str, tuple[Batch, EnvSpec]] = {}

    def load_columns(
        self,
        data: str,
        env_spec: EnvSpec | None,
        device: torch.device,
        requires_actions: bool,
        user_objects: UserObjects = NO_USER_OBJECTS,
    ) -> tuple[Batch, EnvSpec]:
        """Return the columns and spec of the user object "data", or else of the file at the path `data`."""
        if (arrays := find_user_object(user_objects, "data", data)) is not None:
            source_name, (columns, env_spec) = "data", _parse_and_sort(arrays, "data", env_spec, device)
        else:
            source_name, path = f"data={data}", Path(data).expanduser()
            key = repr(
                (path.resolve(), path.exists() and path.stat().st_mtime_ns, env_spec and env_spec.to_dict(), device)
            )
            if key not in self._cache:
                self._cache.clear()
                self._cache[key] = _parse_and_sort(read_npz(data, source_name), source_name, env_spec, device)
            columns, env_spec = self._cache[key]
        if requires_actions and "action" not in columns:
            raise InputError(f"{source_name} lacks the array 'action'")
        return columns, env_spec


def _parse_and_sort(
    arrays: Mapping[str, Any], source_name: str, env_spec: EnvSpec | None, device: torch.device
) -> tuple[Batch, EnvSpec]:
    """Sorting comes last, so that an error message gives the row index of the input."""
    transition_arrays = {name: values for name, values in arrays.items() if name not in ORDER_ARRAYS}
    columns, env_spec = parse_dataset(transition_arrays, source_name, env_spec, device)
    return sort_by_episode(columns, arrays, source_name), env_spec
