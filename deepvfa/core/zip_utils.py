"""Integrity checks for zip archives, the format of both checkpoints and compiled programs."""

import zipfile
from pathlib import Path
from typing import BinaryIO


def is_valid_zip(file: Path | BinaryIO) -> bool:
    """Return whether `file` is a readable zip archive whose entries all match their checksums."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except Exception:  # a corrupt header can make zipfile raise almost any exception type
        return False
