"""Converts the arrays of logged data to tensors. An error names the array, the value and its row."""

import numpy as np
import torch
from torch import Tensor

from deepvfa.core.errors import InputError


def validate_values(name: str, array: np.ndarray, is_valid: np.ndarray, expected: str) -> None:
    """Raise InputError for the first element of `array` where `is_valid` is false."""
    if not is_valid.all():
        index = np.unravel_index(is_valid.argmin(), is_valid.shape)
        raise InputError(f"{name} is {array[index]} in row {index[0]}, but should be {expected}")


def convert_to_tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    """Return `array` as a tensor. It shares memory if `array` is contiguous, writable and of that dtype."""
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.require(array, torch.empty(0, dtype=dtype, device="cpu").numpy().dtype, ["C", "W"]))


def parse_floats(name: str, array: np.ndarray) -> Tensor:
    """Return `array` as a float tensor, after validating that its elements are finite."""
    values = convert_to_tensor(array, torch.get_default_dtype())
    if not torch.stack(values.aminmax()).isfinite().all():
        validate_values(name, array, values.isfinite().numpy(), "a finite float32 number")
    return values


def parse_indices(name: str, array: np.ndarray, count: int, dtype: torch.dtype = torch.int64, low: int = 0) -> Tensor:
    """Return `array` as a tensor, after validating that its elements are among the `count` integers from `low`."""
    is_valid = (array >= low) & (array < low + count)
    if array.dtype.kind == "f":
        is_valid &= array == np.floor(array)
    expected = f"{low} or {low + 1}" if count == 2 else f"an integer from {low} to {low + count - 1}"
    validate_values(name, array, is_valid, expected)
    return convert_to_tensor(array, dtype)
