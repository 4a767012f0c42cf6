"""Formats Python values in Hydra's override grammar."""

from os import PathLike
from typing import Any

import numpy as np

from deepvfa.config.compose import quote_value


def format_overrides(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={format_override_value(value)}" for key, value in settings.items()]


def format_override_value(value: Any) -> str:
    match value:
        case None:
            return "null"
        case np.generic() | np.ndarray():
            return format_override_value(value.tolist())
        case list() | tuple():
            return f"[{','.join(map(format_override_value, value))}]"
        case dict():
            return "{" + ",".join(f"{key}:{format_override_value(item)}" for key, item in value.items()) + "}"
        case str() | PathLike():
            return quote_value(str(value))
    return str(value)
