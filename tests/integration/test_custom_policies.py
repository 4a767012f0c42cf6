"""A saved policy with a custom network, as the target policy of prediction."""

import numpy as np
import torch
from torch import nn

import deepvfa
from deepvfa.training.components import build_components
from tests.support.configs import make_config


def build_normalized_network(shape, outputs):
    return nn.Sequential(nn.utils.spectral_norm(nn.Linear(*shape, 8)), nn.Tanh(), nn.Linear(8, outputs))


def test_policy_with_hook_based_spectral_norm_is_traceable(tmp_path):
    overrides = ["algo=q_learning", "steps=32", "eval.episodes=0", "progress=false", "device=cpu"]
    run = deepvfa.train(*overrides, network=build_normalized_network, run_dir=tmp_path / "run")
    policy = deepvfa.load(run.path, network=build_normalized_network)
    components = build_components(make_config("algo=td", "policy=unused"), {"policy": policy})
    assert components.agent.is_traceable
    target, observations = components.dependencies.policy_pair.target, torch.linspace(-1, 1, 12).view(3, 4)
    expected_values = list(map(policy.values, observations.numpy()))
    np.testing.assert_allclose(target.network(target.params, observations), expected_values, atol=1e-6)
