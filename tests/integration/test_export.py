"""The files that `deepvfa export` writes."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import deepvfa
from deepvfa.core.encoding import iter_leaf_spaces
from tests.support.configs import make_config, make_toy_env_overrides

pytestmark = pytest.mark.slow

SCRIPT_WITHOUT_DEEPVFA = """
import sys, torch
sys.modules["deepvfa"] = None
print(torch.export.load("policy.pt2").module()(torch.load("inputs.pt"))[0].tolist())
"""


def list_leaves(observation):
    if not isinstance(observation, dict | tuple):
        return [observation]
    children = observation.values() if isinstance(observation, dict) else observation
    return [leaf for child in children for leaf in list_leaves(child)]


def run_onnx_model(path, observation_space, inputs):
    import onnxruntime  # not installed on every machine that collects the GPU tests

    input_names = dict(iter_leaf_spaces(observation_space))
    return onnxruntime.InferenceSession(path).run(None, dict(zip(input_names, inputs, strict=True)))


@pytest.mark.parametrize(
    ("overrides", "suffix"),
    [
        (["algo=rainbow", "network.normalize=true", "algo.normalize_rewards=true", "env=acrobot"], "onnx"),
        ([*make_toy_env_overrides("RandomObservation", kind="image"), "network=nature", "network.hidden=[4]"], "onnx"),
        (["env=mountain_car", "network=tiles", "eval.episodes=0"], "pt2"),
        (["network.action_input=true", "env=acrobot", "eval.episodes=0"], "pt2"),
        (make_toy_env_overrides("Offset"), "pt2"),
        *((make_toy_env_overrides("RandomObservation", kind=kind), "pt2") for kind in ("dict", "tuple", "multi")),
    ],
)
def test_exported_policy_matches_loaded_policy(overrides, suffix, run_cli, train_short_run):
    run = train_short_run(*overrides, "steps=70")
    assert run_cli("export", run.path, "--out", f"policy.{suffix}").code == 0
    observation_space = make_config(*overrides).env.build_env(1).env_spec.observations
    observation_space.seed(0)
    observations = [observation_space.sample() for _ in range(7)]
    inputs = [np.stack(column) for column in zip(*map(list_leaves, observations), strict=True)]
    if suffix == "onnx":
        actions, values = run_onnx_model("policy.onnx", observation_space, inputs)
    else:
        actions, values = torch.export.load("policy.pt2").module()(*map(torch.tensor, inputs))
    policy = deepvfa.load(run.path)
    assert actions.tolist() == [policy.act(observation) for observation in observations]
    np.testing.assert_allclose(values, [policy.values(observation) for observation in observations], atol=1e-3)


def test_exported_policy_runs_without_deepvfa(run_cli):
    run_cli("export", "dqn_cartpole", "--out", "policy.pt2")
    torch.save(observations := torch.randn(20, 4) / 10, "inputs.pt")
    result = subprocess.run([sys.executable, "-c", SCRIPT_WITHOUT_DEEPVFA], capture_output=True, text=True)
    policy = deepvfa.load("dqn_cartpole")
    assert result.stdout == f"{[policy.act(observation) for observation in observations.numpy()]}\n", result.stderr
