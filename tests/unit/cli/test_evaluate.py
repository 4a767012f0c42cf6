"""The output and errors of `deepvfa evaluate`. `integration/test_videos.py` covers its videos."""

import re

import pytest

from tests.support.configs import make_toy_env_overrides


def test_evaluate_prints_mean_interval_and_protocol(run_cli):
    output = run_cli("evaluate", "dqn_acrobot", "--episodes", "5", "eval.epsilon=0.05").out
    mean, low, high = map(float, re.search(r"mean +(\S+) .*interval (\S+) to (\S+)\)", output).groups())
    assert low < mean < high and mean > -150
    assert "Acrobot-v1" in output and "gymnasium, epsilon 0.05" in output and "episodes  5" in output


@pytest.mark.parametrize(
    ("train_overrides", "arguments", "message"),
    [
        (["algo=td", "eval.states=0"], [], "learns state values"),
        ([], ["algo.lr=1"], "cannot change here"),
        ([], ["env=acrobot"], "was trained for"),
        ([], ["--episodes", "0"], "at least 1"),
        (make_toy_env_overrides("Counter"), [], "--trust"),
        (make_toy_env_overrides("Counter"), ["--trust", "--video"], "cannot be"),
        (["env=random_walk"], ["--video"], "does not support rendering"),
    ],
)
def test_evaluate_prints_error_for_invalid_input(
    train_overrides, arguments, message, run_cli, train_short_run, tmp_path
):
    result = run_cli("evaluate", train_short_run(*train_overrides, "steps=1").path, *arguments)
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "videos").exists()


def test_evaluate_imports_environment_from_working_directory(run_cli, tmp_path):
    entry_point = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "local_envs.py").write_text(
        f"import gymnasium\ngymnasium.register('Local-v0', '{entry_point}', max_episode_steps=7)"
    )
    result = run_cli("evaluate", "dqn_cartpole", "env=gymnasium", "env.id=local_envs:Local-v0", "--episodes", "1")
    assert "mean      7\n" in result.out
