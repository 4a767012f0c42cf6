import numpy as np
import pytest

import deepvfa
from tests.support.reference import REFERENCE_VALUES


@pytest.mark.parametrize("save_arrays", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mdp_file_errors_match_reference(save_arrays, dtype, train_short_run, tmp_path):
    inputs, expected = REFERENCE_VALUES["finite_mdp"]["inputs"], REFERENCE_VALUES["finite_mdp"]["off_policy"]
    keys = {"transitions": "p", "rewards": "reward", "features": "X", "policy": "target", "behaviour": "behaviour"}
    save_arrays(tmp_path / "mdp.npz", **{name: np.array(inputs[key], dtype) for name, key in keys.items()})
    run = train_short_run(
        *("algo=td", "algo.gamma=0.9", "algo.lr=0", "steps=1"),
        *("env=finite", f"env.file='{tmp_path}/mdp.npz'", f"env.theta0={inputs['theta']}"),
    )
    for name in ("msve", "msbe", "mspbe"):
        assert run.summary["metrics"][f"error/r{name}"] ** 2 == pytest.approx(expected[name], rel=1e-4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"transitions": [[[1]]]}, "lacks the array 'rewards'"),
        ({"transitions": [[[1]]], "reward": [[0]]}, "unknown array 'reward'; did you mean 'rewards'"),
        ({"transitions": np.array([{}]), "rewards": [[0]]}, "the array 'transitions' holds pickled objects"),
        ({"transitions": [[[1]]], "rewards": [[0]], "features": np.eye(2)}, r"features should have shape \[1, P\]"),
    ],
)
def test_invalid_mdp_file_raises_input_error(arrays, message, train_short_run, tmp_path):
    np.savez(tmp_path / "mdp.npz", **arrays)
    with pytest.raises(deepvfa.InputError, match=message):
        train_short_run("algo=td", "env=finite", f"env.file='{tmp_path}/mdp.npz'")
