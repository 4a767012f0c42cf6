"""Every algorithm in `conf/algo/` gives the same result in every execution mode, alone or vectorized."""

import pytest

from deepvfa.core.resources import CONF
from tests.support import DEVICES
from tests.support.loops import assert_bitwise_equal, assert_runs_close, make_loop

pytestmark = pytest.mark.slow

# The full-batch algorithms are never traced, and test_extending.py covers the custom rules.
EXCLUDED_ALGORITHMS = {"lsmc", "lstd", "lspi", "fvi", "fqi", "custom", "custom_control"}
ALGORITHMS = sorted({path.stem for path in CONF.glob("algo/*.yaml")} - EXCLUDED_ALGORITHMS)
REPLAY_ALGORITHMS = {
    "c51",
    "double_dqn",
    "dqn",
    "expected_sarsa",
    "greedy_gq",
    "q_learning",
    "qr_dqn",
    "qrc",
    "rainbow",
    "sarsa",
}
RUN_OVERRIDES = [["seed=1", "algo.lr=1e-3"], ["seed=2", "algo.lr=3e-4", "algo.gamma=0.9"]]
SMALL_NETWORK_OVERRIDES = ["network=mlp", "network.hidden=[16]", "network.activation=tanh", "network.layer_norm=true"]


def make_overrides(algo):
    overrides = [f"algo={algo}", "env=random_walk", "env.policy_right=0.7"]
    if algo == "true_online_td":
        overrides += ["network=tiles", "network.cells=2"]
    else:
        overrides += [*SMALL_NETWORK_OVERRIDES, "num_envs=2"]
    if algo in REPLAY_ALGORITHMS:
        overrides += ["algo.replay_capacity=30", "algo.update_every=2", "algo.batch_size=16", "algo.warmup_steps=4"]
    if algo == "pqn":
        overrides += ["algo.rollout=4", "algo.epochs=2", "algo.minibatches=2"]
    return overrides


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_traced_vectorized_runs_match_eager_bitwise_and_match_single_runs(algo):
    overrides = make_overrides(algo)
    eager_loop, traced_loop = (
        make_loop(*overrides, run_overrides=RUN_OVERRIDES, mode=mode) for mode in ("eager", "traced")
    )
    assert_bitwise_equal(traced_loop, eager_loop, steps=20)
    single_loops = [make_loop(*overrides, *extra_overrides) for extra_overrides in RUN_OVERRIDES]
    for loop in single_loops:
        loop.run_steps(20)
    assert_runs_close(traced_loop, single_loops, steps=20)


@pytest.mark.compile
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algo", ["tdc", "monte_carlo", "sarsa_lambda"])
def test_compiled_vectorized_runs_match_eager_single_runs(algo, device):
    overrides = make_overrides(algo)
    compiled_loop = make_loop(*overrides, f"device={device}", run_overrides=RUN_OVERRIDES, mode="compiled")
    assert_runs_close(compiled_loop, [make_loop(*overrides, *extra_overrides) for extra_overrides in RUN_OVERRIDES])
