import numpy as np
import pytest

import deepvfa


@pytest.mark.slow
def test_train_converts_python_values_to_config(tmp_path):
    overrides = {"network.hidden": (np.int64(4), 3), "algo.lr": np.float32(0.5), "algo.max_grad_norm": None}
    run = deepvfa.train(
        algo="dqn", env="acrobot", steps=1e1, num_envs=1, compile=False, run_dir=tmp_path / "a b=é", **overrides
    )
    config = deepvfa.load(run.path).config
    assert (config["env"]["id"], config["steps"], config["network"]["hidden"]) == ("Acrobot-v1", 10, [4, 3])
    assert (config["algo"]["lr"], config["algo"]["max_grad_norm"], config["compile"]) == (0.5, None, False)
