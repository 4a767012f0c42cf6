"""Validates and encodes logged transitions, which arrive as named arrays. docs/batch.md gives the format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from deepvfa.core.actions import ACTION_MASK, MAX_FLAT_ACTIONS, FlatActionSpace
from deepvfa.core.arrays import to_numeric_array, validate_array_names
from deepvfa.core.errors import InputError
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.tree import Batch, flatten_tree, tree_map
from deepvfa.data.observations import (
    PREFIXES,
    infer_observation_space,
    is_observation_array,
    parse_observations,
    validate_masked_transitions,
)
from deepvfa.data.values import parse_floats, parse_indices, validate_values

REQUIRED_ARRAYS = ("observation", "reward", "next_observation", "terminated")
OPTIONAL_ARRAYS = ("action", "truncated", "rho", "probability", "action_mask", "next_action_mask")
SPACE_ARRAYS = ("num_actions", "num_states", "spaces")  # they describe the spaces, and have no rows
MAX_COUNT = 2**24  # state indices are stored as float32, which represents integers exactly up to here


def parse_dataset(
    arrays: Mapping[str, Any], source_name: str, env_spec: EnvSpec | None, device: torch.device
) -> tuple[Batch, EnvSpec]:
    """Return the validated columns of `arrays` on `device`, and their spec. `source_name` starts each error message.

    The spec is `env_spec`, or is inferred if that is None. Infinite bounds are replaced by the range of the data.
    """
    arrays = flatten_tree(arrays, ".")
    names = [name.partition(".")[0] if is_observation_array(name) else name for name in arrays]
    validate_array_names(names, REQUIRED_ARRAYS, OPTIONAL_ARRAYS + SPACE_ARRAYS, source_name)
    try:
        numeric_arrays = {name: to_numeric_array(name, values) for name, values in arrays.items()}
        columns, env_spec = _parse_arrays(numeric_arrays, env_spec)
    except InputError as error:
        raise InputError(f"{source_name}: {error}") from None
    return tree_map(lambda column: column.to(device), columns), env_spec


def _parse_arrays(arrays: dict[str, np.ndarray], env_spec: EnvSpec | None) -> tuple[Batch, EnvSpec]:
    space_arrays = {name: arrays.pop(name) for name in SPACE_ARRAYS if name in arrays}
    if env_spec.mask_source == "observation" if env_spec else "spaces" not in space_arrays:
        entries = {prefix + ACTION_MASK: f"{prefix}observation.{ACTION_MASK}" for prefix in PREFIXES}
        arrays |= {name: arrays[entry] for name, entry in entries.items() if entry in arrays and name not in arrays}
    _validate_shapes(arrays)
    scalars = {name: array.reshape(-1) for name, array in arrays.items() if not is_observation_array(name)}
    columns: Batch = {
        name: parse_floats(name, scalars[name]) for name in ("reward", "rho", "probability") if name in scalars
    }
    if "rho" in scalars:
        validate_values("rho", scalars["rho"], scalars["rho"] >= 0, "at least 0")
    if (probability := scalars.get("probability")) is not None:
        validate_values("probability", probability, (probability > 0) & (probability <= 1), "above 0 and at most 1")
    terminated, truncated = (
        parse_indices(name, scalars.get(name, np.zeros_like(scalars["terminated"])), 2).bool()
        for name in ("terminated", "truncated")
    )
    columns |= {"terminated": terminated, "done": terminated | truncated}
    env_spec = env_spec or _infer_spec(arrays, space_arrays)
    if "action" in arrays:
        columns["action"] = _parse_actions(arrays["action"], env_spec.actions)
    columns |= {f"{prefix}observation": parse_observations(arrays, prefix, env_spec) for prefix in PREFIXES}
    if env_spec.has_action_mask:
        validate_masked_transitions(columns)
    return columns, _infer_bounds(env_spec, columns)


def _infer_spec(arrays: dict[str, np.ndarray], space_arrays: dict[str, np.ndarray]) -> EnvSpec:
    has_masks = any(prefix + ACTION_MASK in arrays for prefix in PREFIXES)
    if "spaces" in space_arrays:
        try:
            serialized = json.loads(space_arrays["spaces"].tobytes())
            return EnvSpec.from_dict(
                serialized | {"mask_source": serialized.get("mask_source", "data") if has_masks else None}
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError("the array 'spaces' is not one that save_transitions wrote; remove it") from None
    num_states = _parse_count("num_states", space_arrays["num_states"]) if "num_states" in space_arrays else None
    actions = _infer_action_space(arrays, space_arrays.get("num_actions"))
    return EnvSpec(infer_observation_space(arrays, num_states), actions, mask_source="data" if has_masks else None)


def _infer_action_space(arrays: dict[str, np.ndarray], num_actions: np.ndarray | None) -> spaces.Space:
    if num_actions is not None:
        sizes = [_parse_count("num_actions", size) for size in num_actions.reshape(-1, 1)]
        return (
            spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(np.reshape(sizes, num_actions.shape))
        )
    actions = arrays.get("action", np.zeros(1))
    if actions.size != len(actions):
        raise InputError(f"action has shape {list(actions.shape)}; add num_actions, with the size of each dimension")
    if ACTION_MASK in arrays:
        return spaces.Discrete(arrays[ACTION_MASK][0].size or 1)
    return spaces.Discrete(_count_actions(parse_indices("action", actions.reshape(-1), MAX_FLAT_ACTIONS)))


def _parse_actions(array: np.ndarray, actions: FlatActionSpace) -> Tensor:
    """Return the action indices [N] of `array`: indices, or the environment's own actions [N, *actions.shape]."""
    if actions.shape and array.shape[1:] == actions.shape:
        dimensions = zip(array.reshape(len(array), -1).T, actions.sizes, actions.starts.tolist(), strict=True)
        values = [parse_indices("action", column, size, low=start) - start for column, size, start in dimensions]
        return torch.stack(values, dim=1) @ torch.from_numpy(actions.strides)
    if array.size != len(array):
        expected = [len(array), *(actions.shape or [1])]
        raise InputError(f"action should have shape [{len(array)}] or {expected}, not {list(array.shape)}")
    return parse_indices("action", array.reshape(-1), actions.count)


def _parse_count(name: str, array: np.ndarray) -> int:
    if array.size != 1 or not 1 <= array.item() <= MAX_COUNT or array.item() % 1:
        actual = array.item() if array.size == 1 else f"an array of shape {list(array.shape)}"
        raise InputError(f"{name} should be one integer from 1 to {MAX_COUNT:,}, but is {actual}")
    return int(array.item())


def _validate_shapes(arrays: dict[str, np.ndarray]) -> None:
    observation = next(array for name, array in arrays.items() if name.startswith("observation"))
    if observation.ndim == 0 or observation.size == 0:
        raise InputError("observation has no rows, but should have at least one")
    row_count = len(observation)
    for name, array in arrays.items():
        if array.ndim == 0 or len(array) != row_count:
            raise InputError(f"{name} has {len(array) if array.ndim else 'no'} rows, but observation has {row_count}")
        if not (is_observation_array(name) or name == "action") and array.size != row_count:
            raise InputError(f"{name} should have shape [{row_count}] or [{row_count}, 1], not {list(array.shape)}")


def _count_actions(actions: Tensor) -> int:
    """Return the number of actions. An index that never occurs is rejected, because it is most likely a mistake."""
    action_counts = actions.bincount()
    if not action_counts.all():
        raise InputError(
            f"action is {actions.max()} in row {actions.argmax()}, but action {action_counts.argmin()} never occurs; "
            "number the actions from 0, or add the array num_actions"
        )
    return len(action_counts)


def _infer_bounds(env_spec: EnvSpec, columns: Batch) -> EnvSpec:
    """Return `env_spec` with the data's range for each infinite bound, as tile, Fourier and RBF features need."""
    box = env_spec.observations
    if not isinstance(box, spaces.Box) or box.is_bounded():
        return env_spec
    observations = [
        env_spec.flatten_observations(columns[name]).numpy() for name in ("observation", "next_observation")
    ]
    low = np.minimum(*(column.min(0) for column in observations)).reshape(box.shape).astype(np.float64)
    high = np.maximum(*(column.max(0) for column in observations)).reshape(box.shape).astype(np.float64)
    high = np.where(high > low, high, low + 1)
    low, high = np.where(box.bounded_below, box.low, low), np.where(box.bounded_above, box.high, high)
    return EnvSpec(spaces.Box(low, high, dtype=np.float64), env_spec.actions.space, mask_source=env_spec.mask_source)
