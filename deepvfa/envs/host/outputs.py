"""Checks what one call of `reset` or `step` returns, so that no value is silently converted to a different one."""

import math
import re
import reprlib
import traceback
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from deepvfa.core.errors import InputError, get_first_line

SPACE_ERROR_HINT = "fix the environment or its observation_space"
NON_FINITE_ERROR_HINT = "fix the environment, or add a wrapper that keeps its values finite"
RESET_SIGNATURE = "reset(*, seed, options) must return (observation, info)"
STEP_SIGNATURE = "step(action) must return (observation, reward, terminated, truncated, info)"


def build_api_error(cause: str) -> InputError:
    return InputError(
        f"the environment does not follow the Gymnasium API ({cause}): {RESET_SIGNATURE}, and {STEP_SIGNATURE}; "
        "update it, or convert it with shimmy"
    )


def raise_if_api_error(error: Exception) -> None:
    """Raise `InputError` if `error` arose where Gymnasium or deepvfa called a layer, or unpacked its result."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_library_frame = frame.f_globals.get("__name__", "").startswith(("gymnasium.", "deepvfa."))
    if is_library_frame and re.search(r"to unpack|cannot unpack|keyword argument '(seed|options)'", str(error)):
        raise build_api_error(get_first_line(error)) from error


def reset_env(env: Env, seed: int | None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
    """Return the observation and the `info` of `env.reset`, or raise `InputError` if it has another signature."""
    try:
        output = env.reset(seed=seed, options=options)
    except (TypeError, ValueError) as error:
        raise_if_api_error(error)
        raise
    # Unpacking alone would accept a bare observation of size 2.
    if not (isinstance(output, tuple | list) and len(output) == 2 and isinstance(output[1], Mapping | None)):
        raise build_api_error(f"reset returned {format_value(output)}")
    return output[0], output[1] or {}


def format_value(value: Any) -> str:
    """Return a short representation of `value`, on one line."""
    return " ".join(reprlib.repr(value).split())


def to_scalar(value: Any) -> float | None:
    """Return a number, bool, or zero-dimensional array or tensor as a float, and any other `value` as None."""
    if getattr(value, "ndim", None) == 0:
        value = None if np.ma.is_masked(value) else value.item()
    return float(value) if isinstance(value, Real) else None


def convert_reward(reward: Any) -> float:
    if (scalar := to_scalar(reward)) is None:
        raise InputError(f"the environment returned reward={format_value(reward)}; step must return one number")
    if not math.isfinite(scalar):
        raise InputError(f"the environment returned a reward that is NaN or infinite; {NON_FINITE_ERROR_HINT}")
    return scalar


def convert_flag(name: str, flag: Any) -> bool:
    if (scalar := to_scalar(flag)) not in (0, 1):
        raise InputError(f"the environment returned {name}={format_value(flag)}; step must return one bool")
    return bool(scalar)


def build_observation_check(space: spaces.Space) -> Callable[[Any], None]:
    """Return a function that raises ValueError if an observation does not fit the shapes and dtypes of `space`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        checks = [(key, build_observation_check(subspace)) for key, subspace in subspaces]

        def check_composite(observation: Any) -> None:
            for key, check in checks:
                check(observation[key])

        return check_composite

    shape, dtype = space.shape or (), np.dtype(space.dtype)

    def check_leaf(observation: Any) -> None:
        array = np.asarray(observation)
        if array.shape != shape and array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"its shape is {array.shape}")
        if array.dtype is dtype or array.dtype.kind == "b":
            return
        if array.dtype.kind not in "biufO":
            raise ValueError(f"its dtype is {array.dtype}")
        if dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                is_changed = array.astype(dtype) != array
            if is_changed.any():
                raise ValueError(f"{dtype} cannot represent its {array.dtype} value {array[is_changed].flat[0]}")

    return check_leaf
