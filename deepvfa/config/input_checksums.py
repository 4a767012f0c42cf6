"""Checksums of the files and code that a config names by path, whose contents can change between runs."""

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from deepvfa.config.fingerprint import compute_code_checksum, compute_fingerprint, is_library_module
from deepvfa.config.user_objects import USER_OBJECT_SPECS
from deepvfa.core.errors import InputError
from deepvfa.core.tree import flatten_tree
from deepvfa.core.user_code import USER_OBJECT_PREFIX, UserObjects, import_object
from deepvfa.runs.directory import find_checkpoint

ARRAY_FILE_KEYS = ("data", "env.file")
POLICY_KEYS = ("policy", "behaviour", "algo.features")
IMPORT_PATH_KEYS = ("algo._target_", "network._target_")


def compute_input_checksums(config_dict: dict[str, Any], user_objects: UserObjects) -> dict[str, str]:
    """Return a checksum for each key of `config_dict` that names a file or user code, all of which have been loaded."""
    replaced_keys = {USER_OBJECT_SPECS[keyword].placeholder_key.lstrip("+") for keyword in user_objects}
    names = {
        key: value
        for key, value in flatten_tree(config_dict, ".").items()
        if isinstance(value, str) and not value.startswith(USER_OBJECT_PREFIX) and key not in replaced_keys
    }
    paths = {key: Path(names[key]).expanduser() for key in ARRAY_FILE_KEYS if key in names}
    for key in POLICY_KEYS:
        if names.get(key, "random") != "random":
            paths[key] = find_checkpoint(names[key])
    with suppress(KeyError, InputError):  # a resumed run does not need `init_from`, so that file may be gone
        if zipfile.is_zipfile(initial_path := find_checkpoint(names["init_from"])):
            paths["init_from"] = initial_path
    targets = {key: import_object(names[key], key) for key in IMPORT_PATH_KEYS if key in names}
    if spec := gymnasium.registry.get(names.get("env.id", "").rpartition(":")[2]):
        entry_point = spec.entry_point
        targets["env.id"] = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    return {key: _compute_zip_checksum(path) for key, path in paths.items()} | {
        key: compute_code_checksum(target)
        for key, target in targets.items()
        if not is_library_module(getattr(target, "__module__", None))
    }


def validate_input_files(checksums: Mapping[str, str], expected_checksums: Mapping[str, str], run_path: Path) -> None:
    """Raise InputError if a file has changed since the run in `run_path` saved `expected_checksums`."""
    for key in (*ARRAY_FILE_KEYS, *POLICY_KEYS):
        if key in checksums and checksums[key] != expected_checksums.get(key, checksums[key]):
            raise InputError(
                f"cannot resume {run_path}: the checksum of {key} is {checksums[key]}, "
                f"expected {expected_checksums[key]}; pass the original inputs"
            )


def _compute_zip_checksum(path: Path) -> str:
    """Return a checksum of the whole contents of an .npz or .pt file, from the CRCs in its ZIP directory."""
    with zipfile.ZipFile(path) as archive:
        return compute_fingerprint({member.filename: (member.CRC, member.file_size) for member in archive.infolist()})
