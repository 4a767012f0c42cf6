"""No process outlives its run, and a second signal ends a hung run but never a save."""

import ctypes
import os
import signal
import subprocess
import time

import psutil
import pytest

import deepvfa
from deepvfa.engine import cpu_aot, private_api
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive
from deepvfa.training import signals
from deepvfa.training.loop import TrainingLoop
from deepvfa.training.monitor import RunMonitor
from tests.support.processes import TIMEOUT_SECONDS, fork_process, is_running, wait_until
from tests.support.resume import DQN_OVERRIDES

pytestmark = pytest.mark.slow

HANG_TIMEOUT_SECONDS = 0.5


@pytest.fixture(params=["run", "sweep"])
def train_fn(request, tmp_path, monkeypatch):
    """A function that trains one run into `tmp_path / "0"`."""
    monkeypatch.setattr(signals, "HANG_TIMEOUT_SECONDS", HANG_TIMEOUT_SECONDS)
    private_api.import_dynamo()
    if request.param == "run":
        return lambda: deepvfa.train(*DQN_OVERRIDES, run_dir=tmp_path / "0")
    return lambda: deepvfa.run_sweep(*DQN_OVERRIDES, sweep_dir=tmp_path)


def send_sigterm_twice(pid):
    os.kill(pid, signal.SIGTERM)
    time.sleep(0.2)  # the kernel merges signals that are pending together
    os.kill(pid, signal.SIGTERM)


def test_second_sigterm_ends_run_that_hangs_in_native_code(train_fn, tmp_path, monkeypatch):
    def hang(*_):
        (tmp_path / "hung").touch()
        ctypes.CDLL(None).system(b"sleep 600")  # it retries after a signal, so no Python handler runs

    monkeypatch.setattr(TrainingLoop, "run_steps", hang)
    with fork_process(train_fn) as process:
        wait_until(lambda: (tmp_path / "hung").exists())
        time.sleep(0.1)
        descendants = psutil.Process(process.pid).children(recursive=True)
        send_sigterm_twice(process.pid)
        process.join(TIMEOUT_SECONDS)
        assert process.exitcode == 128 + signal.SIGTERM
    wait_until(lambda: not any(is_running(descendant.pid) for descendant in descendants))


def test_repeated_sigterm_does_not_abort_save(train_fn, tmp_path, monkeypatch):
    save_resume_archive = RunMonitor.save_resume_archive

    def save_slowly(*arguments):
        if not (tmp_path / "saving").exists():
            (tmp_path / "saving").touch()
            time.sleep(3 * HANG_TIMEOUT_SECONDS)
        save_resume_archive(*arguments)

    monkeypatch.setattr(RunMonitor, "save_resume_archive", save_slowly)
    with fork_process(train_fn) as process:
        wait_until(lambda: (tmp_path / "saving").exists())
        for target in (process, *psutil.Process(process.pid).children()):
            send_sigterm_twice(target.pid)
        process.join(TIMEOUT_SECONDS)
    assert [archive.steps for archive in ResumeArchive.list_archives(RunDirectory(tmp_path / "0"))] == [120]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_compile_children_and_their_compilers_end_with_parent(signal_number, monkeypatch):
    monkeypatch.setattr(private_api, "import_compiler", lambda: None)
    with fork_process(lambda: cpu_aot._run_in_parallel([lambda: subprocess.run(["sleep", "600"])] * 2)) as process:
        wait_until(lambda: len(psutil.Process(process.pid).children(recursive=True)) == 4)
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal_number)
        wait_until(lambda: not any(is_running(descendant.pid) for descendant in descendants))
