"""Atomic file writes, directory locks and versioned JSON files."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from deepvfa.core.errors import InputError, WriteError

FORMAT_VERSION = 1


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` as a `WriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success, so that a reader never sees a partial write."""
    temporary_path = path.with_name(f"{path.name}.part")
    with convert_write_errors(path):
        try:
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with open_atomic(path) as file:
        file.write(content)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, or raise `InputError`. The OS releases the lock if the process dies."""
    lock = filelock.FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{directory} is in use by another process") from None
    try:
        yield
    finally:
        lock.release()


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` atomically as strict JSON, with null for NaN and infinity."""
    write_bytes(path, json.dumps(_replace_non_finite(content), indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`. Raise `InputError` if it is corrupt or has a newer `format_version`."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} is corrupt: expected a JSON object")
    validate_format_version(content.get("format_version", FORMAT_VERSION), path)
    return content


def validate_format_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version={version}, expected at most {FORMAT_VERSION}; install a newer deepvfa"
        )


def _replace_non_finite(value: Any) -> Any:
    """Return `value` with None for every NaN and infinity, which strict JSON cannot represent."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
