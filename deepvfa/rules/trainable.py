"""Declares the secondary weights of a custom rule."""

from typing import Any, NamedTuple

from torch import Tensor


class Trainable(NamedTuple):
    """An entry of a custom rule's `init_state` that has its own optimizer state, for `state.apply_direction`."""

    initial_value: Tensor
    # None is the run's optimizer. Otherwise a name such as "sgd", or a dict such as {"name": "adam", "beta1": 0.5}.
    optimizer: str | dict[str, Any] | None = None
