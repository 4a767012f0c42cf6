"""The emulator and its protocols. `integration/test_atari.py` trains on it."""

import os

import ale_py
import gymnasium
import numpy as np
import pytest
import torch

from deepvfa.envs.host.atari import AtariHostEnv, AtariProtocol
from tests.support.configs import make_config

gymnasium.register_envs(ale_py)

DETERMINISTIC_PROTOCOL = AtariProtocol(sticky_probability=0, noop_max=0, terminal_on_life_loss=False)


def make_host_env(*overrides):
    """Return one Atari environment, reset with seed 0."""
    env = make_config("env=atari", *overrides).env.build_host_env(1)
    env.reset([0])
    return env


def step_env(env, *actions):
    env.step_async(np.array(actions))
    return env.step_wait()


def run_episode(env, action=None):
    """Repeat `action` (default: random actions) until done. Return each `StepResult` and the life count after it."""
    rng, results, life_counts = np.random.default_rng(0), [], []
    while not (results and results[-1].done):
        results.append(step_env(env, action or rng.integers(env.env_spec.num_actions)))
        life_counts.append(int(env._lives[0]))
    return results, life_counts


def count_threads():
    return len(os.listdir("/proc/self/task"))  # noqa: PTH208


@pytest.mark.slow
@pytest.mark.parametrize("frame_skip", [4, 1])
def test_frames_match_gymnasium_emulator(frame_skip):
    env = AtariHostEnv("breakout", 1, DETERMINISTIC_PROTOCOL, frame_skip, 108_000)
    reference_env = gymnasium.make("BreakoutNoFrameskip-v4", obs_type="grayscale")
    env.reset([0])
    reference_env.reset(seed=0)
    for action in [1] + [2] * 6 + [3] * 12:
        screens = [reference_env.step(action)[0] for _ in range(frame_skip)]
        pooled_screen = torch.tensor(np.max(screens[-2:], axis=0)).float()
        # Area averaging from 210x160 to 84x84 is exact after repeating rows twice and columns 21 times.
        expected = pooled_screen.repeat_interleave(2, 0).repeat_interleave(21, 1).view(84, 5, 84, 40).mean((1, 3))
        np.testing.assert_allclose(step_env(env, action).observation[0, -1], expected, atol=1)


def test_noop_protocol_terminates_on_life_loss_without_reset():
    results, life_counts = run_episode(make_host_env("env.game=breakout", "env.protocol=noop"))
    assert [count for result, count in zip(results, life_counts, strict=True) if result.terminated] == [4, 3, 2, 1, 5]


def test_sticky_protocol_terminates_only_on_game_over():
    results, _ = run_episode(make_host_env("env.game=breakout"))
    assert [index for index, result in enumerate(results) if result.terminated] == [len(results) - 1]


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "has_fixed_start"), [("sticky", True), ("noop", False)])
def test_protocol_randomizes_either_start_or_actions(protocol, has_fixed_start):
    env = make_config("env=atari", f"env.protocol={protocol}").env.build_host_env(4)
    start_frames = env._games.reset(seed=0)[1]["episode_frame_number"]
    assert (len(np.unique(start_frames)) == 1) == has_fixed_start
    for step_index in range(60):
        result = step_env(env, *[2 + step_index // 2 % 2] * 4)
    assert len(np.unique(result.observation, axis=0)) > 1


@pytest.mark.parametrize("protocol", ["sticky", "noop"])
def test_max_frames_counts_across_lives_and_truncates(protocol):
    env = make_host_env("env.game=breakout", f"env.protocol={protocol}", "env.max_frames=400")
    results, _ = run_episode(env, action=1)
    assert 99 <= len(results) <= 101
    assert not results[-1].terminated
    assert any(result.terminated for result in results) == (protocol == "noop")


def test_reset_restarts_game_that_ends_during_noops():
    protocol = AtariProtocol(sticky_probability=0, noop_max=6000, terminal_on_life_loss=True)
    env = AtariHostEnv("pong", 1, protocol, 4, 108_000)
    env.reset([0])
    _, _, terminated, truncated, info = env._games.step(np.array([0]))
    assert info["frame_number"] > info["episode_frame_number"], "no game ended during the no-ops"
    assert not (terminated or truncated or step_env(env, 0).done)


def test_step_raises_value_error_for_out_of_range_action():
    """The emulator would block forever on such an action."""
    with pytest.raises(ValueError, match="actions must lie in"):
        make_host_env().step_async(np.array([6]))


@pytest.mark.parametrize("game", ["MsPacman", "ms_pacman", "mspacman"])
def test_game_name_ignores_case_and_underscores(game):
    assert make_config("env=atari", f"env.game={game}").env.game == "ms_pacman"


@pytest.mark.slow
def test_emulator_thread_count_is_limited_to_pytorch_thread_count():
    initial_thread_count = count_threads()
    env = make_config("env=atari").env.build_host_env(4)
    assert count_threads() - initial_thread_count <= torch.get_num_threads() == 1
    env.close()
