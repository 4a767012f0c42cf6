"""Resumes the runs of releases before 0.5.0, which stored every observation but an image as a float32 vector."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from deepvfa.core.spaces import EnvSpec
from deepvfa.core.transition import get_action_mask
from deepvfa.core.tree import SHARED, State, copy_tree_, get_leaves, tree_map
from deepvfa.runs.checkpoint import Checkpoint

OBSERVATION_KEYS = ("observation", "next_observation", "final_observation")


@contextmanager
def match_saved_encoding(state: State, checkpoint: Checkpoint) -> Iterator[State]:
    """Yield `state` with its observations in the encoding of `checkpoint`. On exit, they are converted into `state`."""
    saved, current = checkpoint.state.get("observation"), state.get("observation")
    is_unchanged = isinstance(current, torch.Tensor) and saved is not None and current.dtype == saved.dtype
    if saved is None or current is None or is_unchanged or get_action_mask(current) is not None:
        yield state
        return
    env_spec, conversions = EnvSpec.from_dict(checkpoint.spaces), []

    def replace_observations(key: str, subtree: Any) -> Any:
        if key in OBSERVATION_KEYS:
            first_leaf, first_encoding = get_leaves(subtree)[0], next(iter(env_spec.encodings.values()))
            batch_shape = first_leaf.shape[: -len(first_encoding.shape)]
            conversions.append(
                (subtree, vectors := first_leaf.new_zeros(*batch_shape, env_spec.size, dtype=saved.dtype))
            )
            return vectors
        if not isinstance(subtree, dict) or key in (SHARED, "scratch"):
            return subtree
        return {name: replace_observations(name, value) for name, value in subtree.items()}

    yield replace_observations("", state)
    for observations, vectors in conversions:
        rows = vectors.flatten(0, -2)
        converted = env_spec.unflatten_observations(rows) if env_spec.is_structured else rows
        copy_tree_(observations, tree_map(torch.Tensor.reshape_as, converted, observations))
