import numpy as np
import pytest
import torch

import deepvfa
from tests.support.datasets import make_random_dataset


@pytest.mark.slow
def test_algo_features_uses_last_hidden_layer_of_saved_network(tmp_path):
    data = make_random_dataset(3000, 4)
    run = deepvfa.train("algo=lsmc", "algo.features=dqn_cartpole", "algo.gamma=0", data=data, run_dir=tmp_path / "run")
    pretrained, recorded_inputs = deepvfa.load("dqn_cartpole").network, []
    with pretrained.head.register_forward_pre_hook(lambda _, inputs: recorded_inputs.extend(inputs)), torch.no_grad():
        pretrained(torch.tensor(data["observation"]).float())
    features = np.column_stack([recorded_inputs[0].double(), np.ones(3000)])
    done = data["terminated"] | data["truncated"]
    has_return = np.array([data["terminated"][row:][done[row:]][:1].any() for row in range(3000)])
    expected = features @ np.linalg.lstsq(features[has_return], data["reward"][has_return], rcond=1e-6)[0]
    values = deepvfa.load(run.path).compute_batch_values(data["observation"])
    np.testing.assert_allclose(values[has_return, 0], expected[has_return], atol=2e-3)
