"""The placeholders that a config stores for objects passed to the Python API."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from torch import nn

from deepvfa.config.compose import quote_value
from deepvfa.config.fingerprint import compute_code_checksum, compute_fingerprint, ignore_state_changes
from deepvfa.core.errors import InputError
from deepvfa.core.tree import flatten_tree
from deepvfa.core.user_code import USER_OBJECT_PREFIX, UserObjects
from deepvfa.envs.host.layers import construct_env
from deepvfa.policies.trained import Policy

CODE_KEYWORDS = ("env", "network", "rule")  # of the objects that a run calls
LEGACY_CHECKSUM_ROW_COUNT = 64
SAME_CODE_HINT = "with the same code and arguments, under the minor version of Python in versions.json"


class UserObjectSpec(NamedTuple):
    expected_type: Any  # a value of another type is an ordinary override
    placeholder_key: str  # the config key that stores the placeholder
    group_overrides: tuple[str, ...] = ()  # select the config file that has that key


USER_OBJECT_SPECS = {
    "data": UserObjectSpec(Mapping, "data"),
    "policy": UserObjectSpec(Policy, "policy"),
    "behaviour": UserObjectSpec(Policy, "behaviour"),
    "init_from": UserObjectSpec(Policy, "init_from"),
    "env": UserObjectSpec(Callable, "env.id", ("env=gymnasium",)),
    "network": UserObjectSpec(Callable, "network._target_", ("network=custom",)),
    "rule": UserObjectSpec(Callable, "++algo._target_", ("algo=custom",)),
}


def pop_user_objects(kwargs: dict[str, Any]) -> UserObjects:
    """Remove the user objects from `kwargs`, the keyword arguments of `train` or `resume`, and return them."""
    if isinstance(kwargs.get("env"), gymnasium.Env):
        raise InputError("env is an environment instance, but a run needs many copies; pass a function that makes one")
    keywords = [
        keyword for keyword, spec in USER_OBJECT_SPECS.items() if isinstance(kwargs.get(keyword), spec.expected_type)
    ]
    return {keyword: kwargs.pop(keyword) for keyword in keywords}


def build_placeholder_overrides(keyword: str, user_object: Any) -> list[str]:
    """Return the overrides that put a placeholder for `user_object`, passed as `keyword`, into the config."""
    spec, placeholder = USER_OBJECT_SPECS[keyword], _build_placeholder(keyword, user_object)
    return [*spec.group_overrides, f"{spec.placeholder_key}={quote_value(placeholder)}"]


@contextmanager
def ignore_run_time_state(user_objects: UserObjects) -> Iterator[None]:
    """Keep the placeholders of `user_objects` as they are, whatever the block changes in them by calling them."""
    with ExitStack() as stack:
        for keyword in user_objects.keys() & CODE_KEYWORDS:
            stack.enter_context(ignore_state_changes(user_objects[keyword], keyword == "network"))
        yield


def validate_user_objects(config_dict: dict[str, Any], user_objects: UserObjects) -> None:
    """Raise InputError unless `user_objects` equal those that the run with the saved `config_dict` was given."""
    saved_values = flatten_tree(config_dict, ".")
    for keyword, user_object in user_objects.items():
        saved_value = saved_values.get(USER_OBJECT_SPECS[keyword].placeholder_key.lstrip("+")) or ""
        if not saved_value.startswith(USER_OBJECT_PREFIX):
            if keyword in CODE_KEYWORDS or not saved_value:
                raise InputError(f"this run was not given its {keyword} from Python; resume it without {keyword}=...")
            continue  # the object replaces a file, and the trainer compares their contents
        placeholder = _build_placeholder(keyword, user_object)
        if saved_value != placeholder and saved_value not in _list_legacy_placeholders(keyword, user_object):
            raise InputError(
                f"cannot resume with {keyword}={placeholder}: the checksum of the run's {saved_value} differs; "
                f"pass the original inputs, {SAME_CODE_HINT}"
            )


def _build_placeholder(keyword: str, user_object: Any) -> str:
    """Return the name of `user_object` and its fingerprint, by which reports and `resume` compare objects."""
    name, contents = _get_name(user_object.func if isinstance(user_object, partial) else user_object), user_object
    if keyword == "env":
        with ignore_state_changes(user_object), closing(construct_env(user_object)) as env:
            name, spec = _get_env_name(env), env.spec and gymnasium.registry.get(env.spec.id)
        # The factory's code has only the ID of a registered environment, and not what is registered under it.
        env_class: Any = type(env.unwrapped)
        env_checksum = spec and (compute_code_checksum(env_class), spec.kwargs, spec.max_episode_steps)
        contents = [user_object, env_checksum]
    elif isinstance(user_object, Policy):
        contents = list(user_object.network.state_dict().values())
    elif isinstance(user_object, Mapping):
        contents = dict(user_object)
    return f"{USER_OBJECT_PREFIX} {name} {compute_fingerprint(contents, keyword == 'network')}"


def _get_name(user_object: Any) -> str:
    return getattr(user_object, "__name__", type(user_object).__name__)


def _get_env_name(env: gymnasium.Env) -> str:
    """Return the name of an environment, since its factory is often a lambda."""
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def _list_legacy_placeholders(keyword: str, user_object: Any) -> list[str]:
    """Return the placeholders that releases up to 0.4.0 stored for `user_object`: without and with a CRC."""
    name = _get_name(user_object)
    identity: object = None
    match user_object:
        case _ if keyword == "env":
            with closing(construct_env(user_object)) as env:
                name, identity = _get_env_name(env), (str(env), env.spec and env.spec.max_episode_steps)
        case Policy():
            identity = [parameter.sum().item() for parameter in user_object.network.parameters()]
        case nn.Module():
            identity = repr(user_object)
        case Mapping():
            identity = {key: _subsample_rows(array) for key, array in user_object.items()}
    return [f"{USER_OBJECT_PREFIX} {name}{suffix}" for suffix in ("", f" {zlib.crc32(repr(identity).encode()):08x}")]


def _subsample_rows(array: Any) -> object:
    shape = getattr(array, "shape", ())
    return (shape, list(array[:: max(1, shape[0] // LEGACY_CHECKSUM_ROW_COUNT)])) if shape else array
