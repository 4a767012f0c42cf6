"""Fixtures and marker handling for the whole test suite."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

import deepvfa
from deepvfa.cli import main as cli
from deepvfa.engine import cpu_aot, private_api
from deepvfa.training.loop import TrainingLoop
from tests.support import REPOSITORY_ROOT
from tests.support.configs import make_toy_env_overrides

# Applies only to the C++ wrapper around compiled kernels, where optimization takes time and changes no result.
os.environ["AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL"] = "O0"
# Slower for the few programs of one run, but it halves the compile time of the many programs of the tests.
cpu_aot.PRECOMPILE_HEADERS = True

SHORT_RUN_OVERRIDES = ["steps=200", "num_envs=1", "eval.episodes=2", "device=cpu", "progress=false"]
MARKED_TEST_TIMEOUT_SECONDS = 600
SIGNAL_TIMEOUT_SECONDS = 20


def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.get_closest_marker, ("slow", "compile", "gpu"))):
            item.add_marker(pytest.mark.timeout(MARKED_TEST_TIMEOUT_SECONDS))
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session", autouse=True)
def _configure_process(tmp_path_factory):
    """Use a temporary compilation cache and one thread, and let subprocesses import `tests.support`."""
    # All pytest-xdist workers share the parent directory, so each program is compiled once.
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    os.environ["DEEPVFA_CACHE"] = str(shared_directory / "cache")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # so that CUDA matches the CPU within float32 tolerance
    private_api.import_dynamo()
    gc.freeze()  # scanning the imported objects again and again would take a tenth of the tests' time
    yield
    gc.unfreeze()


@pytest.fixture
def float64():
    """Make float64 the default dtype for one test."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capfd):
    """Return a function that runs the CLI in `tmp_path` and returns its exit `code`, `out` and `err`.

    It runs in this process, which avoids importing PyTorch again.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["deepvfa"])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_command(*arguments):
        capfd.readouterr()
        try:
            exit_code = cli.main(list(map(str, arguments)))
        except SystemExit as system_exit:
            exit_code = system_exit.code
        stdout, stderr = capfd.readouterr()
        return SimpleNamespace(code=exit_code or 0, out=stdout, err=stderr)

    return run_command


@pytest.fixture
def run_cli_subprocess(tmp_path):
    """Return a function that runs `python *program *arguments` in `tmp_path` and returns the `CompletedProcess`."""

    def run_command(*arguments, program=("-m", "deepvfa"), **environment_variables):
        return subprocess.run(
            [sys.executable, *program, *arguments],
            cwd=tmp_path,
            env=os.environ | environment_variables,
            capture_output=True,
            text=True,
        )

    return run_command


@pytest.fixture
def train_short_run(tmp_path):
    """Return a function that trains with `SHORT_RUN_OVERRIDES` and its `overrides`, in a new run directory."""
    run_indices = itertools.count()

    def train_run(*overrides):
        defaults = list(SHORT_RUN_OVERRIDES)
        if not any(override.startswith("algo=") for override in overrides):
            defaults += ["algo.warmup_steps=50", "algo.update_every=2"]
        return deepvfa.train(*defaults, *overrides, run_dir=tmp_path / f"run{next(run_indices)}")

    return train_run


@pytest.fixture(scope="session")
def offset_policy_path(tmp_path_factory):
    """Return the quoted path of a run whose greedy policy is optimal in `OffsetEnv`."""
    overrides = [*SHORT_RUN_OVERRIDES, *make_toy_env_overrides("Offset"), "algo.warmup_steps=50", "algo.update_every=2"]
    overrides += ["network=linear", "optimizer=sgd", "algo.lr=0.5", "algo.epsilon_end=1"]
    return f"'{deepvfa.train(*overrides, run_dir=tmp_path_factory.mktemp('offset_policy')).path}'"


@pytest.fixture
def send_signal_at_step(monkeypatch):
    """Return a function that schedules one signal for when the training loop passes `step`.

    The process that runs the loop (this one, or a forked worker) sends `signal_number` to `get_pid()`.
    The function's `cancel()` removes a signal that this process has not sent.
    """
    original_run_steps = TrainingLoop.run_steps
    # A shell's background job starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def cancel_signal():
        monkeypatch.setattr(TrainingLoop, "run_steps", original_run_steps)

    def schedule_signal(step, signal_number=signal.SIGINT, get_pid=os.getpid):
        def run_steps_with_signal(loop, env_steps, pending_signals=(), idle_fn=None):
            is_learning = "theta" in loop.states[0]["agent"]  # false while a dataset is collected
            if is_learning and loop.steps <= step < loop.steps + env_steps:
                cancel_signal()
                os.kill(get_pid(), signal_number)
                deadline = time.monotonic() + SIGNAL_TIMEOUT_SECONDS
                while not pending_signals:
                    assert time.monotonic() < deadline, f"signal {signal_number} was not received"
                    time.sleep(0.01)
            return original_run_steps(loop, env_steps, pending_signals, idle_fn)

        monkeypatch.setattr(TrainingLoop, "run_steps", run_steps_with_signal)

    schedule_signal.cancel = cancel_signal
    yield schedule_signal
    signal.signal(signal.SIGINT, previous_handler)
