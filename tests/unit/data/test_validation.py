"""The dtypes and shapes that a dataset may have, and the errors for the rest."""

import numpy as np
import pytest
import torch

import deepvfa
from deepvfa.data.validation import parse_dataset
from tests.support.configs import make_config, make_toy_env_overrides
from tests.support.datasets import make_random_dataset
from tests.support.outputs import load_final_theta

VALID_COLUMNS = {
    name: column.astype(np.float32) if column.dtype.kind == "f" else column
    for name, column in make_random_dataset(40, 1).items()
}
COLUMN_CONVERSIONS = {
    "float64": lambda column: column.astype(np.float64),
    "uint8": lambda column: column.astype(np.uint8) if column.dtype.kind in "bi" else column,
    "big_endian": lambda column: column.astype(column.dtype.newbyteorder(">")),
    "two_dimensional": lambda column: column.reshape(-1, 1),
    "one_dimensional": lambda column: column.reshape(-1),
}


def train_on_file(columns, directory, *overrides, save_arrays=np.savez):
    """Save `columns` in `directory` under a non-ASCII name, and return the run of LSPI on that file."""
    run_name = str(len(list(directory.iterdir())))
    dataset_path = directory / f"données {run_name}.npz"
    save_arrays(dataset_path, **columns)
    defaults = ["algo=lspi", "algo.iterations=2", "progress=false", f"data={dataset_path}"]
    return deepvfa.train(*defaults, *overrides, run_dir=directory / run_name)


def replace_value(column_name, row_index, value):
    column = VALID_COLUMNS[column_name].astype(np.float64)
    column[row_index] = value
    return VALID_COLUMNS | {column_name: column}


def drop_column(column_name):
    return {name: column for name, column in VALID_COLUMNS.items() if name != column_name}


@pytest.mark.slow
@pytest.mark.parametrize("convert_column", COLUMN_CONVERSIONS.values(), ids=COLUMN_CONVERSIONS)
def test_dataset_gives_same_parameters_for_any_dtype_and_shape(convert_column, tmp_path):
    converted_columns = {name: convert_column(column) for name, column in VALID_COLUMNS.items()}
    run = train_on_file(converted_columns, tmp_path, save_arrays=np.savez_compressed)
    reference_run = train_on_file(VALID_COLUMNS, tmp_path)
    assert torch.equal(load_final_theta(run), load_final_theta(reference_run))
    assert load_final_theta(reference_run).any()
    policy = deepvfa.load(reference_run.path)
    assert policy.act(0.5) == policy.act([0.5])
    assert reference_run.summary["environment"] == "logged data"
    assert "eval/return" not in reference_run.summary["metrics"]


@pytest.mark.parametrize(
    ("columns", "overrides", "message"),
    [
        (drop_column("reward"), "", "lacks the array 'reward'"),
        (drop_column("action"), "", "lacks the array 'action'"),
        (
            VALID_COLUMNS | {"truncate": VALID_COLUMNS["truncated"]},
            "",
            "unknown array 'truncate'; did you mean 'truncated'",
        ),
        (VALID_COLUMNS | {"reward": VALID_COLUMNS["reward"][1:]}, "", "reward has 39 rows, but observation has 40"),
        (VALID_COLUMNS | {"reward": np.zeros((40, 2))}, "", r"reward should have shape \[40\] or \[40, 1\]"),
        ({name: column[:0] for name, column in VALID_COLUMNS.items()}, "", "observation has no rows"),
        (replace_value("reward", 7, np.nan), "", "reward is nan in row 7"),
        (replace_value("next_observation", 9, 1e300), "", r"next_observation is 1e\+300 in row 9"),
        (replace_value("action", 3, -1), "", "action is -1.0 in row 3"),
        (replace_value("action", 3, 0.5), "", "action is 0.5 in row 3"),
        (replace_value("action", 3, 99), "", "action is 99 in row 3, but action 2 never occurs"),
        (replace_value("action", 3, 2) | {"num_actions": 2}, "", "action is 2.0 in row 3, but should be 0 or 1"),
        (replace_value("terminated", 5, 2), "", "terminated is 2.0 in row 5"),
        (VALID_COLUMNS | {"rho": -np.ones(40)}, "", "rho is -1.0 in row 0"),
        (VALID_COLUMNS | {"reward": np.array([{}] * 40)}, "", "the array 'reward' holds pickled objects"),
        (VALID_COLUMNS | {"reward": np.array(["1"] * 40)}, "", "reward should hold numbers"),
        (VALID_COLUMNS, "env=cartpole", r"observation has rows of shape \[1\], expected \[4\]"),
        (VALID_COLUMNS, "network=fourier network.order=65000", "solving for the weights needs .* GB"),
        (VALID_COLUMNS, "algo.recursive=true", "needs a positive algo.ridge"),
        (VALID_COLUMNS | {"terminated": np.zeros(40)}, "algo=lsmc", "needs episodes that terminate"),
        (VALID_COLUMNS, "algo=lstd policy=random", "give behaviour, or the array 'probability'"),
        (VALID_COLUMNS, "algo=fqi algo.ridge=1", "algo.ridge=1.0 needs algo.solver=normal_equations"),
    ],
)
def test_invalid_dataset_raises_single_line_error_and_writes_nothing(columns, overrides, message, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message) as error_info:
        train_on_file(columns, tmp_path, *overrides.split())
    assert "\n" not in str(error_info.value)
    assert [path.suffix for path in tmp_path.iterdir()] == [".npz"]


def test_parse_dataset_accepts_images_only_with_channels_first_or_last():
    env_spec = make_config(*make_toy_env_overrides("RandomObservation", kind="image")).env.build_env(1).env_spec
    channels_last = np.random.default_rng(0).integers(256, size=(40, 42, 38, 3), dtype=np.uint8)
    channels_first = channels_last.transpose(0, 3, 1, 2)

    def parse_images(images):
        arrays = VALID_COLUMNS | {"observation": images, "next_observation": images}
        return parse_dataset(arrays, "data", env_spec, "cpu")[0]["observation"].numpy()

    for images in (channels_last, channels_first):
        assert (parse_images(images) == channels_first).all()
    with pytest.raises(deepvfa.InputError, match=r"images of shape \[38, 42, 3\]"):
        parse_images(channels_last.transpose(0, 2, 1, 3))


@pytest.mark.parametrize("algo", ["sarsa", "td_lambda", "pqn", "rainbow"])
def test_dataset_raises_input_error_for_online_only_algorithm(algo, tmp_path):
    with pytest.raises(deepvfa.InputError, match="data"):
        deepvfa.train(algo=algo, data=VALID_COLUMNS, run_dir=tmp_path / "run")
