import gymnasium
import pytest

from deepvfa.core.spaces import EnvSpec
from deepvfa.networks.mlp import MLP
from deepvfa.networks.q_network import QNetwork, QNetworkConfig
from tests.support.configs import make_config


def test_noise_scales_are_initialized_by_fan_in():
    network = QNetwork(MLP([4, 9, 2]), 2, QNetworkConfig(noise_scale=0.5))
    assert [scales["weight"].unique().item() for scales in network.scales] == pytest.approx([0.5 / 2, 0.5 / 3])


def test_dueling_layers_have_published_shapes_for_atari_rainbow():
    env_spec = EnvSpec(gymnasium.spaces.Box(0, 255, (4, 84, 84), "uint8"), gymnasium.spaces.Discrete(6), 4)
    config = make_config("algo=rainbow", "env=atari")
    body = config.network.build_network(env_spec, 6 * 51)
    head = QNetwork(body, 6, config.algo.get_output_spec()).body.head
    assert (head.value.weight.shape, head.advantage.weight.shape) == ((51, 512), (6 * 51, 512))
