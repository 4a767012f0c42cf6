"""A resumed run or sweep gives the result of an uninterrupted one."""

import os
import shutil

import numpy as np
import pytest
import torch

import deepvfa
from deepvfa.runs.directory import RunDirectory
from tests.support.configs import make_toy_env_overrides
from tests.support.datasets import make_random_dataset
from tests.support.outputs import load_final_theta, read_scalar_series, read_statuses
from tests.support.resume import (
    COMMON_OVERRIDES,
    DQN_OVERRIDES,
    REPLAY_OVERRIDES,
    assert_final_states_equal,
    train_until_interrupted,
)

ALGORITHM_OVERRIDES = {
    "dqn": [
        *REPLAY_OVERRIDES,
        "algo.target_every=14",
        "network.normalize=true",
        "algo.normalize_rewards=true",
        "save_transitions=true",
    ],
    "rainbow": [*REPLAY_OVERRIDES, "algo.target_every=14"],
    "pqn": ["algo.rollout=8", "algo.minibatches=2", "algo.epochs=1"],
    "sarsa": REPLAY_OVERRIDES,
    "greedy_gq": ["algo.update_every=6"],
    "qrc_lambda": ["network.hidden=[8]"],
    "tdc": ["env=baird"],
    "monte_carlo": ["env=random_walk", "env.policy_right=0.7"],
    "true_online_td": ["env=boyan", "num_envs=1"],
    "residual_gradient": ["env=random_walk"],
    "lstd": ["algo.lam=0.5", "algo.iterations=6", "env=boyan", "algo.recursive=true", "algo.ridge=1"],
    "lspi": ["algo.iterations=3", "network=rbf", "network.centres=3", "env=mountain_car", "eval.episodes=0"],
    "fqi": ["algo.iterations=6", "algo.updates=2", "network.hidden=[8]"],
}
CHECKSUM_MESSAGE = "the checksum of .* pass the original inputs"
FULL_BATCH_ALGORITHMS = {"lstd", "lspi", "fqi"}
CONSTANT_LR_OVERRIDES = [*DQN_OVERRIDES, "algo.lr_end_factor=1"]


def make_overrides(algo):
    return [*COMMON_OVERRIDES, f"algo={algo}", *ALGORITHM_OVERRIDES[algo]]


def load_transitions(run_directory):
    return dict(np.load(run_directory / "transitions.npz"))


def read_modification_times(sweep_directory):
    return {path: path.stat().st_mtime_ns for path in sweep_directory.glob("*/*")}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGORITHM_OVERRIDES)
def test_resumed_run_is_bitwise_identical(algo, send_signal_at_step, tmp_path):
    overrides, step = make_overrides(algo), 0 if algo in FULL_BATCH_ALGORITHMS else 60
    uninterrupted_run = deepvfa.train(*overrides, run_dir=tmp_path / "uninterrupted")
    run_directory = train_until_interrupted(tmp_path / "run", send_signal_at_step, *overrides, step=step)
    assert deepvfa.Run.from_directory(run_directory).status == "interrupted"
    assert step < deepvfa.load(run_directory).steps <= step + 2
    moved_directory = shutil.move(run_directory, tmp_path / "déplacé")
    assert deepvfa.resume(moved_directory).status == "finished"
    assert_final_states_equal(moved_directory, uninterrupted_run.path)
    if "save_transitions=true" in overrides:
        np.testing.assert_equal(load_transitions(moved_directory), load_transitions(uninterrupted_run.path))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["rainbow", "pqn", "qrc_lambda", "tdc", "monte_carlo"])
def test_resumed_sweep_is_bitwise_identical(algo, run_cli, send_signal_at_step, tmp_path):
    arguments = ["train", "-m", *make_overrides(algo), "steps=80", "seed=range(4)"]
    arguments += ["hydra.launcher.workers=1", "hydra.launcher.batch_size=2"]
    sweep_directory = tmp_path / "sweep"
    run_cli(*arguments, "hydra.sweep.dir=uninterrupted")
    send_signal_at_step(60, get_pid=os.getppid)
    assert run_cli(*arguments, "hydra.sweep.dir=sweep").code == 130
    assert read_statuses(sweep_directory) == ["interrupted"] * 2  # the second job batch has not started
    send_signal_at_step.cancel()
    assert run_cli("resume", "sweep").code == 0
    for job_name in "0123":
        assert_final_states_equal(sweep_directory / job_name, tmp_path / "uninterrupted" / job_name)
    modification_times = read_modification_times(sweep_directory)
    assert "4 finished" in run_cli("resume", "sweep").out
    assert read_modification_times(sweep_directory) == modification_times


@pytest.mark.slow
def test_steps_override_extends_finished_run(train_short_run):
    extended_run = deepvfa.resume(train_short_run(*CONSTANT_LR_OVERRIDES, "steps=80").path, steps=120)
    assert_final_states_equal(extended_run.path, train_short_run(*CONSTANT_LR_OVERRIDES).path)


@pytest.mark.slow
def test_steps_override_extends_learning_rate_schedule(train_short_run):
    run = train_short_run(*DQN_OVERRIDES, "steps=80")
    previous_theta = load_final_theta(run)
    extended_run = deepvfa.resume(run.path, "steps=1.6e2")
    assert dict(read_scalar_series(extended_run, "train/lr"))[120] == pytest.approx(1e-3 / 4)
    assert not torch.equal(load_final_theta(extended_run), previous_theta)


@pytest.mark.slow
def test_steps_override_applies_to_pending_sweep_jobs(run_cli, send_signal_at_step):
    run_cli("train", "-m", *DQN_OVERRIDES, "algo.batch_size=4,5", "hydra.launcher.workers=1", "hydra.sweep.dir=sweep")
    send_signal_at_step(140, get_pid=os.getppid)
    assert run_cli("resume", "sweep", "steps=200").code == 130
    send_signal_at_step.cancel()
    assert [run.summary["steps"] for run in deepvfa.resume("sweep")] == [200, 200]


@pytest.mark.slow
def test_repeatedly_resumed_run_is_bitwise_identical(train_short_run):
    run = train_short_run(*CONSTANT_LR_OVERRIDES, "steps=40")
    for steps in (80, 120, 160):
        deepvfa.resume(run.path, steps=steps)
    assert_final_states_equal(run.path, train_short_run(*CONSTANT_LR_OVERRIDES, "steps=160").path)


@pytest.mark.slow
@pytest.mark.parametrize("use_subprocesses", [False, True])
def test_resume_truncates_open_episodes_of_host_environment(use_subprocesses, send_signal_at_step, tmp_path):
    overrides = [*DQN_OVERRIDES, *make_toy_env_overrides("Counter", terminate_at=50, max_episode_steps=50)]
    overrides += [f"env.subprocesses={use_subprocesses}", "num_envs=1", "save_transitions=true"]
    run_directory = train_until_interrupted(tmp_path / "run", send_signal_at_step, *overrides)
    with pytest.raises(deepvfa.InputError, match=r"toy_envs:Counter-v0.*--trust"):
        deepvfa.resume(run_directory)
    run = deepvfa.resume(run_directory, trust=True)
    columns = load_transitions(run.path)
    assert columns["observation"][:, 0].tolist() == [*range(50), *range(12), *range(50), *range(8)]
    assert (columns["next_observation"] == columns["observation"] + 1).all()
    assert columns["terminated"].nonzero()[0].tolist() == [49, 111]
    assert columns["truncated"].nonzero()[0].tolist() == [61, 119]
    assert read_scalar_series(run, "train/return") == [(50, 50), (112, 50)]  # without the truncated episode


@pytest.mark.slow
def test_resume_keeps_atari_frames_and_starts_new_frame_stack(send_signal_at_step, tmp_path):
    overrides = [*DQN_OVERRIDES, "env=atari", "num_envs=1", "steps=24", "algo.warmup_steps=99"]
    overrides += ["eval.episodes=0", "save_transitions=true"]
    uninterrupted_run = deepvfa.train(*overrides, run_dir=tmp_path / "uninterrupted")
    run_directory = train_until_interrupted(tmp_path / "run", send_signal_at_step, *overrides, "log_every=10", step=10)
    stacks = load_transitions(deepvfa.resume(run_directory).path)["observation"]
    assert (stacks[:12] == load_transitions(uninterrupted_run.path)["observation"][:12]).all()
    assert [stack.any(axis=(1, 2)).sum() for stack in stacks[11:17]] == [4, 1, 2, 3, 4, 4]  # nonzero frames


@pytest.mark.slow
def test_resume_without_replay_warns_refills_buffer_and_keeps_epsilon(send_signal_at_step, tmp_path, capsys):
    overrides = [*DQN_OVERRIDES, "resume.replay=false", "algo.epsilon_steps=20"]
    run = deepvfa.resume(train_until_interrupted(tmp_path / "run", send_signal_at_step, *overrides))
    assert "Replay was not saved" in capsys.readouterr().err
    assert run.summary["updates"] == (120 - 2 * 10) // 2  # two warm-ups of 10 steps
    assert dict(read_scalar_series(run, "train/epsilon"))[80] == pytest.approx(0.1)


@pytest.mark.gpu
@pytest.mark.parametrize(("train_device", "resume_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_run_resumes_on_other_device(train_device, resume_device, send_signal_at_step, tmp_path):
    overrides = [*DQN_OVERRIDES, f"device={train_device}"]
    run_directory = train_until_interrupted(tmp_path / "run", send_signal_at_step, *overrides)
    run = deepvfa.resume(run_directory, device=resume_device)
    uninterrupted_run = deepvfa.train(*DQN_OVERRIDES, run_dir=tmp_path / "uninterrupted")
    torch.testing.assert_close(load_final_theta(run), load_final_theta(uninterrupted_run), atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.compile
def test_run_resumes_in_other_execution_mode(send_signal_at_step, tmp_path):
    # All sizes are the defaults, so this uses the program of the default command.
    overrides = ["steps=1600", "device=cpu", "eval.episodes=0", "algo.warmup_steps=1408", "log_every=1504"]
    expected_theta = load_final_theta(deepvfa.train(*overrides, "compile=true", run_dir=tmp_path / "uninterrupted"))
    for compile_train, compile_resume in [(True, True), (True, False), (False, True)]:
        run_directory = tmp_path / f"{compile_train}-{compile_resume}"
        train_until_interrupted(run_directory, send_signal_at_step, *overrides, f"compile={compile_train}", step=1504)
        run = deepvfa.resume(run_directory, compile=compile_resume)
        assert run.summary["compiled"] == compile_resume
        tolerance = 0 if compile_train == compile_resume else 1e-4
        torch.testing.assert_close(load_final_theta(run), expected_theta, atol=tolerance, rtol=0)


def test_resume_raises_input_error_when_network_config_changed(train_short_run):
    run = train_short_run(*CONSTANT_LR_OVERRIDES, "steps=40")
    config_path = run.path / "config.yaml"
    config_path.write_text(config_path.read_text().replace("- 8\n", "- 9\n"))
    with pytest.raises(deepvfa.InputError, match="does not fit config"):
        deepvfa.resume(run.path, steps=200)


def test_resume_raises_input_error_when_policy_changed(train_short_run):
    run = train_short_run("algo=td", "env=acrobot", "policy=dqn_acrobot", "eval.states=0", "steps=4")
    with pytest.raises(deepvfa.InputError, match=CHECKSUM_MESSAGE):
        deepvfa.resume(run.path, steps=8, policy="greedy_gq_acrobot")


def test_resume_requires_same_data_arrays(tmp_path):
    columns = make_random_dataset(50, 2)
    run = deepvfa.train(algo="td", data=columns, steps=64, run_dir=tmp_path / "run")
    for overrides, message in [
        ({}, "pass it again, as data="),
        ({"data": make_random_dataset(50, 2, seed=1)}, CHECKSUM_MESSAGE),
    ]:
        with pytest.raises(deepvfa.InputError, match=message):
            deepvfa.resume(run.path, steps=128, **overrides)
        assert deepvfa.Run.from_directory(run.path) == run
        assert RunDirectory(run.path).read_config()["steps"] == 64
    assert deepvfa.resume(run.path, steps=128, data=columns).summary["steps"] == 128


def test_resume_accepts_data_arrays_instead_of_file(tmp_path):
    np.savez(dataset_path := tmp_path / "dataset.npz", **make_random_dataset(50, 2))
    run = deepvfa.train(algo="td", data=dataset_path, steps=64, run_dir=tmp_path / "run")
    with pytest.raises(deepvfa.InputError, match=CHECKSUM_MESSAGE):
        deepvfa.resume(run.path, steps=128, data=make_random_dataset(50, 2, seed=1))
    dataset_path.unlink()
    assert deepvfa.resume(run.path, steps=128, data=make_random_dataset(50, 2)).summary["steps"] == 128
