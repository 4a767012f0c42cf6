"""Online control algorithms converge to known action values."""

import numpy as np
import pytest
import torch

import deepvfa
from tests.support.configs import make_toy_env_overrides
from tests.support.loops import make_loop
from tests.support.rainbow import EXTENSION_OVERRIDES
from tests.support.reference import REFERENCE_VALUES

pytestmark = pytest.mark.slow

# Two steps with reward 1: with gamma 0.5, the values are 1.5 and 1 for both actions.
CHAIN_OVERRIDES = [*make_toy_env_overrides("Counter", terminate_at=2), "network=linear", "algo.gamma=0.5"]


def test_tabular_q_learning_converges_to_optimal_values(train_short_run, tmp_path):
    inputs, expected = REFERENCE_VALUES["finite_mdp"]["inputs"], REFERENCE_VALUES["finite_mdp"]["q_optimal"]
    np.savez(tmp_path / "mdp.npz", transitions=inputs["p"], rewards=inputs["reward"])
    run = train_short_run(
        *("algo=q_learning", "env=finite", f"env.file='{tmp_path}/mdp.npz'", "network=tabular", "algo.gamma=0.9"),
        *("algo.epsilon_end=1", "algo.lr=4", "num_envs=256", "algo.update_every=256", "algo.replay_capacity=0"),
        *("steps=200_000", "eval.every=0", "eval.max_steps=500", "log_every=1e5"),
    )
    policy = deepvfa.load(run.path)
    np.testing.assert_allclose([policy.values(state) for state in range(4)], expected, atol=0.05)
    assert run.summary["metrics"]["eval/return"] > 0.5 * 500


@pytest.mark.parametrize(
    ("optimizer", "replay_capacity", "target_every"),
    [("sgd", 0, 0), ("adam", 0, 10), ("rmsprop", 100, 0), ("sgd", 100, 10)],
)
def test_dqn_converges_on_chain(optimizer, replay_capacity, target_every):
    loop = make_loop(
        *CHAIN_OVERRIDES,
        *(f"optimizer={optimizer}", f"algo.replay_capacity={replay_capacity}", f"algo.target_every={target_every}"),
        *("algo.warmup_steps=0", "algo.epsilon_end=1", "algo.update_every=2"),
        *(f"algo.lr={1 if optimizer == 'sgd' else 0.1}", "steps=500", "algo.lr_end_factor=0"),
        mode="traced",
    )
    loop.run_steps(500)
    q = loop.agent.network(loop.states[0]["agent"]["theta"], torch.tensor([[0.0], [1.0]]))
    torch.testing.assert_close(q, torch.tensor([[1.5, 1.5], [1, 1]]), atol=0.02, rtol=0)


@pytest.mark.parametrize("distribution", ["c51", "quantile"])
def test_distributional_dqn_converges_to_mean_return_on_chain(distribution, train_short_run):
    overrides = [*EXTENSION_OVERRIDES[distribution], "algo.lr=0.2", "algo.target_every=20", "steps=600"]
    policy = deepvfa.load(train_short_run(*CHAIN_OVERRIDES, *overrides).path)
    assert [*policy.values([0]), *policy.values([1])] == pytest.approx([1.5, 1.5, 1, 1], abs=0.05)
