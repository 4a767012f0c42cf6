"""Signals and Slurm requeues. A run saves before it exits, and a killed run resumes from its last archive."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

import deepvfa
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive
from deepvfa.runs.tensorboard_log import list_event_files, read_scalars
from deepvfa.sweeps.pool import WorkerPool
from deepvfa.training.monitor import RunMonitor
from tests.support.outputs import read_scalar_series, read_statuses
from tests.support.processes import fork_process, wait_until
from tests.support.resume import DQN_OVERRIDES, assert_final_states_equal

pytestmark = pytest.mark.slow

# Two jobs in one batch, which saves at steps 10, 20 and 30.
SAVING_SWEEP_OVERRIDES = [
    *DQN_OVERRIDES,
    *("steps=30", "log_every=10", "eval.every=20", "resume.every_seconds=0", "seed=0,1", "hydra.launcher.workers=1"),
]


@pytest.fixture(scope="module")
def uninterrupted_jobs(tmp_path_factory):
    return deepvfa.run_sweep(*SAVING_SWEEP_OVERRIDES, sweep_dir=tmp_path_factory.mktemp("uninterrupted"))


@contextmanager
def use_signal_handler(signal_number, handler):
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


def list_archive_steps(run_directory):
    return [archive.steps for archive in ResumeArchive.list_archives(RunDirectory(run_directory))]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGUSR1], ids=lambda number: number.name)
def test_termination_signal_saves_archive_and_sets_exit_code(signal_number, run_cli, send_signal_at_step, tmp_path):
    send_signal_at_step(60, signal_number)
    assert run_cli("train", *DQN_OVERRIDES, "hydra.run.dir=run").code == 128 + signal_number
    assert list_archive_steps(tmp_path / "run") == [62]


def test_previous_signal_handler_is_called_after_save(send_signal_at_step, tmp_path):
    """submitit installs such a handler, which either requeues the job or returns."""
    recorded_steps, run_directory = [], tmp_path / "run"
    with use_signal_handler(signal.SIGUSR2, lambda *_: recorded_steps.extend(list_archive_steps(run_directory))):
        send_signal_at_step(60, signal.SIGUSR2)
        run = deepvfa.train(*DQN_OVERRIDES, run_dir=run_directory)
    assert (run.status, recorded_steps) == ("finished", [62])


def test_killed_run_releases_lock_and_resumes_with_continuous_curves(tmp_path):
    run_directory, marker_path = tmp_path / "run", tmp_path / "blocked"

    def save_and_later_block(progress):
        if progress.steps == 40:
            signal.raise_signal(signal.SIGUSR2)
        elif progress.steps == 80:
            marker_path.touch()
            time.sleep(60)

    def train_run():
        signal.signal(signal.SIGUSR2, lambda *_: None)  # so that the run continues after it has saved
        deepvfa.train(*DQN_OVERRIDES, run_dir=run_directory, callback=save_and_later_block)

    with fork_process(train_run):
        wait_until(marker_path.exists)
        with pytest.raises(deepvfa.InputError, match="in use by another process"):
            deepvfa.resume(run_directory)
    assert list_archive_steps(run_directory) == [40]
    assert read_scalars(run_directory, ["train/lr"])["train/lr"][-1, 0] == 80
    run = deepvfa.resume(run_directory)
    assert_final_states_equal(run.path, deepvfa.train(*DQN_OVERRIDES, run_dir=tmp_path / "uninterrupted").path)
    assert [step for step, _ in read_scalar_series(run, "train/lr")] == [10, *range(20, 121, 20)]
    assert len(list_event_files(run.path)) == len(list_archive_steps(run_directory)) == 2


@pytest.mark.parametrize("step", [10, 20, 30])
def test_job_batch_resumes_from_common_step_when_killed_during_save(
    step, uninterrupted_jobs, run_cli, tmp_path, monkeypatch
):
    save_resume_archive = RunMonitor.save_resume_archive

    def exit_on_save(monitor, job_batch_names):
        if monitor.run_index == 1 and monitor._loop.steps == step:
            wait_until(lambda: step in list_archive_steps(tmp_path / "sweep/0"))  # another thread saves that run
            os._exit(0)  # the sweep does not retry after exit code 0
        save_resume_archive(monitor, job_batch_names)

    with monkeypatch.context() as patch:
        patch.setattr(RunMonitor, "save_resume_archive", exit_on_save)
        assert run_cli("train", "-m", *SAVING_SWEEP_OVERRIDES, "hydra.sweep.dir=sweep").code == 1
    assert run_cli("resume", "sweep").code == 0
    for expected_run in uninterrupted_jobs:
        run_directory = tmp_path / "sweep" / expected_run.path.name
        assert_final_states_equal(run_directory, expected_run.path)
        assert (f"from step {step - 10}" in (run_directory / "train.log").read_text()) == (step > 10)


def test_killed_job_reports_last_saved_step(run_cli, tmp_path, monkeypatch):
    check_interval = RunMonitor.check_interval

    def exit_after_step_60(monitor, *arguments):
        if monitor._loop.steps > 60:
            os._exit(9)
        return check_interval(monitor, *arguments)

    monkeypatch.setattr(RunMonitor, "check_interval", exit_after_step_60)
    assert run_cli("train", "-m", *DQN_OVERRIDES, "resume.every_seconds=0", "hydra.sweep.dir=sweep").code == 1
    run = deepvfa.Run.from_directory(tmp_path / "sweep/0")
    assert (run.status, run.summary["steps"]) == ("failed", 60)


def test_ignored_sighup_does_not_stop_sweep(run_cli, tmp_path, monkeypatch):
    check_interval = RunMonitor.check_interval

    def raise_sighup(*arguments):
        signal.raise_signal(signal.SIGHUP)
        return check_interval(*arguments)

    monkeypatch.setattr(RunMonitor, "check_interval", raise_sighup)
    with use_signal_handler(signal.SIGHUP, signal.SIG_IGN):
        run_cli("train", "-m", *DQN_OVERRIDES, "hydra.sweep.dir=sweep")
    assert read_statuses(tmp_path / "sweep") == ["finished"]


def test_second_sigint_kills_blocked_worker(run_cli, monkeypatch):
    recorded_workers, terminate_workers = [], WorkerPool._terminate_workers

    def block_forever(*_):
        # The pool answers the first SIGINT with SIGTERM, whose handler sends the second.
        signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getppid(), signal.SIGINT))
        os.kill(os.getppid(), signal.SIGINT)
        for _ in range(6000):  # the SIGTERM is raised in another thread, so it does not interrupt a long sleep
            time.sleep(0.01)

    def spy_terminate_workers(pool):
        recorded_workers.extend(pool._active_workers.values())
        terminate_workers(pool)

    monkeypatch.setattr(RunMonitor, "check_interval", block_forever)
    monkeypatch.setattr(WorkerPool, "_terminate_workers", spy_terminate_workers)
    with use_signal_handler(signal.SIGINT, signal.default_int_handler):
        exit_code = run_cli("train", "-m", *DQN_OVERRIDES).code
    (worker,) = recorded_workers
    worker.process.join(20)
    assert (exit_code, worker.process.exitcode) == (130, -signal.SIGKILL)


@pytest.mark.parametrize("sweep_arguments", [[], ["-m", "seed=0,1", "hydra.launcher.workers=1"]], ids=["run", "sweep"])
def test_requeued_slurm_job_resumes_in_same_directory(
    sweep_arguments, run_cli, send_signal_at_step, tmp_path, monkeypatch
):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    send_signal_at_step(60, signal.SIGTERM, get_pid=os.getppid if sweep_arguments else os.getpid)
    assert run_cli("train", *DQN_OVERRIDES, *sweep_arguments).code == 143
    send_signal_at_step.cancel()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert run_cli("train", *DQN_OVERRIDES, *sweep_arguments).code == 0
    (output_directory,) = tmp_path.glob("runs/*")
    logs = [path.read_text() for path in output_directory.rglob("train.log")]
    assert logs and all("from step 62" in log and "Run finished" in log for log in logs)


def test_requeued_slurm_job_finds_finished_run_with_pretrained_features(run_cli, tmp_path, monkeypatch):
    arguments = ["train", "algo=lstd", "env=acrobot", "algo.features=dqn_acrobot", "steps=64", "eval.states=0"]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert run_cli(*arguments).code == 0
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "nothing is left to do" in run_cli(*arguments).err
    assert len(list(tmp_path.glob("runs/*"))) == 1
