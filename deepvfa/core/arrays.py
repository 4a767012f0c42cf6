"""Reading and validating user-supplied arrays, from an .npz file or from Python."""

import zipfile
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from deepvfa.core import machine
from deepvfa.core.errors import InputError, format_suggestion, get_first_line


def read_npz(path: str, source_name: str) -> dict[str, np.ndarray]:
    """Return the arrays in the file `path` by name, without unpickling. Error messages begin with `source_name`."""
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            assert archive.zip is not None
            required_bytes = sum(entry.file_size for entry in archive.zip.infolist())
            free_bytes = machine.get_free_memory_bytes()
            if required_bytes > free_bytes:
                raise InputError(
                    f"{source_name} unpacks to {required_bytes / 1e9:,.1f} GB, "
                    f"but only {free_bytes / 1e9:,.1f} GB of memory are free"
                )
            return {name: _read_array(archive, name, source_name) for name in archive.files}
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source_name} cannot be read as an .npz file: {get_first_line(error)}") from None


def _read_array(archive: np.lib.npyio.NpzFile, name: str, source_name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError as error:
        is_pickled = "pickle" in str(error)
        reason = "holds pickled objects, not numbers" if is_pickled else f"is corrupt: {get_first_line(error)}"
        raise InputError(f"{source_name}: the array '{name}' {reason}") from None


def to_numeric_array(name: str, values: Any) -> np.ndarray:
    """Return `values` as a boolean, integer or floating-point array. Error messages begin with `name`."""
    validate_unmasked(name, values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        raise InputError(f"{name} should be a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} should hold numbers, but has dtype {array.dtype.name}")
    return array


def validate_unmasked(name: str, values: Any) -> None:
    """Raise InputError if `values`, or one of its rows, has a masked element, whose fill value NumPy would expose."""
    row_index = None
    if isinstance(values, list | tuple):
        row_index = next((index for index, row in enumerate(values) if _has_masked_element(row)), None)
    elif _has_masked_element(values):
        row_index = np.atleast_1d(values.mask).nonzero()[0][0]
    if row_index is not None:
        raise InputError(f"{name} is masked in row {row_index}, so its value is missing; remove that row or fill it")


def _has_masked_element(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_has_masked_element, values))
    return isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)


def validate_array_names(
    names: Collection[str], required: Iterable[str], optional: Iterable[str], source_name: str
) -> None:
    """Raise InputError if `names` lacks a `required` name, or has one that is neither required nor `optional`.

    Unknown names are errors because a misspelled optional array would otherwise be silently ignored.
    """
    valid_names = [*required, *optional]
    for name in names:
        if name not in valid_names:
            hint = format_suggestion(name, valid_names) or f"; the valid names are {', '.join(valid_names)}"
            raise InputError(f"{source_name} contains an unknown array '{name}'{hint}")
    for name in required:
        if name not in names:
            raise InputError(f"{source_name} lacks the array '{name}'")
