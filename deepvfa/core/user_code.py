"""Code from outside the package: import paths in a config, and user objects passed to the Python API."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

from hydra.utils import get_object
from pydantic import model_validator

from deepvfa.core.config_base import BaseConfig
from deepvfa.core.errors import InputError, get_first_line

UserObjects = Mapping[str, Any]  # by the keyword of `deepvfa.train` that they were passed as

NO_USER_OBJECTS: UserObjects = MappingProxyType({})
USER_OBJECT_PREFIX = "(from Python)"  # starts the placeholder that a config stores for a user object


def find_user_object(user_objects: UserObjects, keyword: str, config_value: str) -> Any:
    """Return the object passed as `keyword`, which takes precedence over `config_value`, or None if there is none.

    Raises InputError if there is none and `config_value` is a placeholder.
    """
    user_object = user_objects.get(keyword)
    if user_object is None and config_value.startswith(USER_OBJECT_PREFIX):
        raise InputError(f"this run was given its {keyword} from Python; pass it again, as {keyword}=...")
    return user_object


def import_object(import_path: str, key: str) -> Any:
    """Return the object at the dotted `import_path`. `key` is the config key that an error message names."""
    try:
        return get_object(import_path)
    except (ImportError, ValueError) as error:
        reason = get_first_line(error.__cause__ or error)
        raise InputError(f"{key}={import_path} cannot be imported: {reason}") from error


class UserObjectConfig(BaseConfig):
    """A config section whose code can be replaced by a user object. The object is never serialized."""

    user_object_keyword: ClassVar[str] = ""
    _user_object: Any = None

    def _find_user_object(self, config_value: str) -> Any:
        """Return `find_user_object` for the object that `bind_user_object` attached to this section."""
        return find_user_object({self.user_object_keyword: self._user_object}, self.user_object_keyword, config_value)

    def _is_import_path(self, config_value: str) -> bool:
        """Return whether `config_value` would be imported, because no user object replaces it."""
        return self._user_object is None and not config_value.startswith(USER_OBJECT_PREFIX)


def bind_user_object[Section: BaseConfig](section: Section, user_objects: UserObjects) -> Section:
    """Return a copy of `section` that uses its entry of `user_objects`, or `section` itself if it has no entry."""
    if not (isinstance(section, UserObjectConfig) and section.user_object_keyword in user_objects):
        return section
    bound_section = section.model_copy()
    bound_section._user_object = user_objects[section.user_object_keyword]
    return bound_section


class ImportTargetConfig(UserObjectConfig):
    """A config section with a `_target_` import path. pydantic stores a key with a leading underscore as an extra."""

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if not isinstance((self.model_extra or {}).get("_target_"), str):
            raise ValueError("_target_ needs a value, such as my_package.MyClass")
        return self

    @property
    def target_name(self) -> str:
        return (self.model_extra or {})["_target_"]

    def resolve_target(self) -> Any:
        """Return the user object of this section, or else the object that `_target_` names."""
        user_object = self._find_user_object(self.target_name)
        return import_object(self.target_name, "_target_") if user_object is None else user_object

    def get_kwargs(self) -> dict[str, Any]:
        """Return the extra keys other than `_target_`, which are the target's keyword arguments."""
        return {key: value for key, value in (self.model_extra or {}).items() if key != "_target_"}

    def find_import_target(self) -> str | None:
        """Return the path that `resolve_target` would import, or None if it imports nothing."""
        return self.target_name if self._is_import_path(self.target_name) else None
