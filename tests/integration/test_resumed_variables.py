"""A resumed run and a loaded policy have the Python variables of impure custom code."""

import itertools
import random
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn

import deepvfa
from deepvfa.policies.export import ExportablePolicy
from deepvfa.rules import compute_semi_gradient_update
from tests.support.outputs import load_final_theta

OVERRIDES = ["env=random_walk", "algo.lr_end_factor=1", "progress=false", "device=cpu"]
GLOBAL_COUNT = 0


def build_stateful_rule():
    """Return a rule with every kind of variable at its initial value, as a new process would."""
    global GLOBAL_COUNT
    GLOBAL_COUNT = call_count = 0
    history, options = deque(maxlen=3), {"total": np.float32(0), "function": abs}
    array, tensor = np.zeros(2), torch.zeros(2)
    generators = random.Random(0), np.random.default_rng(0), np.random.RandomState(0)
    torch_generator = torch.Generator().manual_seed(0)

    def compute_update(backup, theta):
        global GLOBAL_COUNT
        nonlocal call_count
        GLOBAL_COUNT, call_count = GLOBAL_COUNT + 1, (call_count + 1) % 3
        history.append(torch.rand((), generator=torch_generator))
        options["total"] += sum(generator.random() for generator in generators)
        options["latest"] = options.get("latest", 0) + 1
        array[0] += 1
        tensor.add_(1)
        scale = GLOBAL_COUNT + call_count + sum(history) + options["total"] + options["latest"] + array[0] + tensor[0]
        directions = compute_semi_gradient_update(backup, theta)
        return directions._replace(theta=directions.theta * options["function"](scale) / 100)

    return compute_update


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    overrides = [*OVERRIDES, "algo.expected=true"]
    expected_run = deepvfa.train(*overrides, rule=build_stateful_rule(), steps=9, run_dir=tmp_path / "expected")
    run = deepvfa.train(*overrides, rule=(rule := build_stateful_rule()), steps=2, run_dir=tmp_path / "resumed")
    deepvfa.resume(run.path, rule=rule, steps=5)
    run = deepvfa.resume(run.path, rule=build_stateful_rule(), steps=9)
    assert torch.equal(load_final_theta(run), load_final_theta(expected_run))


def test_resume_names_variable_that_cannot_be_saved(tmp_path, capfd):
    counter = itertools.count(1)

    def compute_update(backup, theta):
        directions = compute_semi_gradient_update(backup, theta)
        return directions._replace(theta=directions.theta / next(counter))

    run = deepvfa.train(*OVERRIDES, rule=compute_update, steps=2, run_dir=tmp_path / "run")
    deepvfa.resume(run.path, rule=compute_update, steps=4)
    assert "'counter', whose type cannot be saved" in capfd.readouterr().err


def build_counting_network(shape, outputs):
    """Return a network that adds a count of its training-mode calls from each kind of variable."""
    network, call_count, counts, array = nn.Linear(*shape, outputs), 0, {"tensor": torch.zeros(())}, np.zeros(1)
    network.count = None

    def add_counts(module, inputs, output):
        global GLOBAL_COUNT
        nonlocal call_count
        if module.training:
            GLOBAL_COUNT, call_count = GLOBAL_COUNT + 1, call_count + 1
            counts["tensor"], module.count = counts["tensor"] + 1, torch.tensor(call_count)
            array[0] += 1
        attribute_count = 0 if module.count is None else module.count
        return output + GLOBAL_COUNT + call_count + counts["tensor"] + array[0] + attribute_count

    network.register_forward_hook(add_counts)
    return network


def test_loaded_policies_use_their_own_closure_variables_and_globals(tmp_path):
    global GLOBAL_COUNT
    runs = {}
    for steps in (2, 3):
        GLOBAL_COUNT = 0
        runs[steps] = deepvfa.train(
            "algo=td", *OVERRIDES, network=build_counting_network, steps=steps, run_dir=tmp_path / str(steps)
        )
    GLOBAL_COUNT = 0
    policies = {steps: deepvfa.load(run.path, network=build_counting_network) for steps, run in runs.items()}
    for steps, policy in policies.items():
        layer = policy.network.module
        expected = (layer.weight[0, 0] + layer.bias).item() + 5 * 2 * steps  # each update evaluates s and s'
        assert [policy.values(0), policy.values(0)] == pytest.approx([expected] * 2)
        assert ExportablePolicy(policy)(torch.tensor([0]))[0].item() == pytest.approx(expected)
    assert GLOBAL_COUNT == 0
