"""Converts the errors of Hydra, OmegaConf and pydantic to one-line `InputError`s."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import errors

from deepvfa.core.atari_scores import load_atari_scores
from deepvfa.core.errors import (
    MISSING_HEADER,
    InputError,
    format_missing_extra_message,
    format_suggestion,
    format_unknown_key_message,
    get_first_line,
)

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

EXTRA_BY_PLUGIN = {"submitit": "slurm", "optuna": "optuna"}
ENV_BY_GYMNASIUM_ID = {
    "CartPole-v1": "cartpole",
    "Acrobot-v1": "acrobot",
    "MountainCar-v0": "mountain_car",
    "LunarLander-v3": "lunar_lander",
}


@contextmanager
def convert_hydra_errors() -> Iterator[None]:
    """Raise InputError for what Hydra, OmegaConf and the YAML parser raise on bad input."""
    try:
        yield
    except (HydraException, errors.OmegaConfBaseException) as error:
        raise InputError(_format_hydra_error(error)) from None
    except UnicodeDecodeError:
        raise InputError("a config file is not saved as UTF-8; save it again with that encoding") from None
    except yaml.YAMLError as error:
        raise InputError(f"a config file is not valid YAML: {' '.join(str(error).split())}") from None


def _format_hydra_error(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        if plugin_match := re.search("|".join(EXTRA_BY_PLUGIN), error.missing_cfg_file):
            return format_missing_extra_message(EXTRA_BY_PLUGIN[plugin_match[0]])
        group, _, choice = error.missing_cfg_file.partition("/")
        if group == "env" and (syntax := _find_env_syntax(choice)):
            return f"env={choice} is not a config name; use {syntax}"
        if error.options:
            group, _, choice = error.missing_cfg_file.rpartition("/")
            hint = format_suggestion(choice, error.options) or f"; choose from {', '.join(error.options)}"
            return f"{group}={choice} does not exist{hint}"
    if isinstance(cause, errors.ConfigAttributeError | errors.ConfigKeyError) and cause.parent_node is not None:
        return format_unknown_key_message(str(cause.full_key), [str(key) for key in cause.parent_node])
    if "@experiment." in str(error):  # where Hydra looks for the groups of a file without the header
        return MISSING_HEADER
    if isinstance(error, errors.MissingMandatoryValue):
        return f"{error.full_key} needs a value"
    if isinstance(error, OverrideParseException):
        return f"cannot parse '{error.override}': write key=value, and quote special characters: key=\"'value'\""
    return get_first_line(error) + (f": {get_first_line(cause)}" if cause else "")


def _find_env_syntax(name: str) -> str | None:
    """Return the overrides that select `name`, if it is an Atari game or has the form of a Gymnasium id."""
    if name in ENV_BY_GYMNASIUM_ID:
        return f"env={ENV_BY_GYMNASIUM_ID[name]}, or env=gymnasium env.id={name}"
    game = re.sub(r"^(ale_py:)?(ALE/)?|(NoFrameskip|Deterministic)?-v\d+$", "", name)
    games = {game.replace("_", ""): game for game in load_atari_scores()}
    if (key := game.replace("_", "").lower()) in games or "ALE/" in name or "NoFrameskip" in name:
        return f"env=atari env.game={games.get(key, key)}"
    if ":" in name:
        return f"env=gymnasium env.id={name}"
    if re.search(r"-v\d+$", name):
        return f"env=gymnasium env.id={name}, or env.id=MODULE:{name} if importing MODULE registers it"
    return None


def format_validation_error(details: "ErrorDetails", config_dict: dict[str, Any]) -> str:
    """Return the message for `details`, one error that pydantic found in `config_dict`."""
    # pydantic's location also names the member of a union that it tried, which is not part of the key.
    key_parts, parent, value = [], {}, config_dict
    for part in details["loc"]:
        if isinstance(value, dict) and part in value:
            key_parts.append(str(part))
            parent, value = value, value[str(part)]
    key = ".".join(key_parts)
    if key == "experiment":  # where Hydra puts the keys of a file without the header
        return MISSING_HEADER
    if details["type"] == "extra_forbidden":
        return format_unknown_key_message(key, [sibling for sibling in parent if sibling != key_parts[-1]])
    if details["type"] == "missing":
        return f"{'.'.join([*key_parts, str(details['loc'][-1])])} needs a value"
    message = details["msg"].removeprefix("Input ").removeprefix("Value error, ")
    if key == "env.id" and details["type"] == "literal_error":
        message += "; for any other id, add env=gymnasium"
    return message if isinstance(value, dict) and details["type"] == "value_error" else f"{key}={value} {message}"
