"""Compiled job batches of Rainbow and fitted Q iteration, against eager single runs."""

import numpy as np
import pytest

from tests.support import DEVICES
from tests.support.datasets import make_random_dataset
from tests.support.full_batch import make_dataset_loop
from tests.support.loops import assert_runs_close, make_loop
from tests.support.rainbow import SMALL_DQN_OVERRIDES

pytestmark = [pytest.mark.compile, pytest.mark.slow]


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_rainbow_batch_matches_eager_single_runs(device):
    overrides = [
        *("algo=rainbow", *SMALL_DQN_OVERRIDES, "algo.update_every=1"),
        *("num_envs=2", "optimizer=sgd", "network.normalize=true"),
    ]
    run_overrides = [
        ["seed=1", "algo.priority_exponent=0.7"],
        ["seed=2", "algo.target_tau=0.5", "algo.target_every=6"],
    ]
    loop = make_loop(*overrides, f"device={device}", run_overrides=run_overrides, mode="compiled")
    single_loops = [make_loop(*overrides, *extra_overrides) for extra_overrides in run_overrides]
    assert_runs_close(loop, single_loops, steps=60)


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_fqi_batch_shares_dataset_and_matches_eager_single_runs(device):
    data = {name: column.astype(np.float32) for name, column in make_random_dataset(50, 3).items()}
    overrides = ["algo=fqi", "algo.updates=3", "network.hidden=[8]", "network.activation=tanh", "algo.batch_size=16"]
    run_overrides = [["seed=1"], ["seed=2", "algo.lr=0.01", "algo.gamma=0.5"]]
    loop = make_dataset_loop(
        data, *overrides, f"device={device}", network=None, run_overrides=run_overrides, mode="compiled"
    )
    assert len({state["agent"]["memory"]["shared"]["observation"].data_ptr() for state in loop.states}) == 1
    single_loops = [
        make_dataset_loop(data, *overrides, *extra_overrides, network=None) for extra_overrides in run_overrides
    ]
    assert_runs_close(loop, single_loops, steps=5)
