"""The values that a custom module holds outside its state dict: numbers, arrays, and tensors in containers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_MODULE_FIELDS = set(vars(nn.Module()))


def get_attributes(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of each attribute value of `module` and its submodules, as a tensor, by dotted path."""
    return {path: _to_tensor(container[key]) for path, container, key in _iter_attributes(module)}


def set_attributes(module: nn.Module, values: Mapping[str, Tensor]) -> None:
    """Assign `values`, a result of `get_attributes`, to the attributes of `module` that it has an entry for."""
    for path, container, key in list(_iter_attributes(module)):
        current, value = container[key], values.get(path)
        if value is None or torch.equal(_to_tensor(current), value.cpu()):
            continue
        if isinstance(current, Tensor):
            new_value: Any = value.to(current.device, copy=True)
        else:
            new_value = value.numpy(force=True).copy() if isinstance(current, np.ndarray) else value.item()
        if isinstance(container, tuple):
            current[...] = new_value
        else:
            container[key] = new_value


def _to_tensor(value: Any) -> Tensor:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def _iter_attributes(module: nn.Module) -> Iterator[tuple[str, Any, Any]]:
    """Yield (path, container, key) for each value, except the configuration and caches of PyTorch's own layers."""
    visited_ids: set[int] = set()

    def iter_entries(path: str, container: Any, keys: Any, includes_numbers: bool) -> Iterator[tuple[str, Any, Any]]:
        for key in keys:
            value, value_path = container[key], f"{path}.{key}".removeprefix(".")
            if isinstance(value, Tensor):
                if not value.requires_grad:
                    yield value_path, container, key
            elif isinstance(value, np.ndarray | np.generic | int | float):
                is_assignable = isinstance(value, np.ndarray) or (includes_numbers and not isinstance(container, tuple))
                if is_assignable and np.asarray(value).dtype.kind in "biuf":
                    yield value_path, container, key
            elif id(value) not in visited_ids:
                visited_ids.add(id(value))
                if isinstance(value, list | tuple):
                    yield from iter_entries(value_path, value, range(len(value)), includes_numbers)
                elif isinstance(value, dict):
                    yield from iter_entries(value_path, value, value, includes_numbers)
                elif hasattr(value, "__dict__") and not (callable(value) or _is_opaque(value)):
                    yield from iter_entries(value_path, vars(value), vars(value), includes_numbers)

    for name, layer in module.named_modules():
        is_custom = not type(layer).__module__.startswith("torch.")
        keys = [key for key in vars(layer) if key not in _MODULE_FIELDS and (is_custom or not key.startswith("_"))]
        yield from iter_entries(name, vars(layer), keys, is_custom)


def _is_opaque(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("builtins", "logging", "torch")
