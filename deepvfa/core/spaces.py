"""`EnvSpec`, the description of an environment's observation and action spaces, and its serialization."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor

from deepvfa.core.actions import ACTION_MASK, FlatActionSpace, MaskedObservationSpace, MaskSource, format_space
from deepvfa.core.encoding import TensorEncoding, is_grid_space, is_image_space, iter_leaf_spaces, iter_leaf_values
from deepvfa.core.errors import InputError
from deepvfa.core.transition import Observation
from deepvfa.core.tree import TensorSpec, tree_map

__all__ = ["EnvSpec", "is_image_space"]

SUPPORTED_LEAF_SPACES = (gym.Box, gym.Discrete, gym.MultiDiscrete, gym.MultiBinary)


class EnvSpec:
    """An environment's spaces, and the encoding of its observations. Agents use zero-based action indices.

    An encoded observation is one tensor of `shape` and `dtype`, except in two cases, where it is a dict of tensors:

    - A Dict or Tuple that contains a grid `is_structured`. It has a tensor for each leaf space, named as
      "observation.image". `shape` and `dtype` then describe its flat form, which networks also accept.
    - With action masks, the mask is the further entry "action_mask". A single tensor is then named "observation".
    """

    def __init__(
        self,
        observations: gym.Space,
        actions: gym.Space,
        frame_stack: int = 1,
        state_features: np.ndarray | None = None,
        mask_source: MaskSource | None = None,
    ) -> None:
        """`frame_stack` > 1 declares that axis 0 holds the latest frames, zero-padded at the start of an episode.

        `state_features` [S, size] replace the one-hot vectors of a Discrete observation space. `mask_source` declares
        action masks, as a `MaskedObservationSpace` also does.
        """
        if isinstance(observations, MaskedObservationSpace):
            mask_source, observations = observations.source, observations["observation"]
        self.actions = FlatActionSpace(actions)
        _validate_observation_space(observations)
        self.observations, self.num_actions = observations, self.actions.count
        self.frame_stack, self.state_features = frame_stack, state_features
        self.mask_source, self.has_action_mask = mask_source, mask_source is not None
        leaf_spaces = dict(iter_leaf_spaces(observations))
        self.is_structured = "observation" not in leaf_spaces and any(map(is_grid_space, leaf_spaces.values()))
        self._encoding = TensorEncoding(observations, frame_stack)
        self.encodings = {"observation": self._encoding}  # of each tensor but the mask
        if self.is_structured:
            self.encodings = self.get_leaf_encodings()
        self.shape, self.dtype = self._encoding.shape, self._encoding.dtype
        self.is_discrete = self._encoding.is_discrete
        self.size = self._encoding.size if state_features is None else state_features.shape[1]
        self._is_single_tensor = not (self.is_structured or self.has_action_mask)
        self.tensor_specs = self.build_tree(  # a `TensorSpec` for each tensor of an encoded observation
            {name: TensorSpec(encoding.shape, encoding.dtype) for name, encoding in self.encodings.items()},
            TensorSpec((self.num_actions,), torch.bool),
        )

    @property
    def observation_nbytes(self) -> int:
        """The memory of one encoded observation."""
        tensor_bytes = sum(math.prod(encoding.shape) * encoding.dtype.itemsize for encoding in self.encodings.values())
        return tensor_bytes + self.has_action_mask * self.num_actions

    def decode_action(self, index: int) -> Any:
        """Return the environment's action for the action index `index`."""
        return self.actions.decode_action(index)

    def get_leaf_encodings(self) -> dict[str, TensorEncoding]:
        """Return the encoding of each leaf space by dotted name, as `encodings` has them if `is_structured`."""
        return {name: TensorEncoding(space) for name, space in iter_leaf_spaces(self.observations)}

    def build_tree(self, leaves: dict[str, Any], mask: Any) -> Any:
        """Return `leaves`, named as `encodings`, in the form of an encoded observation. `mask` is added if needed."""
        if self._is_single_tensor:
            return leaves["observation"]
        return leaves | {ACTION_MASK: mask} if self.has_action_mask else leaves

    def allocate_observations(self, *batch_shape: int) -> Observation:
        """Return encoded observations [*batch_shape, ...] of zeros."""
        return tree_map(lambda spec: torch.zeros((*batch_shape, *spec.shape), dtype=spec.dtype), self.tensor_specs)

    def encode_observation(self, observation: Any) -> Any:
        """Return the encoding of one `observation`, as an array or a dict of arrays, which may share its memory.

        With action masks, `observation` is an element of `MaskedObservationSpace`.
        """
        if self._is_single_tensor:
            return self._encoding.encode_value(observation)
        if self.has_action_mask:
            return self.build_tree(self.encode_leaves(observation["observation"]), observation[ACTION_MASK])
        return self.encode_leaves(observation)

    def encode_leaves(self, observation: Any) -> dict[str, np.ndarray]:
        """Return an array for each of `encodings`, given an element of `observations`. Raises ValueError if invalid."""
        values = iter_leaf_values(self.observations, observation) if self.is_structured else [observation]
        pairs = zip(self.encodings.items(), values, strict=True)
        return {name: encoding.encode_checked_value(value) for (name, encoding), value in pairs}

    def encode_observation_batch(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return `encode_leaves` of a batch, as traceable code. `inputs` has one tensor [B, ...] per leaf space."""
        if not self.is_structured:
            return {"observation": self._encoding.encode_batch(inputs)}
        pairs = zip(self.encodings.items(), inputs, strict=True)
        return {name: encoding.encode_batch([batch]) for (name, encoding), batch in pairs}

    def split_observations(self, observations: Observation) -> dict[str, Tensor]:
        """Return the tensors of encoded `observations` by name. Structured ones may be given as flat vectors."""
        if isinstance(observations, dict):
            return observations
        return self.unflatten_observations(observations) if self.is_structured else {"observation": observations}

    def flatten_observations(self, observations: Observation) -> Tensor:
        """Return encoded `observations` as float vectors [B, size], without any mask, or as state indices [B, 1]."""
        if isinstance(observations, dict):
            if self.is_structured:
                parts = [encoding.flatten_batch(observations[name]) for name, encoding in self.encodings.items()]
                return torch.cat(parts, dim=1)
            observations = observations["observation"]
        return self._encoding.convert_to_float(observations.flatten(1) if self._encoding.is_image else observations)

    def unflatten_observations(self, vectors: Tensor) -> dict[str, Tensor]:
        """Return the structured observations [B, ...] whose `flatten_observations` is `vectors` [B, size]."""
        parts = vectors.split([encoding.size for encoding in self.encodings.values()], dim=1)
        pairs = zip(self.encodings.items(), parts, strict=True)
        return {name: encoding.unflatten_batch(part) for (name, encoding), part in pairs}

    def get_encoded_bounds(self) -> Any:
        """Return finite (low, high) bounds for each tensor of an encoded observation, or (None, None) if unneeded."""
        return self.build_tree({name: encoding.get_bounds() for name, encoding in self.encodings.items()}, (None, None))

    def to_dict(self) -> dict[str, Any]:
        """Return the plain values that `from_dict` accepts. Checkpoints store them."""
        return {
            "observations": _serialize_space(self.observations),
            "actions": _serialize_space(self.actions.space),
            "frame_stack": self.frame_stack,
            "state_features": None if self.state_features is None else self.state_features.tolist(),
        } | ({"mask_source": self.mask_source} if self.has_action_mask else {})

    @classmethod
    def from_dict(cls, serialized: dict[str, Any]) -> "EnvSpec":
        """Return the spec whose `to_dict` result is `serialized`. Every Box but an image is then encoded as floats."""
        observations = _deserialize_space(serialized["observations"])
        actions = _deserialize_space(serialized["actions"])
        state_features = serialized["state_features"] and np.array(serialized["state_features"])
        return cls(observations, actions, serialized["frame_stack"], state_features, serialized.get("mask_source"))


def _validate_observation_space(space: gym.Space) -> None:
    """Raise InputError, naming a wrapper that fixes it, if `space` has an unsupported leaf space."""
    leaves = list(iter_leaf_spaces(space))
    if len(dict(leaves)) < len(leaves):
        raise InputError(f"two entries of {format_space(space)} have the same dotted name; rename one of them")
    for name, leaf_space in leaves:
        if isinstance(leaf_space, SUPPORTED_LEAF_SPACES):
            continue
        fix = "convert it with gymnasium.wrappers.TransformObservation(env, func, observation_space)"
        if supported_keys := ",".join(map(str, _find_supported_keys(space))):
            wrapper = f"_target_:gymnasium.wrappers.FilterObservation,filter_keys:[{supported_keys}]"
            fix = f"drop it with 'env.wrappers=[{{{wrapper}}}]'"
        elif isinstance(space, gym.Text | gym.OneOf) and space.is_np_flattenable:
            fix = "add 'env.wrappers=[{_target_:gymnasium.wrappers.FlattenObservation}]'"
        raise InputError(f"{name} has a space of type {type(leaf_space).__name__}, which is not supported; {fix}")


def _find_supported_keys(space: gym.Space) -> list[str | int]:
    """Return the keys or indices of the entries of a Dict or Tuple whose leaf spaces are all supported."""
    if not isinstance(space, gym.Dict | gym.Tuple):
        return []
    return [
        key
        for key, subspace in (space.items() if isinstance(space, gym.Dict) else enumerate(space))
        if all(isinstance(leaf_space, SUPPORTED_LEAF_SPACES) for _, leaf_space in iter_leaf_spaces(subspace))
    ]


def _serialize_space(space: gym.Space) -> dict[str, Any]:
    """Return `space` as plain values. The keys and type names are part of the checkpoint format."""
    match space:
        case gym.Box() if is_image_space(space):
            return {"type": "Pixels", "shape": [int(size) for size in space.shape]}
        case gym.Box():
            return {"type": "Box", "low": space.low.tolist(), "high": space.high.tolist()}
        case gym.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case gym.MultiDiscrete():
            dtype_entry = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()} | dtype_entry
        case gym.MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case gym.Tuple():
            return {"type": "Tuple", "parts": [_serialize_space(subspace) for subspace in space]}
        case gym.Dict():
            return {"type": "Dict", "parts": [[key, _serialize_space(subspace)] for key, subspace in space.items()]}
    raise TypeError(f"cannot serialize a space of type {type(space).__name__}")


def _deserialize_space(serialized: dict[str, Any]) -> gym.Space:
    match serialized:
        case {"type": "Pixels", "shape": shape}:
            return gym.Box(0, 255, shape, np.uint8)
        case {"type": "Box", "low": low, "high": high}:
            return gym.Box(np.array(low, np.float64), np.array(high, np.float64), dtype=np.float64)
        case {"type": "Discrete", "n": n, "start": start}:
            return gym.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return gym.MultiDiscrete(n, serialized.get("dtype", np.int64), start=start)
        case {"type": "MultiBinary", "shape": shape}:
            return gym.MultiBinary(shape)
        case {"type": "Tuple", "parts": subspaces}:
            return gym.Tuple([_deserialize_space(subspace) for subspace in subspaces])
        case {"type": "Dict", "parts": subspaces}:
            return gym.Dict([(key, _deserialize_space(subspace)) for key, subspace in subspaces])
    raise InputError(f"unknown space {serialized} in the checkpoint")
