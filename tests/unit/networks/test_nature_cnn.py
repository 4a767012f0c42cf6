import pytest
import torch
from gymnasium import spaces

from deepvfa.core.spaces import EnvSpec
from deepvfa.networks import Approximator
from deepvfa.networks.grids import GridInput
from deepvfa.networks.nature_cnn import NatureCNN


def build_nature_cnn(shape, dtype):
    env_spec = EnvSpec(spaces.Box(0, 255, shape, "uint8"), spaces.Discrete(6))
    return NatureCNN(GridInput(env_spec, "observation"), [512], 6, dtype)


def compute_reference_outputs(network, pixels):
    """Apply the layers of `network` in sequence, without its space-to-depth transform or casts."""
    x = pixels / 255
    for layer in network.convolutions:
        x = layer(x).relu()
    return network.head(network.hidden[0](x.permute(0, 2, 3, 1).flatten(1)).relu())


@pytest.mark.parametrize("shape", [(4, 84, 84), (3, 42, 39), (1, 36, 36)])
def test_nature_cnn_matches_plain_convolutions(shape, float64):
    torch.manual_seed(0)
    network = build_nature_cnn(shape, torch.float64)
    pixels = torch.randint(256, (2, *shape), dtype=torch.uint8)
    actual, expected = network(pixels), compute_reference_outputs(network, pixels)
    torch.testing.assert_close(actual, expected)
    parameters = list(network.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), parameters), torch.autograd.grad(expected.sum(), parameters)
    )


def test_nature_cnn_has_published_parameter_count():
    expected = 32 * (4 * 64 + 1) + 64 * (32 * 16 + 1) + 64 * (64 * 9 + 1) + 512 * (3136 + 1) + 6 * (512 + 1)
    assert len(Approximator(lambda: build_nature_cnn((4, 84, 84), torch.float32)).init_parameters(0)) == expected


def test_nature_cnn_keeps_float32_parameters_and_outputs_with_bfloat16():
    torch.manual_seed(0)
    network = build_nature_cnn((4, 84, 84), torch.bfloat16)
    pixels = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}
    torch.testing.assert_close(network(pixels), compute_reference_outputs(network, pixels), atol=2e-2, rtol=0)
