"""Saves the Python variables that custom code has changed, for a resumed run or a loaded policy."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepvfa.engine.python_state import PythonSnapshot

CONTAINER_TYPES = {cls.__name__: cls for cls in (list, tuple, set)}
ENCODING_ERRORS = (TypeError, RuntimeError)  # the latter for a tensor that escaped from a `torch.func` transform


class SavedVariables:
    """The variables that are reachable from `roots`, compared with their values when this object was constructed."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        snapshot = PythonSnapshot(roots)
        self._variables, self._iterator_names = snapshot.index_variables(), snapshot.iterator_names
        self._restored_keys: set[str] = set()  # they may differ from their values in a new process

    def serialize_changes(self) -> str:
        """Return the values of the changed variables and the names of those that JSON cannot represent, or ""."""
        values, unsaved_names = {}, list(self._iterator_names)
        for key, variable in self._variables.items():
            if key in self._restored_keys or variable.has_changed():
                try:
                    values[key] = _encode_value(variable.read())
                except ENCODING_ERRORS:
                    unsaved_names.append(variable.name)
        return json.dumps({"values": values, "unsaved": unsaved_names}) if values or unsaved_names else ""

    def restore_changes(self, serialized: str, device: torch.device | str) -> None:
        """Assign the values in `serialized`, a result of `serialize_changes`. CUDA tensors go to `device`."""
        saved_values = self._parse_values(serialized)
        self._restored_keys = set(saved_values)
        for key, encoded in saved_values.items():
            self._variables[key].write(_decode_value(encoded, device))

    def decode_differences(self, serialized: str, device: torch.device | str) -> dict[str, Any]:
        """Return the values in `serialized` that differ from the current ones, for `swap_values`."""
        values = {}
        for key, encoded in self._parse_values(serialized).items():
            with suppress(*ENCODING_ERRORS):
                if _encode_value(self._variables[key].read()) == encoded:
                    continue
            values[key] = _decode_value(encoded, device)
        return values

    def swap_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Assign `values` to the variables with those keys, and return their previous values."""
        previous_values = {key: self._variables[key].read() for key in values}
        for key, value in values.items():
            self._variables[key].write(value)
        return previous_values

    def _parse_values(self, serialized: str) -> dict[str, Any]:
        saved_values = json.loads(serialized)["values"] if serialized else {}
        return {key: encoded for key, encoded in saved_values.items() if key in self._variables}


def list_unsaved_names(serialized: str) -> list[str]:
    """Return the names of the variables that `serialized`, a result of `serialize_changes`, has no value for."""
    return json.loads(serialized)["unsaved"] if serialized else []


def _encode_value(value: Any) -> Any:
    """Return a JSON scalar, or a list that starts with a type name. Raises TypeError for an unsupported type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is Tensor:  # `detach` unwraps the result of a `torch.func` transform that has ended
        return [
            "tensor",
            str(value.dtype).removeprefix("torch."),
            _encode_value(value.detach().tolist()),
            value.is_cuda,
        ]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return [type(value).__name__, value.dtype.name, value.tolist()]
    if type(value) is dict:
        return ["dict", _encode_value(list(value.items()))]
    if type(value) in CONTAINER_TYPES.values():
        return [type(value).__name__, list(map(_encode_value, value))]
    raise TypeError(f"cannot save a value of type {type(value).__name__}")


def _decode_value(encoded: Any, device: torch.device | str) -> Any:
    decode = partial(_decode_value, device=device)
    match encoded:
        case ["tensor", dtype, values, is_cuda]:
            return torch.tensor(decode(values), dtype=getattr(torch, dtype), device=device if is_cuda else "cpu")
        case [type_name, dtype, values]:
            return np.array(values, dtype) if type_name == "ndarray" else np.dtype(dtype).type(values)
        case ["dict", items]:
            return dict(decode(items))
        case [type_name, items]:
            return CONTAINER_TYPES[type_name](map(decode, items))
    return encoded
