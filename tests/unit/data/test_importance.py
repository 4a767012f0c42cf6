import numpy as np

import deepvfa
from deepvfa.training.components import build_components
from tests.support.configs import make_config
from tests.support.datasets import make_random_dataset


def test_rho_uses_probability_column_unless_behavior_policy_is_set(tmp_path):
    columns, policy = make_random_dataset(30, 4), deepvfa.load("dqn_cartpole")
    is_greedy = np.array([policy.act(observation) for observation in columns["observation"]]) == columns["action"]
    np.savez(dataset_path := tmp_path / "dataset.npz", **columns, probability=np.full(30, 0.25))
    for overrides, expected_rho in [([], is_greedy / 0.25), (["behaviour=random"], is_greedy / 0.5)]:
        config = make_config("algo=lstd", f"data={dataset_path}", "policy=dqn_cartpole", *overrides)
        assert build_components(config).dependencies.dataset.columns["rho"].tolist() == expected_rho.tolist()
