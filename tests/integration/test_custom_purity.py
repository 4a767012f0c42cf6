"""Custom rules and networks compute what they compute in eager PyTorch, and are traced only if they are pure."""

import dataclasses
import itertools
import math
import random
import time
import types
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import deepvfa
from deepvfa.rules import compute_semi_gradient_update
from deepvfa.training import resources
from deepvfa.training.components import build_components
from tests.support.configs import make_config
from tests.support.outputs import load_final_theta

CALL_COUNT = 0
RULE_CONFIG = make_config("algo=custom", "algo._target_=unused", "env=random_walk")
RUN_OVERRIDES = {"env": "random_walk", "steps": 60, "algo.expected": True, "progress": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def _trace_short_runs(monkeypatch):
    monkeypatch.setattr(resources, "MIN_CALLS_TO_TRACE", 300)  # 60 steps with their updates, but not 40


def build_scaled_rule(get_scale):
    def compute_update(backup, theta):
        directions = compute_semi_gradient_update(backup, theta)
        return directions._replace(theta=directions.theta * get_scale())

    return compute_update


def find_rule_impurity(get_scale):
    return build_components(RULE_CONFIG, {"rule": build_scaled_rule(get_scale)}).custom_code.impurity


def build_closure_counter():
    call_count = 0

    def get_scale():
        nonlocal call_count
        call_count += 1
        return 1 if call_count <= 40 else 0

    return get_scale


def increment_global():
    global CALL_COUNT
    CALL_COUNT += 1
    return 1


def import_and_read_clock():
    from time import perf_counter

    return min(1, perf_counter())


def add_to_array(array):
    array += 1
    return 1


@dataclasses.dataclass(slots=True)
class SlotCounter:
    count: int = 0

    def __call__(self):
        self.count += 1
        return 1


class ClassCounter:
    count = 0

    def get_scale(self):
        type(self).count += 1
        return 1


@pytest.mark.parametrize(
    ("get_scale", "reason"),
    [
        (build_closure_counter(), "changes 'call_count'"),
        (increment_global, "changes 'CALL_COUNT'"),
        (SlotCounter(), "changes 'get_scale.count'"),
        (ClassCounter().get_scale, "changes 'ClassCounter.count'"),
        (partial(next, itertools.count()), "refers to the iterator"),
        (partial(lambda history: history.append(0) or 1, []), "changes"),
        (partial(lambda tensor: tensor.add_(0), torch.ones(())), "changes"),
        (partial(lambda tensor: tensor.data.add_(1), torch.ones(())), "changes"),
        (partial(add_to_array, np.zeros(1)), "changes"),
        (lambda: min(1, time.time()), "calls time.time"),
        (import_and_read_clock, "calls time.perf_counter"),
        (lambda: random.random(), "calls random"),
        (lambda: np.random.rand(), "calls numpy.random"),
        (lambda: np.random.default_rng().random(), "calls numpy.random"),
        (np.random.default_rng(0).random, "calls numpy.random"),
        (lambda: torch.rand(()), "global random number generator"),
        (partial(torch.rand, (), generator=torch.Generator()), "changes"),
        (lambda: torch.rand((), generator=torch.Generator()), "Generator"),
        (lambda: torch.ones(()).item(), "with item"),
    ],
)
def test_impure_rule_is_detected(get_scale, reason):
    assert reason in find_rule_impurity(get_scale)


@pytest.mark.parametrize(
    "get_scale",
    [
        lambda: math.sqrt(sum([value for value in range(3)])) * np.exp(-1.0),  # noqa: C416
        partial(lambda options: options.scale * options.table[0], types.SimpleNamespace(scale=2, table=torch.ones(2))),
        torch.no_grad()(lambda: SlotCounter().count + torch.nn.functional.softplus(torch.ones(()))),
    ],
)
def test_pure_rule_is_traceable(get_scale):
    assert find_rule_impurity(get_scale) is None


def test_declared_pure_rule_is_traceable():
    rule = build_scaled_rule(SlotCounter())
    rule.is_pure = True
    assert build_components(RULE_CONFIG, {"rule": rule}).agent.is_traceable


def test_stateful_rule_is_called_once_per_update_and_prints_one_line(tmp_path, capfd):
    run = deepvfa.train(rule=build_scaled_rule(build_closure_counter()), run_dir=tmp_path / "run", **RUN_OVERRIDES)
    (line,) = capfd.readouterr().err.splitlines()
    assert "changes 'call_count', so it runs eagerly" in line and "init_state" in line
    assert "train/loss" in run.summary["metrics"]
    overrides = RUN_OVERRIDES | {"steps": 40, "algo.lr_steps": 60}  # the rule's scale is 0 after 40 calls
    expected_run = deepvfa.train(algo="td", run_dir=tmp_path / "td", **overrides)
    assert torch.equal(load_final_theta(run), load_final_theta(expected_run))


def test_variable_changed_by_callback_takes_effect(tmp_path):
    options = {"scale": 1}
    rule, overrides = build_scaled_rule(lambda: options["scale"]), RUN_OVERRIDES | {"log_every": 20}
    run = deepvfa.train(rule=rule, callback=lambda _: options.update(scale=0), run_dir=tmp_path / "run", **overrides)
    expected_run = deepvfa.train("algo.lr_steps=60", algo="td", run_dir=tmp_path / "td", **overrides | {"steps": 20})
    assert torch.equal(load_final_theta(run), load_final_theta(expected_run))


def test_global_generators_follow_seed_and_resume_and_are_restored(tmp_path):
    rule = build_scaled_rule(lambda: torch.rand(()) + random.random() + np.random.rand())
    overrides = RUN_OVERRIDES | {"rule": rule, "algo.lr_end_factor": 1, "steps": 10}

    def sample_globals(function):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return function(), (random.random(), np.random.rand(), torch.rand(()).item())

    run, samples = sample_globals(partial(deepvfa.train, run_dir=tmp_path / "run", **overrides))
    assert samples == sample_globals(int)[1]
    deepvfa.train(run_dir=tmp_path / "resumed", **overrides | {"steps": 5})
    resumed_run = deepvfa.resume(tmp_path / "resumed", rule=rule, steps=10)
    assert torch.equal(load_final_theta(run), load_final_theta(resumed_run))
    other_run = deepvfa.train(run_dir=tmp_path / "other", seed=1, **overrides)  # expected updates have no other noise
    assert not torch.equal(load_final_theta(run), load_final_theta(other_run))


class AnnealedNetwork(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)
        self.call_count = 0

    def forward(self, x):
        self.call_count += self.training
        return super().forward(x) * (1 + self.call_count / 10)


def test_python_attribute_of_network_is_saved_and_resumed(tmp_path):
    overrides = {"env": "random_walk", "algo": "td", "algo.lr_end_factor": 1, "network": AnnealedNetwork}
    run = deepvfa.train(steps=6, run_dir=tmp_path / "run", progress=False, **overrides)
    deepvfa.train(steps=3, run_dir=tmp_path / "resumed", progress=False, **overrides)
    resumed_run = deepvfa.resume(tmp_path / "resumed", network=AnnealedNetwork, steps=6)
    assert torch.equal(load_final_theta(run), load_final_theta(resumed_run))
    policy = deepvfa.load(resumed_run.path, network=AnnealedNetwork)
    assert policy.network.module.call_count == 12  # each update evaluates s and s'

    config = make_config("algo=td", "env=random_walk", "policy=unused", "algo.gamma=0.9")
    policy.learns, policy.network.module = "q", AnnealedNetwork((5,), 2)
    assert build_components(config, {"policy": policy}).agent.is_traceable  # it counts only in training mode
    policy.network.module.register_forward_hook(lambda module, inputs, output: output + random.random())
    assert "calls random" in build_components(config, {"policy": policy}).custom_code.impurity


def test_module_instance_with_iterator_runs_eagerly():
    module = nn.Linear(5, 1)
    module.counter = itertools.count()
    config = make_config("algo=td", "env=random_walk", "network=custom", "network._target_=unused")
    assert "iterator 'network.counter'" in build_components(config, {"network": module}).custom_code.impurity


def test_impure_network_trains_with_prefetched_batches(train_short_run):
    overrides = ["network=custom", f"network._target_={__name__}.AnnealedNetwork", "algo.updates=2", "steps=60"]
    run = train_short_run(*overrides, "eval.episodes=0")
    assert (run.status, run.summary["updates"]) == ("finished", 10)
