"""Placeholders of user objects are equal for equal objects, and differ otherwise."""

import os
import subprocess
import sys
import threading
from argparse import Namespace
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from deepvfa.config.fingerprint import compute_fingerprint
from deepvfa.config.user_objects import build_placeholder_overrides, ignore_run_time_state


def scale_input(value, scale):
    return value * scale


class ScaledLinear(nn.Linear):
    def __init__(self, scale):
        super().__init__(2, 2)
        self.scale = scale


class CountingRule:
    def __init__(self, scale):
        self.scale, self.call_count, self.lock, self.rng = scale, 0, threading.Lock(), np.random.default_rng()

    def __call__(self):
        self.call_count += 1
        self.was_called = True


def make_array(value):
    array = np.zeros((3000, 50))
    array[1501, 25] = value
    return array


def make_counting_closure(scale):
    call_count, history, state = 0, [], {"calls": 0, "scale": scale}

    def count_call():
        nonlocal call_count
        call_count += 1
        history.append(call_count)
        state["calls"] += 1
        return state["scale"]

    return count_call


def make_modified_env(gravity):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = gravity
    return env


def define_function(source, **namespace):
    exec(source, namespace)
    return namespace["function"]


OBJECT_FACTORIES = {
    "closure": ("rule", lambda value: lambda: value),
    "nested closure": ("rule", lambda value: lambda: lambda: value),
    "partial": ("rule", lambda value: partial(scale_input, scale=value)),
    "default argument": ("rule", lambda value: lambda scale=value: scale),
    "global": ("rule", lambda value: define_function("def function(): return SCALE", SCALE=value)),
    "operator": ("rule", lambda value: define_function(f"def function(x): return x {'+-'[value - 1]} 1")),
    "decorated": ("rule", lambda value: torch.no_grad()(lambda: value)),
    "callable instance": ("rule", CountingRule),
    "bound method": ("rule", lambda value: CountingRule(value).__call__),
    "captured tensor": ("rule", lambda value: partial(scale_input, scale=torch.tensor(make_array(value)))),
    "module attribute": ("network", ScaledLinear),
    "module constant": ("network", lambda value: ScaledLinear(torch.tensor(make_array(value)))),
    "spectral norm": ("network", lambda value: nn.utils.parametrizations.spectral_norm(ScaledLinear(value))),
    "env argument": ("env", lambda value: lambda: gymnasium.make("FrozenLake-v1", is_slippery=value == 1)),
    "env attribute": ("env", lambda value: partial(make_modified_env, value)),
    "array": ("data", lambda value: {"reward": make_array(value)}),
    "strided array": ("data", lambda value: {"reward": make_array(value).T[1::2]}),
    "list": ("data", lambda value: {"reward": make_array(value)[:, 25].tolist()}),
    "mask": ("data", lambda value: {"reward": np.ma.masked_equal([1, 2, 3], value)}),
}


@pytest.mark.parametrize(("keyword", "make_object"), OBJECT_FACTORIES.values(), ids=OBJECT_FACTORIES)
def test_placeholder_is_equal_only_for_equal_arguments(keyword, make_object):
    first, rebuilt, other = (build_placeholder_overrides(keyword, make_object(value)) for value in (1, 1, 2))
    assert first == rebuilt != other


@pytest.mark.parametrize("make_rule", [make_counting_closure, CountingRule])
def test_placeholder_ignores_state_that_a_run_changed(make_rule):
    rule = make_rule(1)
    with ignore_run_time_state({"rule": rule}):
        rule()
    rule()
    assert build_placeholder_overrides("rule", rule) == build_placeholder_overrides("rule", make_rule(1))
    assert build_placeholder_overrides("rule", rule) != build_placeholder_overrides("rule", make_rule(2))


def test_fingerprint_covers_attribute_changed_between_runs():
    rule = CountingRule(1)
    with ignore_run_time_state({"rule": rule}):
        rule()
    rule.scale = 2
    assert compute_fingerprint(rule) == compute_fingerprint(CountingRule(2))


def test_fingerprint_accepts_tensors_without_data():
    tensors = [torch.empty(2, device="meta"), nn.LazyLinear(2)]
    expected = compute_fingerprint(tensors)
    with ignore_run_time_state({"rule": tensors}):
        torch.vmap(lambda row: tensors.append(row) or row)(torch.ones(2, 2))
    assert compute_fingerprint(tensors) == expected


def test_fingerprint_ignores_unread_entries():
    def make_function(name, seed):
        arguments, config = Namespace(name=name, seed=seed), {"name": name, "seed": seed}
        return lambda: (arguments.name, config["name"], config.get("name"))

    first, other_seed, other_name = (compute_fingerprint(make_function(*pair)) for pair in ["a0", "a1", "b0"])
    assert first == other_seed != other_name


def test_fingerprint_accepts_cycles_and_deep_nesting():
    nested = [first := []]
    for _ in range(5000):
        nested = [nested]
    first.append(nested)
    assert compute_fingerprint([1, nested]) != compute_fingerprint([2, nested])


PLACEHOLDER_EXPRESSION = """[
    build_placeholder_overrides(keyword, make_object(1)) for keyword, make_object in OBJECT_FACTORIES.values()
] + [compute_fingerprint({"a", "b", "c", object()})]"""


@pytest.mark.slow
def test_placeholders_are_equal_in_another_process():
    source = f"from {__name__} import *; print({PLACEHOLDER_EXPRESSION})"
    output = subprocess.check_output(
        [sys.executable, "-c", source], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True
    )
    assert output.strip() == str(eval(PLACEHOLDER_EXPRESSION))
