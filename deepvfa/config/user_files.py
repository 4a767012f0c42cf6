"""Reads a user's own config files, in the forms that Hydra rejects or misreads. It does not import PyTorch."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from deepvfa.core.errors import InputError
from deepvfa.core.resources import CONF
from deepvfa.core.tree import flatten_tree

EXTENSIONS = (".yaml", ".yml")
GROUPS = ("algo", "env", "network", "optimizer")
LITERAL_KEY_SECTIONS = ("params", "kwargs", "env_set", "aliases")  # a dot in one of their keys is part of the key
# A file with all of these is a complete config, such as a saved one. The schema requires its keys, read or not.
COMPLETE_CONFIG_KEYS = {"algo.rule", "algo.bootstrap", "algo.gamma", "algo.expected"}

_user_file_keys: ContextVar[set[str]] = ContextVar("user_file_keys")
_load_hydra_config, _is_hydra_config = FileConfigSource.load_config, FileConfigSource.is_config


@contextmanager
def patch_file_source() -> Iterator[None]:
    """Within the block, Hydra reads the files outside conf/ with this module, which records the keys that they set."""
    with ExitStack() as stack:
        stack.callback(_user_file_keys.reset, _user_file_keys.set(set()))
        for name, method in {"load_config": _load_config, "is_config": _is_config}.items():
            stack.callback(setattr, FileConfigSource, name, getattr(FileConfigSource, name))
            setattr(FileConfigSource, name, method)
        yield


def get_user_file_keys() -> set[str]:
    """Return the dotted keys of the user's files that Hydra has loaded in the current `patch_file_source` block."""
    return _user_file_keys.get(set())


def find_config_file(directory: str | Path, name: str) -> Path | None:
    """Return the file of the config `name`, whose extension is optional, or None if `directory` has none."""
    base_path = Path(directory, name)
    candidates = sorted(path for path in base_path.parent.glob("*") if path.suffix.lower() in EXTENSIONS)
    paths = [path for path in candidates if base_path.name in (path.name, path.stem)]
    if len(paths) > 1:
        raise InputError(f"{paths[1]} would be ignored, because {paths[0].name} has the same name; rename it")
    return next(iter(paths), None)


def _find_user_file(source: FileConfigSource, config_path: str) -> Path | None:
    return None if Path(source.path) == CONF else find_config_file(source.path, config_path)


def _is_config(source: FileConfigSource, config_path: str) -> bool:
    if _find_user_file(source, config_path):
        return True
    return not config_path.endswith(".yml") and _is_hydra_config(source, config_path)


def _load_config(source: FileConfigSource, config_path: str) -> ConfigResult:
    if (path := _find_user_file(source, config_path)) is None:
        return _load_hydra_config(source, config_path)
    content = OmegaConf.to_container(OmegaConf.load(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} should contain 'key: value' lines, but contains a list")
    header = re.search(r"^[- \t]*#+\s*@package[ \t]+(\S+)", path.read_text("utf-8-sig"), re.MULTILINE)
    package = header[1] if header else ".".join(PurePosixPath(config_path).parent.parts)
    prefix = f"{package}.".removeprefix("_global_").lstrip(".")
    content = _expand_dotted_keys(content, path)
    if not prefix:
        content = _validate_sections(content, path)
    _record_keys(content, prefix)
    return ConfigResult(
        provider=source.provider,
        path=source.full_path(),
        config=OmegaConf.create(content),
        header={"package": header[1] if header else None},
    )


def _expand_dotted_keys(content: dict[Any, Any], path: Path) -> dict[Any, Any]:
    """Return `content` with each {"a.b": x} as {"a": {"b": x}}."""
    expanded: dict[Any, Any] = {}
    for key, value in content.items():
        name, dot, remainder = key.partition(".") if isinstance(key, str) else (key, "", "")
        _merge_value(expanded, name, {remainder: value} if dot else value, path)
    return {
        key: _expand_dotted_keys(value, path) if isinstance(value, dict) and key not in LITERAL_KEY_SECTIONS else value
        for key, value in expanded.items()
    }


def _merge_value(section: dict[Any, Any], key: Any, value: Any, path: Path) -> None:
    if key not in section:
        section[key] = value
    elif isinstance(section[key], dict) and isinstance(value, dict):
        for child_key, child_value in value.items():
            _merge_value(section[key], child_key, child_value, path)
    else:
        raise InputError(f"{path} sets '{key}' twice, to {section[key]} and to {value}; remove one")


def _validate_sections(content: dict[Any, Any], path: Path) -> dict[Any, Any]:
    """Return the top-level `content` without its empty sections, which would replace the whole section by null."""
    for group in GROUPS:
        if isinstance(choice := content.get(group), str) and "${" not in choice:
            raise InputError(
                f"{path} has '{group}: {choice}', but a file selects a group in its defaults list; "
                f"write 'defaults: [override /{group}: {choice}]'"
            )
    sections = (*GROUPS, "eval", "resume", "hydra")
    return {key: value for key, value in content.items() if value is not None or key not in sections}


def _record_keys(content: dict[Any, Any], prefix: str) -> None:
    keys = {f"{prefix}{key}" for key, value in flatten_tree(content, ".").items() if value is not None}
    selections = [str(key) for entry in content.get("defaults") or () if isinstance(entry, dict) for key in entry]
    keys |= {selection.split()[-1].lstrip("/") for selection in selections}
    if not keys >= COMPLETE_CONFIG_KEYS:
        get_user_file_keys().update(keys)
