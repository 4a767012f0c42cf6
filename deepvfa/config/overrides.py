"""The changes that are allowed to a saved config, when resuming or evaluating its run."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

from deepvfa.config.input_checksums import ARRAY_FILE_KEYS, POLICY_KEYS
from deepvfa.config.schema import RunConfig, validate_config
from deepvfa.core.errors import InputError, build_untrusted_code_error, format_suggestion
from deepvfa.core.tree import flatten_tree
from deepvfa.core.user_code import NO_USER_OBJECTS, UserObjects

OVERRIDABLE_KEYS = ("steps", "device", "compile", "threads", "progress", "log_every", "eval", "resume")
PATH_KEYS = (*ARRAY_FILE_KEYS, *POLICY_KEYS, "init_from")  # overridable if set, since files can move


def apply_overrides(config_dict: dict[str, Any], overrides: dict[str, Any], allowed_keys: Sequence[str]) -> None:
    """Set the dotted keys of `overrides` in `config_dict`. A section name in `allowed_keys` allows all of its keys."""
    known_keys = flatten_tree(config_dict, ".")
    for key, value in overrides.items():
        if key not in known_keys:
            raise InputError(f"'{key}' is not a setting{format_suggestion(key, known_keys)}")
        if not {key, key.partition(".")[0]} & set(allowed_keys):
            raise InputError(f"{key} cannot change here; {', '.join(allowed_keys)} can")
        *section_names, name = key.split(".")
        reduce(getitem, section_names, config_dict)[name] = value


def build_resume_config(
    saved_config: RunConfig, overrides: dict[str, Any], trust: bool, user_objects: UserObjects = NO_USER_OBJECTS
) -> RunConfig:
    """Return `saved_config` with `overrides`, which must leave it the same run. Imports need `trust`."""
    if not trust and (import_target := saved_config.bind_user_objects(user_objects).find_import_target()):
        raise build_untrusted_code_error(import_target)
    config_dict = saved_config.model_dump()
    apply_overrides(config_dict, overrides, [*OVERRIDABLE_KEYS, *filter(flatten_tree(config_dict, ".").get, PATH_KEYS)])
    config = validate_config(config_dict)
    if config.steps == saved_config.steps:
        return config
    if config.is_full_batch:
        raise InputError(f"algo={config.algo.name} iterates over a fixed dataset, so steps cannot change")
    if config.steps < saved_config.steps:
        raise InputError(
            f"steps={config.steps:,} would shorten a run of {saved_config.steps:,}, which can only be extended"
        )
    if config_dict["algo"]["lr_steps"] == saved_config.steps:  # or the schedule would stay at its final rate, often 0
        config_dict["algo"]["lr_steps"] = config.steps
    return validate_config(config_dict)
