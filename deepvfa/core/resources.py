"""Paths of the package's data directories. They are inside the package in a wheel, and beside it in a checkout."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_DATA_DIRECTORY = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "conf").is_dir() else _PACKAGE_DIRECTORY.parent

CONF = _DATA_DIRECTORY / "conf"  # Hydra config groups
PRETRAINED = _DATA_DIRECTORY / "checkpoints"  # checkpoints of the pretrained policies
