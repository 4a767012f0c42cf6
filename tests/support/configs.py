"""Builds configs and overrides."""

from deepvfa.config.compose import compose_config
from deepvfa.config.schema import validate_config


def make_config(*overrides):
    """Return the validated `RunConfig` for `overrides`, by default on the CPU with one environment."""
    return validate_config(compose_config(["device=cpu", "num_envs=1", *overrides])[0])


def make_toy_env_overrides(name, **kwargs):
    """Return the overrides that select `<name>-v0` of `toy_envs.py`, with `kwargs` for its constructor."""
    return [
        "env=gymnasium",
        f"env.id=tests.support.toy_envs:{name}-v0",
        *(f"+env.kwargs.{key}={value}" for key, value in kwargs.items()),
    ]
