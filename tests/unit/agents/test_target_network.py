import pytest
import torch

from deepvfa.agents.target_network import PeriodicTargetNetwork


@pytest.mark.parametrize("tau", [1, 0.25])
@pytest.mark.parametrize(("env_steps", "update_count"), [(9, 0), (10, 1), (35, 3)])
def test_periodic_target_network_applies_each_due_update_once(tau, env_steps, update_count):
    target_network = PeriodicTargetNetwork()
    state = target_network.init_state(torch.zeros(1)) | {
        "theta": torch.ones(1),
        "steps": torch.tensor(env_steps),
        "hyper": {"target_every": torch.tensor(10), "target_tau": torch.tensor(float(tau))},
    }
    for _ in range(2):
        assert target_network.update_parameters(state).item() == pytest.approx(1 - (1 - tau) ** update_count)
