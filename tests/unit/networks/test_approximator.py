import torch
from torch import nn

from deepvfa.networks import Approximator
from deepvfa.networks.mlp import MLP


def test_approximator_matches_module_with_theta_loaded():
    approximator, module = Approximator(lambda: MLP([3, 5, 2])), MLP([3, 5, 2])
    theta, observation = approximator.init_parameters(1), torch.randn(4, 3)
    nn.utils.vector_to_parameters(theta, module.parameters())
    assert torch.equal(approximator(theta, observation), module(observation))


def test_init_parameters_depends_on_seed_and_preserves_global_rng_state():
    initial_rng_state = torch.get_rng_state()
    approximator = Approximator(lambda: MLP([3, 5, 2]))
    assert torch.equal(approximator.init_parameters(0), approximator.init_parameters(0))
    assert not torch.equal(approximator.init_parameters(0), approximator.init_parameters(1))
    assert torch.equal(torch.get_rng_state(), initial_rng_state)
