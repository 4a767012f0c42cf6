"""Builds the exact solutions of the diagnostic MDPs."""

import torch
from torch.func import jacrev

from deepvfa.analysis import LinearPrediction
from deepvfa.policies.fixed import enumerate_states
from deepvfa.training.components import build_components
from tests.support.configs import make_config


def build_linear_problem(*overrides):
    """Return the `Prediction`, the `LinearPrediction` and the initial state values that `overrides` select."""
    dependencies = build_components(make_config("algo=td", *overrides)).dependencies
    exact, network = dependencies.exact_solution, dependencies.network
    theta, states = network.init_parameters(0), enumerate_states(exact.mdp.num_states, torch.empty(0))
    features = jacrev(lambda theta: network(theta, states)[:, 0])(theta)
    return exact, LinearPrediction(exact, features), features.numpy() @ theta.numpy()
