import itertools
import multiprocessing
import os
import signal
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest

import deepvfa
from deepvfa.envs.host import workers
from deepvfa.envs.host.vector import SubprocessVectorEnv
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive
from deepvfa.training.signals import TERMINATION_SIGNALS
from tests.support.configs import make_config
from tests.support.scripted_envs import ScriptedEnv, collect_steps, make_env_config

FORK_CONTEXT = multiprocessing.get_context("fork")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda _: 1 / 0, r"raised ZeroDivisionError at .*test_workers.py:\d+: division by zero$"),
        (sys.exit, "raised SystemExit"),
        (lambda _: os._exit(9), "exited with status=9"),
        (lambda _: signal.raise_signal(signal.SIGKILL), "ended by signal 9"),
    ],
)
@pytest.mark.parametrize("method", ["constructor", "step"])
def test_worker_failure_raises_one_line_and_leaves_no_process(method, fail, message):
    env_fn = partial(fail, 0) if method == "constructor" else partial(ScriptedEnv, reward=fail)
    with pytest.raises(deepvfa.InputError, match=message):
        collect_steps(SubprocessVectorEnv(env_fn, 2), [0, 1], 1)
    assert not multiprocessing.active_children()


def test_structured_observations_and_masks_equal_serial_results():
    def make_env():
        space = gymnasium.spaces.Dict(a=gymnasium.spaces.Discrete(5), z=gymnasium.spaces.Box(0, 255, (2, 2), np.uint8))
        env = ScriptedEnv(space, observation=lambda step: {"a": step, "z": np.random.randint(256, size=(2, 2))})
        env.action_masks = lambda: np.array([True, env.np_random.random() < 0.5])
        return env

    serial_results, worker_results = (
        collect_steps(make_env_config(make_env, f"env.subprocesses={value}").build_host_env(2), [0, 1], 7)
        for value in (False, True)
    )
    assert set(serial_results[0].observation) == {"observation.a", "observation.z", "action_mask"}
    np.testing.assert_equal(worker_results, serial_results)


def test_worker_survives_signal_before_it_installs_handlers(monkeypatch):
    monkeypatch.setattr(workers, "_exit_with_parent", partial(signal.raise_signal, signal.SIGTERM))
    assert collect_steps(SubprocessVectorEnv(ScriptedEnv, 1), [0], 1)[0].reward[0] == 1


def start_hung_step(on_step=lambda: None):
    env = SubprocessVectorEnv(partial(ScriptedEnv, reward=lambda _: (on_step(), time.sleep(60))), 2)
    env.reset([0, 1])
    env.step_async(np.zeros(2, np.int64))
    return env


def test_close_kills_hung_workers(monkeypatch):
    monkeypatch.setattr(workers, "CLOSE_TIMEOUT_SECONDS", 0.05)
    start_hung_step().close()
    assert not multiprocessing.active_children()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_hung_workers_end_when_parent_is_killed():
    queue = FORK_CONTEXT.SimpleQueue()
    parent = FORK_CONTEXT.Process(target=lambda: start_hung_step(lambda: queue.put(os.getpid())).step_wait())
    parent.start()
    worker_pids = [queue.get(), queue.get()]
    parent.kill()
    parent.join()
    deadline = time.monotonic() + 10
    while any(map(is_running, worker_pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("signal_number", TERMINATION_SIGNALS, ids=lambda number: number.name)
def test_signal_to_process_group_saves_run(signal_number, tmp_path):
    def make_env():
        step_counter = itertools.count(1)
        return ScriptedEnv(info=lambda _: os.killpg(0, signal_number) if next(step_counter) == 20 else {})

    def train_in_new_process_group():
        os.setsid()
        signal.signal(signal_number, lambda *_: sys.exit(77))
        overrides = ["algo=q_learning", "steps=100", "num_envs=1", "env.subprocesses=true", "compile=false"]
        deepvfa.train(*overrides, "device=cpu", env=make_env, run_dir=tmp_path / "run")

    process = FORK_CONTEXT.Process(target=train_in_new_process_group)
    process.start()
    process.join()
    assert process.exitcode == 77
    assert [archive.steps for archive in ResumeArchive.list_archives(RunDirectory(tmp_path / "run"))] == [19]


@pytest.mark.slow
def test_spawned_worker_finds_id_registered_at_run_time(monkeypatch):
    monkeypatch.setattr(workers, "START_METHOD", "spawn")
    spec = gymnasium.envs.registration.EnvSpec("RunTime-v0", lambda: gymnasium.make("CartPole-v1"))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = make_config("env=gymnasium", f"env.id={spec.id}", "env.subprocesses=true").env.build_host_env(1)
    assert collect_steps(env, [0], 1)[0].reward[0] == 1
