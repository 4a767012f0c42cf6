"""Algorithms converge to known values on fixed datasets."""

import numpy as np
import pytest

import deepvfa
from deepvfa import analysis
from tests.support.outputs import load_final_theta

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "overrides", [["algo=lspi"], ["algo=fqi", "algo.iterations=60"], ["algo=lspi", "network.action_input=true"]]
)
def test_tabular_full_batch_control_solves_empirical_mdp(overrides, tmp_path):
    rng = np.random.default_rng(0)
    states, actions, next_states = rng.integers([5, 3, 6], size=(900, 3)).T  # state 5 is terminal
    rewards, counts = rng.normal(size=(5, 3)), np.zeros((5, 3, 6))
    np.add.at(counts, (states, actions, next_states), 1)
    data = {
        "observation": states,
        "action": actions,
        "reward": rewards[states, actions],
        "next_observation": next_states % 5,
        "terminated": next_states == 5,
        "num_states": 5,
    }
    run = deepvfa.train(
        "network=linear", *overrides, "algo.gamma=0.9", data=data, run_dir=tmp_path / "run", progress=False
    )
    policy = deepvfa.load(run.path)
    expected = analysis.FiniteMDP(counts / counts.sum(-1, keepdims=True), rewards).optimal_action_values(0.9)
    np.testing.assert_allclose([policy.values(state) for state in range(5)], expected, atol=1e-4)
    assert (run.status, run.summary["steps"]) == ("finished", 900)
    assert run.summary["iterations"] < 6 if "algo=lspi" in overrides else run.summary["iterations"] == 60


@pytest.mark.parametrize(
    ("overrides", "max_rmsve"),
    [("algo=lstd env=boyan", 0.3), ("algo=lstd env=random_walk env.policy_right=0.7 num_envs=30", 0.02)],
)
def test_lstd_converges_to_true_values_on_collected_data(overrides, max_rmsve, tmp_path):
    assert deepvfa.train(*overrides.split(), run_dir=tmp_path / "run").summary["metrics"]["error/rmsve"] < max_rmsve


@pytest.mark.parametrize("algo", ["dqn", "td", "gtd2", "tdc"])
def test_incremental_algorithm_converges_on_chain_dataset(algo, tmp_path):
    data = {
        "observation": [0, 0, 1, 1],
        "action": [0, 1, 0, 1],
        "reward": [1.0] * 4,
        "next_observation": [1, 1, 0, 0],
        "terminated": [0, 0, 1, 1],
        "num_states": 2,
    }
    overrides = ["network=linear", "optimizer=sgd", "algo.lr=1", "algo.gamma=0.5", "steps=4000"]
    run = deepvfa.train(*overrides, algo=algo, data=data, run_dir=tmp_path / "run", progress=False)
    output_count = 2 if algo == "dqn" else 1
    assert load_final_theta(run).view(-1, 2).tolist() == [pytest.approx([1.5, 1], abs=0.01)] * output_count
