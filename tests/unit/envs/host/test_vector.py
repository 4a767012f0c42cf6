"""Validation of what a Gymnasium environment returns."""

import pytest

import deepvfa
from tests.support.configs import make_toy_env_overrides


@pytest.mark.parametrize("from_step", [1, 20])
@pytest.mark.parametrize(
    ("env_kwargs", "message"),
    [
        ({"observation": "[nan]"}, "observation that is NaN"),
        ({"reward": "inf"}, "reward that is NaN or infinite"),
        ({"observation": "[1,2]"}, r"does not match Box.*its shape is \(2,\); fix the environment"),
        ({"observation": 3, "discrete": True}, r"outside Discrete\(3\)"),
    ],
    ids=["nan_observation", "infinite_reward", "wrong_shape", "outside_discrete_space"],
)
def test_invalid_step_result_raises_input_error(env_kwargs, message, from_step, train_short_run, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message):
        train_short_run(*make_toy_env_overrides("InvalidOutput", from_step=from_step, **env_kwargs))
    assert (tmp_path / "run0").exists() == (from_step > 1)


@pytest.mark.slow
def test_out_of_bounds_observation_warns_once(train_short_run, capsys):
    run = train_short_run(*make_toy_env_overrides("InvalidOutput", observation="[-1]", from_step=2), "eval.every=50")
    assert run.status == "finished"
    assert capsys.readouterr().err.count("outside the bounds of observation_space") == 1
