"""Training and evaluation on Atari."""

import ale_py
import numpy as np
import pytest
import torch

import deepvfa
from deepvfa.core.rng import derive_seeds
from deepvfa.envs.host.atari import AtariHostEnv
from tests.support.configs import make_config
from tests.support.loops import make_loop
from tests.support.outputs import load_final_theta
from tests.support.replay import get_stored_transitions
from tests.support.workloads import SHORT_SCHEDULE_OVERRIDES, SMALL_ATARI_OVERRIDES

pytestmark = pytest.mark.slow

ATARI_OVERRIDES = ["env=atari", "num_envs=2", "algo.replay_capacity=1000", "network.hidden=[16]", "algo.batch_size=4"]


def test_buffer_stores_clipped_rewards_and_metrics_report_raw_return():
    overrides = [*ATARI_OVERRIDES, "env.game=space_invaders", "env.protocol=noop", "num_envs=1"]
    loop = make_loop(*overrides)
    (metrics,) = loop.run_steps(1000)
    _, episode_return, length = metrics.episodes[0].astype(int)
    transitions = get_stored_transitions(loop)

    reference_env = make_config(*overrides).env.build_host_env(1)
    reference_env.reset(derive_seeds(0, "environment"))
    actions = transitions.action[:length].numpy()
    raw_rewards = np.array([reference_env._games.step(np.array([action]))[1][0] for action in actions])
    assert raw_rewards.max() > 1
    assert episode_return == raw_rewards.sum()
    assert transitions.reward[:length].tolist() == np.sign(raw_rewards).tolist()
    assert transitions.terminated[:length].sum() == 3
    assert transitions.done[:length].sum() == 1


def test_evaluation_reports_raw_return_of_whole_game(train_short_run):
    overrides = ["env.game=space_invaders", "env.protocol=noop", "steps=2", "eval.episodes=1"]
    run = train_short_run(*ATARI_OVERRIDES, *overrides)
    policy, result = deepvfa.load(run.path), run.summary["scores"]["final"]
    env = ale_py.AtariVectorEnv("space_invaders", 1, noop_max=31, use_fire_reset=False, reward_clipping=False)
    observation, _ = env.reset(seed=derive_seeds(0, "evaluation")[0] % 2**31)
    episode_return, is_game_over = 0, False
    while not is_game_over:
        observation, reward, is_game_over, _, _ = env.step(np.array([policy.act(observation[0])]))
        episode_return += reward[0]
    assert result["mean"] == episode_return > 0
    assert result["protocol"] == policy.score["protocol"] == run.summary["protocol"] == "noop"


def test_evaluation_ends_at_max_frames_when_policy_never_fires(train_short_run):
    run = train_short_run(*ATARI_OVERRIDES, "env.game=breakout", "env.max_frames=200", "steps=2", "algo.lr=0")
    assert run.summary["scores"]["final"]["returns"] == [0, 0]
    assert run.summary["protocol"] == "sticky, max_frames=200"


@pytest.mark.parametrize(
    ("mode", "overrides", "capacity"),
    [
        pytest.param("eager", ATARI_OVERRIDES, 100, id="eager"),
        pytest.param("traced", ATARI_OVERRIDES, 100, id="traced"),
        pytest.param(
            "compiled",
            [*SMALL_ATARI_OVERRIDES, *SHORT_SCHEDULE_OVERRIDES],  # the program of test_execution_modes.py
            64,
            id="compiled",
            marks=pytest.mark.compile,
        ),
    ],
)
def test_buffer_reconstructs_frame_stacks_of_emulator(mode, overrides, capacity, monkeypatch):
    recorded_results, step_wait = [], AtariHostEnv.step_wait

    def spy_step_wait(env):
        recorded_results.append(step_wait(env))
        return recorded_results[-1]

    monkeypatch.setattr(AtariHostEnv, "step_wait", spy_step_wait)
    loop = make_loop(
        *overrides, "env.max_frames=100", "env.protocol=noop", f"algo.replay_capacity={capacity}", mode=mode
    )
    num_envs = loop.stepper.num_envs
    loop.run_steps(80 * num_envs)
    transitions = get_stored_transitions(loop)
    observations, final_observations, is_done = (
        torch.tensor(np.concatenate([getattr(result, field) for result in recorded_results]))
        for field in ("observation", "final_observation", "done")
    )
    next_observations = torch.where(is_done[:, None, None, None], final_observations, observations)
    assert transitions.done.sum() >= 4
    # The emulator is one step ahead of the buffer.
    assert torch.equal(transitions.observation, observations[: -2 * num_envs][-capacity:])
    assert torch.equal(transitions.next_observation, next_observations[:-num_envs][-capacity:])


def test_parameters_are_determined_by_seed(train_short_run):
    overrides = [*ATARI_OVERRIDES, "env.protocol=noop", "steps=80", "eval.episodes=0"]
    theta, repeated_theta, other_theta = (
        load_final_theta(train_short_run(*overrides, f"seed={seed}")) for seed in (0, 0, 1)
    )
    assert torch.equal(theta, repeated_theta)
    assert not torch.equal(theta, other_theta)
