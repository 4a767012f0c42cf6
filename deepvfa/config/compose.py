"""Composes the files in conf/ and a user's overrides into a plain dict, with Hydra. It does not import PyTorch."""

import pickle
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import OverrideType, Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from deepvfa.config.errors import convert_hydra_errors
from deepvfa.config.user_files import find_config_file, get_user_file_keys, patch_file_source
from deepvfa.core.errors import InputError
from deepvfa.core.locking import lock_process_state
from deepvfa.core.resources import CONF
from deepvfa.core.tree import flatten_tree


def _list_choices(group: str) -> str:
    return ", ".join(sorted(path.stem for path in (CONF / group).glob("*.yaml")))


# Hydra's default directory names are unique only to the second.
OmegaConf.register_resolver("deepvfa.unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)
OmegaConf.register_resolver("deepvfa.choices", _list_choices, replace=True)


class Composition(NamedTuple):
    config_dict: dict[str, Any]
    default_path: Path  # of the run directory
    user_keys: set[str]  # the result of `list_user_keys`


def compose_config(overrides: Sequence[str]) -> Composition:
    """Return the config that the command-line `overrides` give."""
    overrides = normalize_overrides(overrides)
    with lock_process_state(), convert_hydra_errors():
        composed, file_keys = _compose_from_cache(overrides) or _compose_with_hydra(overrides)
        user_keys = file_keys | list_user_keys(override for override in overrides if not override.startswith("hydra"))
        return Composition(resolve_config(composed), Path(composed.hydra.run.dir), user_keys)


def _compose_with_hydra(overrides: Sequence[str]) -> tuple[DictConfig, set[str]]:
    """Return the unresolved config, and the keys that the user's own files set."""
    with _initialize_hydra():
        composed = hydra.compose("config", list(overrides), return_hydra_config=True)
        validate_no_shadowed_files(composed.hydra)
        return composed, get_user_file_keys()


def _compose_from_cache(overrides: Sequence[str]) -> tuple[DictConfig, set[str]] | None:
    """Return `_compose_with_hydra(overrides)` if they only select packaged files and set values, and else None.

    Merging the files takes most of the time, so that is done once for each selection.
    """
    choices, value_overrides = {}, []
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, is_plain = override.key_or_group, override.type == OverrideType.CHANGE
        if override.is_sweep_override() or override.package is not None or key.startswith("hydra") or "/" in key:
            return None
        if "." in key or (is_plain and not (CONF / key).is_dir()):
            value_overrides.append(override)
        elif is_plain and (CONF / key / f"{override.value()}.yaml").is_file():
            choices[key] = override.input_line
        else:
            return None
    modification_times = tuple(path.stat().st_mtime_ns for path in CONF.rglob("*.yaml"))
    composed, file_keys = pickle.loads(_serialize_composition(frozenset(choices.values()), modification_times))
    ConfigLoaderImpl._apply_overrides_to_config(value_overrides, composed)
    return composed, file_keys


@lru_cache(maxsize=256)
def _serialize_composition(group_overrides: frozenset[Any], _modification_times: tuple[int, ...]) -> bytes:
    """Return `_compose_with_hydra(group_overrides)` pickled, because unpickling is faster than `copy.deepcopy`."""
    return pickle.dumps(_compose_with_hydra(sorted(group_overrides)))


def list_user_keys(overrides: Iterable[str]) -> set[str]:
    """Return the dotted keys and groups that `overrides` set, or that the user's own config files set."""
    keys = set(get_user_file_keys())
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        if value.startswith("{"):
            keys.update(flatten_tree(parse_overrides([override]), "."))
        elif value != "null":
            keys.add(key)
    return keys


def is_sweep_experiment(experiment_override: str, config_directory: str | None) -> bool:
    """Return whether the file that `experiment_override` selects sets `hydra.mode: MULTIRUN`.

    `config_directory` is the value of `--config-dir`. An invalid override gives False: Hydra reports it later.
    """
    overrides = [experiment_override]
    if config_directory:
        overrides.append(f"hydra.searchpath=[{quote_value(f'file://{Path(config_directory).resolve()}')}]")
    with suppress(InputError), _initialize_hydra():
        return hydra.compose("config", overrides, return_hydra_config=True).hydra.mode == RunMode.MULTIRUN
    return False


@contextmanager
def _initialize_hydra() -> Iterator[None]:
    with (
        lock_process_state(),
        convert_hydra_errors(),
        patch_file_source(),
        _isolate_global_hydra(),
        hydra.initialize_config_dir(str(CONF)),
    ):
        yield


def normalize_overrides(overrides: Sequence[str]) -> list[str]:
    """Return `overrides` with non-ASCII values quoted, and with `env=none` if they name data but no environment."""
    overrides = [_quote_non_ascii(override) for override in overrides]
    values_by_key = dict(override.partition("=")[::2] for override in overrides)
    selects_env = any(key.lstrip("+").partition(".")[0] in ("env", "experiment") for key in values_by_key)
    if values_by_key.get("data", "null") != "null" and not selects_env:
        data_index = next(index for index, override in enumerate(overrides) if override.startswith("data="))
        overrides.insert(data_index, "env=none")
    return overrides


def _quote_non_ascii(override: str) -> str:
    """Hydra's override grammar accepts non-ASCII characters only inside quotes."""
    key, _, value = override.partition("=")
    if value.isascii() or override.startswith("-") or set(value) & set("'\",[]{}"):
        return override
    return f"{key}={quote_value(value)}"


def quote_value(text: str) -> str:
    """Return `text` as a quoted string of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the value of each `key=value` in `overrides`, by dotted key, as Hydra parses it."""
    with convert_hydra_errors():
        parsed_overrides = OverridesParser.create().parse_overrides(list(map(_quote_non_ascii, overrides)))
    return {override.key_or_group: override.value() for override in parsed_overrides}


def validate_no_shadowed_files(hydra_config: DictConfig) -> None:
    """Raise InputError if a user's config file has the name of a packaged one, which Hydra would silently prefer."""
    selected_names = [f"{group.partition('@')[0]}/{choice}" for group, choice in hydra_config.runtime.choices.items()]
    for source in hydra_config.runtime.config_sources:
        if source.schema == "file" and Path(source.path).resolve() != CONF:
            for name in (str(hydra_config.job.config_name).removesuffix(".yaml"), *selected_names):
                if (CONF / f"{name}.yaml").exists() and (user_path := find_config_file(source.path, name)):
                    raise InputError(
                        f"{user_path} would be ignored, because deepvfa has its own {name}.yaml; rename it"
                    )


def resolve_config(composed: DictConfig) -> dict[str, Any]:
    """Return `composed` as a plain dict, with interpolations resolved and without the `hydra` section."""
    with convert_hydra_errors():
        return {str(key): _to_container(composed[key]) for key in composed if key != "hydra"}


def _to_container(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True) if OmegaConf.is_config(node) else node


@contextmanager
def _isolate_global_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra application too."""
    caller_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = caller_hydra
