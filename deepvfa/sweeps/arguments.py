"""Prepares the overrides of a sweep for Hydra. It does not import PyTorch."""

from contextlib import suppress

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException


def to_sweep_override(argument: str) -> str:
    """Return an override such as `algo.lam=0.5` as a sweep over one value, and any other `argument` unchanged.

    Hydra first composes a sweep without its swept overrides. It would look for algo.lam in the default algorithm,
    although every swept algorithm may have it. null stays as it is, because Hydra cannot sweep over it.
    """
    with suppress(HydraException):  # not an override, or an invalid one that Hydra will report
        parser = OverridesParser.create()
        override = parser.parse_override(argument)
        key, _, value = argument.partition("=")
        applies_to_jobs = "." in key and not (override.is_hydra_override() or override.is_delete())
        if applies_to_jobs and not override.is_sweep_override() and value and override.value() is not None:
            sweep_override = f"{key}=choice({value})"
            (job_value,) = parser.parse_override(sweep_override).sweep_string_iterator()
            if parser.parse_override(f"{key}={job_value}").value() == override.value():  # `choice` removes quotes
                return sweep_override
    return argument
