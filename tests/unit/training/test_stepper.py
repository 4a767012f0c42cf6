import pytest
import torch

from deepvfa.engine import Engine
from deepvfa.engine import device as devices
from deepvfa.engine.tracing import trace_step
from deepvfa.training.components import build_components
from deepvfa.training.loop import TrainingLoop
from tests.support.configs import make_config
from tests.support.workloads import SMALL_ATARI_OVERRIDES


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        *([f"algo={algo}"] for algo in ("dqn", "sarsa", "greedy_gq", "qrc", "qrc_lambda", "monte_carlo", "pqn")),
        ["algo=rainbow", "network.normalize=true", "algo.normalize_rewards=true", "num_envs=16"],
        ["algo=residual_gradient", "env=acrobot", "behaviour=random"],
        ["algo=q_lambda", "env=mountain_car", "network=tiles"],
        SMALL_ATARI_OVERRIDES,
    ],
    ids=lambda overrides: overrides[0],
)
def test_step_functions_create_tensors_only_on_device_of_state(overrides, monkeypatch):
    """The meta device replaces CUDA here: it also rejects operands that a step function creates on the CPU."""
    monkeypatch.setattr(devices, "resolve_device", lambda name: torch.device("meta"))
    components = build_components(make_config(*overrides))
    loop = TrainingLoop([(components.agent, 0)], components.build_stepper(), Engine("meta"))
    loop.compile_programs()
    for step_fn in (loop.stepper.step, loop._run_update):
        graph, _ = trace_step(step_fn, loop._state)
        values = [node.meta.get("val") for node in graph.graph.nodes]
        assert {value.device.type for value in values if isinstance(value, torch.Tensor)} == {"meta"}
