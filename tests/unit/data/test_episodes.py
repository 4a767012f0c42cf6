"""Two environments on the chain 0 -> 1 -> 2 -> end, with a reward of 1 per step. The values are 3, 2 and 1."""

import numpy as np
import pytest

import deepvfa
from deepvfa.data.loading import DatasetLoader

STEP = np.repeat(np.arange(30), 2)
ENV_INDEX = np.tile([0, 1], 30)
STATE = (STEP + 2 * ENV_INDEX) % 3
INTERLEAVED = {"observation": STATE, "next_observation": np.minimum(STATE + 1, 2), "terminated": STATE == 2}
INTERLEAVED |= {"reward": np.ones(60)}


def select_rows(arrays, indices):
    return {name: array[indices] for name, array in arrays.items()}


@pytest.fixture
def learn_values(tmp_path):
    def train_and_load(arrays, *overrides):
        data = arrays | {"num_states": 3}
        run = deepvfa.train("algo=lsmc", "algo.gamma=1", *overrides, data=data, progress=False, run_dir=tmp_path)
        policy = deepvfa.load(run.path)
        return [float(policy.values(state)) for state in range(3)]

    return train_and_load


@pytest.mark.parametrize(
    "arrays",
    [
        INTERLEAVED | {"episode": np.array(["b", "a"])[ENV_INDEX]},
        select_rows(INTERLEAVED | {"episode": ENV_INDEX, "step": STEP}, np.random.default_rng(0).permutation(60)),
        select_rows(INTERLEAVED, [0, 2, 4, 0, 2, 0, 2, 4]),
    ],
    ids=["episode", "episode and step", "unflagged truncation"],
)
def test_ordered_rows_give_exact_values(arrays, learn_values):
    assert learn_values(arrays) == pytest.approx([3, 2, 1], abs=1e-5)


@pytest.mark.parametrize("overrides", [[], ["algo=lstd", "algo.lam=0.5"]])
def test_interleaved_rows_are_rejected(overrides, learn_values):
    with pytest.raises(deepvfa.InputError, match="add the array 'episode'"):
        learn_values(INTERLEAVED, *overrides)


def test_interleaved_blocks_with_few_gaps_are_rejected(learn_values):
    with pytest.raises(deepvfa.InputError, match="add the array 'episode'"):
        learn_values(select_rows(INTERLEAVED, np.lexsort((STEP, ENV_INDEX, STEP // 10))))


def test_episode_boundary_ends_rows_that_look_continuous():
    arrays = select_rows(INTERLEAVED, [0, 2, 4]) | {"episode": [7, 8, 8]}
    assert DatasetLoader().load_columns("", None, "cpu", False, {"data": arrays})[0]["done"].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"step": STEP}, "needs the array 'episode'"),
        ({"step": STEP, "episode": np.zeros(60, int)}, "rows 0 and 1 both have episode 0 and step 0"),
        ({"episode": [0, 1]}, r"episode should have shape \[60\]"),
        ({"reward": np.ma.masked_array(np.ones(60), STEP == 2)}, "reward is masked in row 4"),
        ({"observation": list(np.ma.masked_array(STATE, STEP == 2)[:, None])}, "observation is masked in row 4"),
    ],
)
def test_invalid_array_is_rejected(arrays, message):
    with pytest.raises(deepvfa.InputError, match=message):
        DatasetLoader().load_columns("", None, "cpu", False, {"data": INTERLEAVED | arrays})
