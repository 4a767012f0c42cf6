"""`gtd_directions`, against the paper's update with an explicit Hessian."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad

import deepvfa
from deepvfa import rules
from deepvfa.networks import Approximator

pytestmark = pytest.mark.usefixtures("float64")


def make_dense_module(*layers):
    """Return a module that contains `layers`, and its input shape."""
    return nn.Sequential(nn.Linear(3, 4), *layers, nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)), (3,)


def make_conv_module(*layers):
    """Return a module that contains `layers`, and its input shape."""
    return nn.Sequential(nn.Conv2d(2, 4, 3, stride=2), *layers, nn.SiLU(), nn.Flatten(), nn.Linear(16, 1)), (2, 5, 5)


MODULE_FACTORIES = {
    **{
        activation.__name__: partial(make_dense_module, activation())
        for activation in (nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Softplus, nn.ELU)
    },
    "LayerNorm": lambda: make_dense_module(nn.LayerNorm(4)),
    "RMSNorm": lambda: make_dense_module(nn.RMSNorm(4)),
    "Conv2d": make_conv_module,
    "GroupNorm": lambda: make_conv_module(nn.GroupNorm(2, 4)),
    "InstanceNorm2d": lambda: make_conv_module(nn.InstanceNorm2d(4, affine=True)),
    "MaxPool2d": lambda: make_conv_module(nn.MaxPool2d(2, stride=1, padding=1), nn.AvgPool2d(2, stride=1)),
}


def make_arguments(module, input_shape):
    """Return the positional arguments of `gtd_directions` for 3 random transitions."""

    def compute_values(theta, obs):
        return functional_call(module, theta, obs)[:, 0]

    theta = dict(module.named_parameters())
    w = {name: torch.randn_like(value) for name, value in reversed(theta.items())}
    (obs, next_obs), reward = torch.randn(2, 3, *input_shape), torch.randn(3)
    return compute_values, theta, w, obs, reward, torch.tensor([0.9, 0, 0.9]), next_obs


@pytest.mark.parametrize("variant", ["gtd2", "tdc"])
@pytest.mark.parametrize(
    "layer_name", [pytest.param(name, marks=() if name == "Tanh" else pytest.mark.slow) for name in MODULE_FACTORIES]
)
def test_gtd_directions_match_explicit_hessian(layer_name, variant):
    torch.manual_seed(0)
    module, input_shape = MODULE_FACTORIES[layer_name]()
    arguments, rho = make_arguments(module, input_shape), torch.rand(3) * 2
    _, named_theta, named_w, obs, reward, discount, next_obs = arguments
    d_theta, d_w = deepvfa.rules.gtd_directions(*arguments, rho=rho, variant=variant)

    def flatten_parameters(params):
        return torch.cat([params[name].detach().flatten() for name in named_theta])

    network, theta, w = Approximator(lambda: module), flatten_parameters(named_theta), flatten_parameters(named_w)
    expected = torch.zeros(2, len(w))
    for i in range(3):
        v, next_v = (lambda theta, x=x[i : i + 1]: network(theta, x)[0, 0] for x in (obs, next_obs))
        phi, next_phi = grad(v)(theta), grad(next_v)(theta)
        # Finite differences of the gradient, so that the test does not rely on PyTorch's second derivatives.
        offsets = 1e-6 * torch.eye(len(theta))
        hessian = torch.stack([grad(v)(theta + offset) - grad(v)(theta - offset) for offset in offsets]) / 2e-6
        delta, u = reward[i] + discount[i] * next_v(theta) - v(theta), phi @ w
        coefficient, h = u if variant == "gtd2" else delta, (rho[i] * delta - u) * hessian @ w
        theta_direction = rho[i] * (coefficient * phi - discount[i] * u * next_phi) - h
        expected += torch.stack([theta_direction, (rho[i] * delta - u) * phi]) / 3
    actual = torch.stack([flatten_parameters(d_theta), flatten_parameters(d_w)])
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(("make_layer", "name"), [(lambda: nn.BatchNorm1d(4), "BatchNorm"), (nn.Dropout, "Dropout")])
def test_gtd_directions_raise_value_error_for_unsupported_layer(make_layer, name):
    with pytest.raises(ValueError, match=name):
        rules.gtd_directions(*make_arguments(*make_dense_module(make_layer())))


def test_gtd_directions_raise_value_error_for_mismatched_shapes():
    value_fn, theta, w, obs, reward, discount, next_obs = make_arguments(*make_dense_module())
    with pytest.raises(ValueError, match="value_fn should return shape"):
        rules.gtd_directions(lambda *args: value_fn(*args)[:, None], theta, w, obs, reward, discount, next_obs)
    with pytest.raises(ValueError, match=r"should all have shape \[B\]"):
        rules.gtd_directions(value_fn, theta, w, obs, reward, discount[:, None], next_obs)
    with pytest.raises(ValueError, match="same names and shapes"):
        rules.gtd_directions(value_fn, theta, {}, obs, reward, discount, next_obs)
