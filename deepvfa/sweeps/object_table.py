"""Assigns the Python objects that were passed to `run_sweep` or `resume` to the jobs of a sweep."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from deepvfa.config.compose import parse_overrides
from deepvfa.config.schema import RunConfig
from deepvfa.config.user_objects import SAME_CODE_HINT, build_placeholder_overrides, pop_user_objects
from deepvfa.core.errors import InputError
from deepvfa.core.tree import flatten_tree
from deepvfa.core.user_code import USER_OBJECT_PREFIX, UserObjects

TOKEN_PREFIX = "python_object_"


class _Entry(NamedTuple):
    keyword: str
    user_object: Any
    overrides: list[str]  # they store `placeholder` under `config_key`
    config_key: str
    placeholder: str


class UserObjectTable:
    """Hydra sweeps over a token for each object, as in `env=python_object_0,python_object_1`."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}  # keyed by the override that selects the token

    def add_object(self, keyword: str, value: Any) -> str | None:
        """If `value` is a user object of `keyword`, store it and return its token."""
        if not pop_user_objects({keyword: value}):
            return None
        overrides = build_placeholder_overrides(keyword, value)
        config_key, placeholder = next(item for item in parse_overrides(overrides).items() if _is_placeholder(item[1]))
        if any((entry.keyword, entry.placeholder) == (keyword, placeholder) for entry in self._entries.values()):
            raise InputError(
                f"two values of {keyword} are both saved as '{placeholder}', so their runs could not be told apart; "
                "remove one, or define them as functions with different names"
            )
        token = f"{TOKEN_PREFIX}{len(self._entries)}"
        self._entries[f"{keyword}={token}"] = _Entry(keyword, value, overrides, config_key, placeholder)
        return token

    def pop_objects(self, settings: dict[str, Any]) -> None:
        """Store and remove each value of `settings` that is a user object, or a list that contains any."""
        for keyword, value in list(settings.items()):
            tokens = [self.add_object(keyword, item) for item in (value if isinstance(value, list) else [value])]
            if any(tokens):
                del settings[keyword]

    def format_label(self, override: str) -> str:
        """Return `override` for display: without quotes, and with an object's name in place of its token."""
        if entry := self._entries.get(override):
            return f"{entry.keyword}={entry.placeholder.removeprefix(USER_OBJECT_PREFIX).strip()}"
        return override.replace("'", "")

    def expand_overrides(self, overrides: Sequence[str]) -> tuple[list[str], UserObjects]:
        """Return a job's `overrides` with those of a placeholder for each token, and the job's objects."""
        entries = [self._entries[override] for override in overrides if override in self._entries]
        expanded = [override for entry in entries for override in entry.overrides]
        expanded += [override for override in overrides if override not in self._entries]
        return expanded, {entry.keyword: entry.user_object for entry in entries}

    def find_objects(self, config: RunConfig) -> UserObjects:
        """Return the objects whose placeholders are in the saved `config`. A different object raises InputError."""
        values = flatten_tree(config.model_dump(), ".") if self._entries else {}
        entries = [entry for entry in self._entries.values() if _is_placeholder(values.get(entry.config_key))]
        user_objects = {
            entry.keyword: entry.user_object for entry in entries if entry.placeholder == values[entry.config_key]
        }
        for entry in entries:
            if entry.keyword not in user_objects:
                raise InputError(
                    f"{entry.keyword} is '{entry.placeholder}', expected '{values[entry.config_key]}'; "
                    f"pass the objects that the sweep started with, {SAME_CODE_HINT}"
                )
        return user_objects

    @property
    def keywords(self) -> set[str]:
        return {entry.keyword for entry in self._entries.values()}


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(USER_OBJECT_PREFIX)
