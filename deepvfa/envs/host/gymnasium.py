"""Any Gymnasium environment with discrete actions."""

import importlib
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, Literal, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from pydantic import ConfigDict, StrictBool, field_validator, model_validator

from deepvfa.core.actions import MaskSource
from deepvfa.core.errors import InputError, format_missing_extra_message, get_first_line
from deepvfa.core.global_rng import seed_global_rngs
from deepvfa.core.user_code import (
    USER_OBJECT_PREFIX,
    ImportTargetConfig,
    UserObjectConfig,
    import_object,
)
from deepvfa.envs.base import EnvConfig
from deepvfa.envs.host.action_mask import ActionMaskWrapper, find_mask_source
from deepvfa.envs.host.adapter import HostEnvAdapter
from deepvfa.envs.host.layers import EnvFn, construct_env, list_layers, validate_env
from deepvfa.envs.host.outputs import reset_env
from deepvfa.envs.host.probe import is_env_reproducible, probe_env
from deepvfa.envs.host.vector import SerialVectorEnv, SubprocessVectorEnv, build_render_error


class Uint32SeedWrapper(gymnasium.Wrapper):
    """Reduces seeds to 32 bits, the limit in environments that use NumPy's `RandomState`, such as MinAtar."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return reset_env(self.env, seed and seed % 2**32, options)


class WrapperConfig(ImportTargetConfig):
    """One entry of `env.wrappers`: `_target_` names the wrapper, and the other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    def wrap_env(self, env: gymnasium.Env) -> gymnasium.Env:
        try:
            return import_object(self.target_name, "env.wrappers._target_")(env, **self.get_kwargs())
        except TypeError as error:
            raise InputError(
                f"env.wrappers._target_={self.target_name} cannot be constructed: {get_first_line(error)}"
            ) from error


class GymnasiumConfig(EnvConfig, UserObjectConfig):
    user_object_keyword = "env"

    name: Literal["gymnasium"]
    id: str
    kwargs: dict[str, Any]
    wrappers: list[WrapperConfig]
    subprocesses: StrictBool
    action_mask: Literal["auto", False]
    log_info: list[str]

    @field_validator("id")
    @classmethod
    def _reject_atari_id(cls, env_id: str) -> str:
        if not env_id.startswith(USER_OBJECT_PREFIX) and re.search(r"(^|:)ALE/|^ale_py:|NoFrameskip-v\d", env_id):
            raise ValueError("is an Atari game, whose frames need preprocessing; use env=atari env.game=NAME")
        return env_id

    @model_validator(mode="after")
    def _validate_kwargs(self) -> Self:
        if self.kwargs and self.id.startswith(USER_OBJECT_PREFIX):
            raise ValueError(
                f"env.kwargs={self.kwargs} requires a registered env.id; pass these arguments inside the env factory"
            )
        return self

    def find_import_target(self) -> str | None:
        targets = [self.id] if ":" in self.id and self._is_import_path(self.id) else []
        return next(iter(targets + [wrapper.target_name for wrapper in self.wrappers]), None)

    def build_env(self, num_envs: int) -> HostEnvAdapter:
        training_env_fn = partial(self.build_host_env, logged_keys=list(dict.fromkeys(self.log_info)))
        return HostEnvAdapter(training_env_fn, probe_env(self._build_env_fn({})), num_envs)

    def build_host_env(
        self, num_envs: int, time_limit: bool = True, logged_keys: Sequence[str] = ()
    ) -> SerialVectorEnv | SubprocessVectorEnv:
        env_fn = self._build_env_fn({}, time_limit)
        return (SubprocessVectorEnv if self.subprocesses else SerialVectorEnv)(env_fn, num_envs, logged_keys)

    def build_render_env(self) -> SerialVectorEnv:
        env_fn = self._build_env_fn({"render_mode": "rgb_array"})
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # `render` reports that
                return SerialVectorEnv(env_fn, 1)
        except Exception as error:  # only `render_mode` differs from the environment that `build_env` has probed
            raise build_render_error(get_first_line(error)) from error

    def is_reproducible(self) -> bool:
        return is_env_reproducible(self._build_env_fn({}))

    def get_evaluation_metadata(self) -> dict[str, str]:
        overrides = [f"{key}={value}" for key, value in sorted(self.kwargs.items())]
        overrides += [
            f"{wrapper.target_name.rpartition('.')[2]}{wrapper.get_kwargs() or ''}" for wrapper in self.wrappers
        ]
        return {"environment": self.id, "protocol": ", ".join(["gymnasium", *overrides])}

    def _build_env_fn(self, extra_kwargs: dict[str, Any], time_limit: bool = True) -> EnvFn:
        """Return a function that creates one environment. `extra_kwargs` take precedence over `env.kwargs`."""
        return partial(self._make_env, self._find_factory(extra_kwargs), time_limit, self._mask_source)

    @cached_property
    def _mask_source(self) -> MaskSource | None:
        """The source of the action masks. Finding it takes a reset, so it uses a separate copy of the environment."""
        if not self.action_mask:
            return None
        with seed_global_rngs(0), closing(construct_env(partial(self._make_env, self._find_factory({})))) as env:
            return find_mask_source(env)

    def _find_factory(self, extra_kwargs: dict[str, Any]) -> Callable[[], Any]:
        registration = gymnasium.registry.get(self.id)
        return self._find_user_object(self.id) or partial(self._make_registered_env, registration, extra_kwargs)

    def _make_env(
        self, factory: Callable[[], Any], time_limit: bool = True, mask_source: MaskSource | None = None
    ) -> gymnasium.Env:
        env = validate_env(factory())
        for wrapper in self.wrappers:
            env = validate_env(wrapper.wrap_env(env))
        for layer in () if time_limit else list_layers(env):
            if isinstance(layer, gymnasium.wrappers.TimeLimit):
                layer._max_episode_steps = sys.maxsize
        env = Uint32SeedWrapper(env)
        return ActionMaskWrapper(env, mask_source) if mask_source else env

    def _make_registered_env(self, registration: Registration | None, extra_kwargs: dict[str, Any]) -> gymnasium.Env:
        if registration:  # a spawned worker lacks the ids that were registered at run time
            gymnasium.registry.setdefault(registration.id, registration)
        module_name, _, env_id = self.id.rpartition(":")
        try:
            if module_name and env_id not in gymnasium.registry:
                register = getattr(importlib.import_module(module_name), "register_envs", None)
                if env_id not in gymnasium.registry and register not in (None, gymnasium.register_envs):
                    register()  # MinAtar and others do not register on import
            # The vector environments validate every step, whereas Gymnasium's checker validates only the first.
            return gymnasium.make(self.id, **{"disable_env_checker": True} | self.kwargs | extra_kwargs)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            reason = format_missing_extra_message("box2d") if "Box2D" in str(error) else get_first_line(error)
            raise InputError(f"env.id={self.id} cannot be constructed: {reason}") from error
