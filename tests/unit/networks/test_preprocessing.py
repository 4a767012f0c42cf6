import pytest
import torch

from tests.support.configs import make_config
from tests.support.loops import make_loop


@pytest.mark.slow
def test_action_input_matches_per_action_outputs_for_linear_model():
    thetas = []
    for action_input in (False, True):
        loop = make_loop("algo=q_lambda", "env=random_walk", "algo.lr=0.1", f"network.action_input={action_input}")
        loop.run_steps(100)
        thetas.append(loop.states[0]["agent"]["theta"])
    assert thetas[0].abs().max() > 0.01
    torch.testing.assert_close(*thetas)


def test_action_input_appends_one_hot_action_for_mlp():
    config = make_config("env=acrobot", "network.action_input=true", "network.hidden=[8]", "network.layer_norm=false")
    network, observation = config.network.build_network(config.env.build_env(1).env_spec, 3), torch.randn(5, 6)
    for action in range(3):
        inputs = torch.cat([observation, torch.eye(3)[[action] * 5]], dim=1)
        expected = network.head(network.hidden[0](inputs).relu())[:, 0]
        torch.testing.assert_close(network(observation)[:, action], expected)
