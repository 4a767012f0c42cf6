"""Errors that the user can fix, and their shared messages."""

import difflib
from collections.abc import Iterable

MISSING_HEADER = "an experiment file should begin with the line '# @package _global_'"


class InputError(ValueError):
    """Invalid input that the user can fix. The message is one line that names the cause."""


class WriteError(OSError):
    """A file could not be written, most likely because the disk is full. Its existing content is unchanged."""


class HydraAbort(BaseException):
    """Propagates the user error in `args[0]` through Hydra, which catches and reports every Exception."""


def format_suggestion(word: str, candidates: Iterable[str], prefix: str = "") -> str:
    """Return a "did you mean" clause with `prefix` and the candidate closest to `word`, or "" if none is close."""
    matches = difflib.get_close_matches(word, list(candidates), n=1)
    return f"; did you mean '{prefix}{matches[0]}'?" if matches else ""


def format_unknown_key_message(key: str, siblings: Iterable[str]) -> str:
    """Return the message for the unknown dotted config `key`. `siblings` are the valid names in its group."""
    group, dot, name = key.rpartition(".")
    return f"'{key}' is not a setting{format_suggestion(name, siblings, prefix=group + dot)}"


def format_missing_extra_message(name: str) -> str:
    """Return the message that gives the command to install the optional dependency group `name`."""
    command = "scripts/install-box2d" if name == "box2d" else f'pip install ".[{name}]"'
    return f"this needs the {name} extra; in a clone of deepvfa, run: {command}"


def build_untrusted_code_error(name: str) -> InputError:
    """Return the error for a saved config whose import target `name` the user has not chosen to trust."""
    return InputError(f"this run names code outside deepvfa, {name}; to allow its import, add --trust (trust=True)")


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or the name of its type if the message is empty."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
