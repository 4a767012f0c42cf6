"""Validates and encodes the observations and action masks of logged data. docs/spaces.md gives the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from deepvfa.core.actions import ACTION_MASK
from deepvfa.core.encoding import TensorEncoding
from deepvfa.core.errors import InputError, get_first_line
from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import Observation
from deepvfa.core.tree import Batch
from deepvfa.data.values import convert_to_tensor, parse_floats, parse_indices

PREFIXES = ("", "next_")  # of the arrays that describe s and s'


def is_observation_array(name: str) -> bool:
    """Return whether `name` is that of an observation, of an entry of one, or of an action mask."""
    return name.removeprefix("next_").partition(".")[0] == "observation" or name.removeprefix("next_") == ACTION_MASK


def infer_observation_space(arrays: Mapping[str, np.ndarray], num_states: int | None) -> spaces.Space:
    """Return the space of the array "observation", or the nested Dict of the arrays "observation.KEY"."""
    if "observation" in arrays:
        return spaces.Discrete(num_states) if num_states else _infer_leaf_space(arrays["observation"])
    root = spaces.Dict()
    for name in sorted(name for name in arrays if name.startswith("observation.")):
        parent: Any = root
        for key in name.split(".")[1:-1]:
            parent = parent.spaces.setdefault(key, spaces.Dict())
            if not isinstance(parent, spaces.Dict):
                raise InputError(f"{name} is an entry of '{key}', which is itself an array")
        parent[name.rpartition(".")[2]] = _infer_leaf_space(arrays[name])
    return root


def parse_observations(arrays: Mapping[str, np.ndarray], prefix: str, env_spec: EnvSpec) -> Observation:
    """Return the encoded observations [N, ...] in the arrays whose names start with `prefix`, with their masks."""
    name = f"{prefix}observation"
    if name in arrays:
        leaves = _parse_whole_observations(name, arrays[name], env_spec)
    else:
        leaves = _parse_entries(arrays, prefix, env_spec)
    mask_name = prefix + ACTION_MASK
    if env_spec.has_action_mask and mask_name not in arrays:
        fix = "" if env_spec.mask_source == "data" else ", which the environment provides; or set env.action_mask=false"
        raise InputError(f"add the array '{mask_name}'{fix}")
    if mask_name in arrays and not env_spec.has_action_mask:
        raise InputError(f"it has the array '{mask_name}', but env gives no action masks; remove it, or use env=none")
    masks = _parse_masks(mask_name, arrays[mask_name], env_spec) if env_spec.has_action_mask else None
    return env_spec.build_tree(leaves, masks)


def validate_masked_transitions(columns: Batch) -> None:
    """Raise InputError if a non-terminal state has no valid action, or a logged action is not valid."""
    masks, next_masks = (columns[f"{prefix}observation"][ACTION_MASK] for prefix in PREFIXES)
    requirements = {
        "action_mask has no valid action": masks.any(1),
        "next_action_mask has no valid action, but terminated is false,": next_masks.any(1) | columns["terminated"],
    }
    if "action" in columns:
        requirements["action is not valid under action_mask"] = masks.gather(1, columns["action"][:, None])
    for problem, is_valid in requirements.items():
        if not is_valid.all():
            raise InputError(f"{problem} in row {is_valid.byte().argmin()}")


def _infer_leaf_space(array: np.ndarray) -> spaces.Space:
    if array.dtype == np.uint8 and array.ndim > 2:
        return spaces.Box(0, 255, array.shape[1:], np.uint8)
    if array.dtype == np.bool_ and array.ndim > 2:
        return spaces.MultiBinary(array.shape[1:])
    return spaces.Box(-np.inf, np.inf, array.shape[1:] or (1,))


def _parse_whole_observations(name: str, array: np.ndarray, env_spec: EnvSpec) -> dict[str, Tensor]:
    """Return a tensor for each of `env_spec.encodings`. `array` holds a Dict or Tuple as flat vectors."""
    if not env_spec.is_structured:
        return {"observation": _parse_tensor(name, array, env_spec.encodings["observation"])}
    vectors = _parse_tensor(name, array, TensorEncoding(env_spec.observations))
    leaves = env_spec.unflatten_observations(vectors)
    is_exact = torch.isclose(env_spec.flatten_observations(leaves), vectors, atol=1e-3).all(1)
    if not is_exact.all():
        raise InputError(
            f"{name} in row {is_exact.byte().argmin()} is not a flattened observation, with images scaled to [0, 1] "
            f"and discrete parts one-hot; give the arrays {', '.join(env_spec.encodings)} instead"
        )
    return leaves


def _parse_entries(arrays: Mapping[str, np.ndarray], prefix: str, env_spec: EnvSpec) -> dict[str, Tensor]:
    """Return a tensor for each of `env_spec.encodings`, from an array for each leaf space."""
    encodings = env_spec.get_leaf_encodings()
    names = {name for name in arrays if name.startswith(f"{prefix}observation.")}
    if names != (expected_names := {prefix + name for name in encodings}):
        raise InputError(f"it has the arrays {sorted(names)}, expected {sorted(expected_names)}")
    leaves = {name: _parse_tensor(prefix + name, arrays[prefix + name], encodings[name]) for name in encodings}
    if env_spec.is_structured:
        return leaves
    return {"observation": torch.cat([encodings[name].flatten_batch(leaf) for name, leaf in leaves.items()], dim=1)}


def _parse_tensor(name: str, array: np.ndarray, encoding: TensorEncoding) -> Tensor:
    """Return `array` as a tensor [N, *encoding.shape]. Its rows are encoded already, or have the space's shape."""
    row_shape, shape = array.shape[1:], encoding.shape
    if row_shape == encoding.raw_shape and row_shape != shape and isinstance(encoding.space, spaces.MultiDiscrete):
        try:
            array = np.stack([encoding.encode_value(row) for row in array])
        except ValueError as error:
            raise InputError(f"{name} is invalid: {get_first_line(error)}") from None
    if array[0].size != np.prod(shape):
        raise InputError(f"{name} has rows of shape {list(row_shape)}, expected {list(shape)}")
    if encoding.is_grid and array.ndim > 2 and row_shape not in (shape, encoding.raw_shape):
        expected_shape = shape if encoding.is_image else encoding.raw_shape
        raise InputError(f"{name} has images of shape {list(row_shape)}, expected {list(expected_shape)}")
    if encoding.is_discrete:
        return parse_indices(name, array, encoding.size, encoding.dtype).view(-1, 1)
    if encoding.dtype.is_floating_point:
        return parse_floats(name, array).view(-1, *shape).to(encoding.dtype)
    if encoding.channels_last and row_shape == encoding.raw_shape:
        array = array.transpose(0, 3, 1, 2)
    if array.dtype.name == str(encoding.dtype).removeprefix("torch."):
        return convert_to_tensor(array, encoding.dtype).view(-1, *shape)
    low, count = (
        (0, 2) if encoding.dtype == torch.bool else (torch.iinfo(encoding.dtype).min, 256**encoding.dtype.itemsize)
    )
    return parse_indices(name, array, count, encoding.dtype, low).view(-1, *shape)


def _parse_masks(name: str, array: np.ndarray, env_spec: EnvSpec) -> Tensor:
    """Return the masks [N, A]. Rows of A entries are taken to have one per action."""
    masks = parse_indices(name, array, 2, torch.bool)
    if masks.shape[1:] == (env_spec.num_actions,):
        return masks
    try:
        return torch.from_numpy(np.stack([env_spec.actions.parse_mask(row, "data") for row in masks.numpy()]))
    except ValueError as error:
        raise InputError(f"each row of {name} is invalid: {get_first_line(error)}") from None
