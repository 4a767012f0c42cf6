"""Builds and compares training loops."""

import numpy as np
import pytest
import torch

from deepvfa.core.user_code import NO_USER_OBJECTS
from deepvfa.engine import Engine
from deepvfa.training.components import build_components
from deepvfa.training.loop import TrainingLoop
from tests.support.configs import make_config


def make_loop(*overrides, run_overrides=((),), mode="eager", user_objects=NO_USER_OBJECTS):
    """Return a started `TrainingLoop` with one run per entry of `run_overrides`, which lists its extra overrides."""
    if not any(override.startswith("algo=") for override in overrides):
        overrides = ("algo.update_every=2", *overrides)
    runs = []
    for extra_overrides in run_overrides:
        components = build_components(make_config(*overrides, *extra_overrides), user_objects)
        if components.dataset_collector:
            components = components.replace_dataset(components.dataset_collector.collect_columns())
        runs.append(components)
    engine = Engine(runs[0].resources.device, mode, len(runs))
    loop = TrainingLoop([(run.agent, run.config.seed) for run in runs], runs[0].build_stepper(), engine)
    loop.compile_programs()
    loop.connect_hosts()
    assert engine.mode == mode, f"the engine fell back from mode {mode} to {engine.mode}"
    return loop


def clone_state(loop, run_index=0):
    return loop.take_snapshot().get_run_state(run_index)


def assert_bitwise_equal(loop, reference_loop, steps=40):
    """Run both loops for `steps`, and assert that their metrics and states are bitwise identical."""
    np.testing.assert_equal(loop.run_steps(steps), reference_loop.run_steps(steps))
    for run_index in range(loop.engine.run_count):
        torch.testing.assert_close(clone_state(loop, run_index), clone_state(reference_loop, run_index), atol=0, rtol=0)


def assert_runs_close(loop, reference_loops, steps=100):
    """Assert that each run of `loop` matches its single-run reference loop, within floating-point tolerance."""
    run_metrics = loop.run_steps(steps)
    for run_index, reference_loop in enumerate(reference_loops):
        (expected,) = reference_loop.run_steps(steps)
        assert run_metrics[run_index].episodes.tolist() == expected.episodes.tolist()
        assert run_metrics[run_index].scalars == pytest.approx(expected.scalars, rel=2e-3, abs=1e-5)
        torch.testing.assert_close(
            clone_state(loop, run_index), clone_state(reference_loop), atol=2e-5, rtol=1e-3, check_device=False
        )
