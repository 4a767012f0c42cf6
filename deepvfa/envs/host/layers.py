"""Constructs an environment, and inspects its layers: its wrappers, and the environments inside them."""

import weakref
from collections.abc import Callable

import gymnasium
from gymnasium import wrappers

from deepvfa.core.errors import InputError
from deepvfa.envs.host.rng_isolation import PreservedGlobalRngs, seed_global_rngs

EnvFn = Callable[[], gymnasium.Env]

CONSTRUCTION_SEED = 0  # constant, so that a task that a constructor samples is the same in training and evaluation
CALLBACK_WRAPPERS = (wrappers.TransformObservation, wrappers.TransformReward, wrappers.TransformAction)

_used_layers: weakref.WeakValueDictionary[int, gymnasium.Env] = weakref.WeakValueDictionary()  # by id


def validate_env(env: object) -> gymnasium.Env:
    """Return `env`, or raise `InputError` if it is not a `gymnasium.Env`."""
    if not isinstance(env, gymnasium.Env):
        is_legacy = any(base.__module__ == "gym.core" for base in type(env).__mro__)
        hint = "; convert an environment of the old gym package with shimmy" if is_legacy else ""
        raise InputError(f"the environment should be a gymnasium.Env, not {type(env).__name__}{hint}")
    return env


def construct_env(env_fn: EnvFn) -> gymnasium.Env:
    """Return `env_fn()`, called with the global RNGs seeded by `CONSTRUCTION_SEED`."""
    with PreservedGlobalRngs():
        seed_global_rngs(CONSTRUCTION_SEED)
        return validate_env(env_fn())


def list_layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """Return `env` and every environment that it holds as an attribute, at any depth, outermost first."""
    layers = [env]
    for layer in layers:
        for value in vars(layer).values():
            if isinstance(value, gymnasium.Env) and not any(value is known_layer for known_layer in layers):
                layers.append(value)
    return layers


def is_user_code(layer: gymnasium.Env) -> bool:
    """Return whether `layer` runs code from outside Gymnasium and deepvfa, which use no global RNG."""
    package = type(layer).__module__.partition(".")[0]
    return package not in ("gymnasium", "deepvfa") or type(layer) in CALLBACK_WRAPPERS


def validate_layers(env: gymnasium.Env) -> None:
    """Raise `InputError` if a layer of `env` was passed here before, or normalizes by running statistics."""
    for layer in reversed(list_layers(env)):
        name = type(layer).__name__
        if id(layer) in _used_layers:
            raise InputError(
                f"two copies of the environment share one {name} instance, so each would step the other; "
                "construct a new instance inside the function that makes the environment"
            )
        _used_layers[id(layer)] = layer
        if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward) and layer.update_running_mean:
            is_reward = isinstance(layer, wrappers.NormalizeReward)
            raise InputError(
                f"the wrapper {name} keeps running statistics that evaluation and the saved policy would not have; "
                f"remove it, and set {'algo.normalize_rewards' if is_reward else 'network.normalize'}=true"
            )
