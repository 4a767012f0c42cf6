"""`deepvfa.run_sweep`, and sweeps that are interrupted or requeued."""

import os
import shutil
import signal
import sys
from multiprocessing.process import BaseProcess
from types import ModuleType

import gymnasium
import optuna
import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from torch import nn

import deepvfa
from deepvfa.runs.directory import RunDirectory
from deepvfa.sweeps.arguments import to_sweep_override
from deepvfa.sweeps.pool import WorkerPool
from tests.support.outputs import read_statuses
from tests.support.resume import COMMON_OVERRIDES, DQN_OVERRIDES, REPLAY_OVERRIDES, assert_final_states_equal
from tests.support.toy_envs import CounterEnv

pytestmark = pytest.mark.slow

SHORT_OVERRIDES = [*DQN_OVERRIDES, "steps=20", "hydra.launcher.workers=1"]
SHORT_OVERRIDES_WITHOUT_NETWORK = [*COMMON_OVERRIDES, *REPLAY_OVERRIDES[:-1], "steps=12", "eval.max_steps=3"]


def test_run_sweep_gives_same_runs_as_command(run_cli, tmp_path):
    settings = {"algo.lr": [0.01, 0.02], "seed": range(2), "network.hidden": (3, 2)}
    runs = deepvfa.run_sweep(*SHORT_OVERRIDES, sweep_dir="python", **settings)
    overrides = ["algo.lr=0.01,0.02", "seed=0,1", "network.hidden=[3,2]", "hydra.sweep.dir=command"]
    assert run_cli("train", "-m", *SHORT_OVERRIDES, *overrides).code == 0
    assert [run.path for run in runs] == [tmp_path / "python" / name for name in "0123"]
    for run in runs:
        command_path = tmp_path / "command" / run.path.name
        assert RunDirectory(run.path).read_config() == RunDirectory(command_path).read_config()
        assert_final_states_equal(run.path, command_path)


def test_tensorboard_lists_each_job_by_its_settings_after_copy_and_resume(tmp_path):
    deepvfa.run_sweep(*SHORT_OVERRIDES, "algo.lr=0.01,0.02", sweep_dir=tmp_path / "original")
    sweep_directory = shutil.copytree(tmp_path / "original", tmp_path / "copy", symlinks=True)
    deepvfa.resume(sweep_directory / "1", steps=40)
    run_names = EventMultiplexer().AddRunsFromDirectory(str(sweep_directory / "by_settings")).Runs()
    assert sorted(run_names) == ["0 algo.lr=0.01", "1 algo.lr=0.02"]
    curves = deepvfa.load_curves(sweep_directory)
    assert curves[["algo.lr", "step"]].to_numpy().tolist() == [[0.01, 20], [0.02, 20], [0.02, 40]]


def test_objects_are_swept_and_resumed(tmp_path):
    def make_small_env():
        return gymnasium.wrappers.TimeLimit(CounterEnv(reward=1.0), 2)

    def make_large_env():
        return gymnasium.make("tests.support.toy_envs:Counter-v0", reward=10.0)

    objects = {"env": [make_small_env, make_large_env], "network": lambda shape, count: nn.Linear(shape[0], count)}
    runs = deepvfa.run_sweep(*SHORT_OVERRIDES_WITHOUT_NETWORK, sweep_dir=tmp_path, **objects)
    assert [run.result for run in runs] == [("eval/return", 2.0), ("eval/return", 30.0)]
    with pytest.raises(deepvfa.InputError, match="pass it again"):
        deepvfa.resume(tmp_path, steps=16)
    with pytest.raises(deepvfa.InputError, match=r"job 1 .* pass the objects that the sweep started with"):
        deepvfa.resume(tmp_path, steps=16, **objects | {"env": make_small_env})
    runs = deepvfa.resume(tmp_path, steps=16, **objects | {"env": [make_large_env, make_small_env]})
    assert [(run.summary["steps"], run.result[1]) for run in runs] == [(16, 2.0), (16, 30.0)]


def test_multithreaded_worker_gets_objects_without_importing_main(tmp_path, monkeypatch):
    """With `threads=2`, a worker is not a fork of this process."""
    main_module = ModuleType("__main__")
    main_module.__file__ = str(tmp_path / "script.py")
    (tmp_path / "script.py").write_text("raise SystemExit('the script was imported')")
    source = "import torch\nclass Network(torch.nn.Linear):\n def __init__(s, shape, n): super().__init__(shape[0], n)"
    exec(source, vars(main_module))
    monkeypatch.setitem(sys.modules, "__main__", main_module)
    env_spec = gymnasium.envs.registration.EnvSpec("RunTime-v0", lambda: CounterEnv(terminate_at=2, reward=4.0))
    monkeypatch.setitem(gymnasium.registry, env_spec.id, env_spec)
    overrides = ["env=gymnasium", "env.id=RunTime-v0", "network=custom", "network._target_=__main__.Network"]
    (run,) = deepvfa.run_sweep(*SHORT_OVERRIDES_WITHOUT_NETWORK, *overrides, threads=2, sweep_dir=tmp_path / "sweep")
    assert run.result == ("eval/return", 8.0)


@pytest.mark.parametrize("override", ["env.file='é.npz'", "env.kwargs.mode='1'"])
def test_string_that_needs_its_quotes_keeps_them(override):
    assert to_sweep_override(override) == override


def test_failed_job_is_returned_without_error(tmp_path, capfd):
    (run,) = deepvfa.run_sweep(*SHORT_OVERRIDES, env=lambda: CounterEnv(raise_at=5), sweep_dir=tmp_path)
    assert run.status == "failed" and "Error executing" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": []}, r"seed=\[\] is empty"),
        ({"algo.gamma": [0.5, 2]}, r"job 1 \(algo.gamma=2\)"),
        ({"hydra/launcher": "basic"}, "run_sweep needs hydra/launcher=batched"),
    ],
)
def test_bad_input_raises_input_error_and_writes_nothing(settings, message, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.run_sweep(sweep_dir=tmp_path / "sweep", **settings)
    assert not list(tmp_path.iterdir())


def test_workers_save_without_signal_from_pool_and_continue_if_handler_returns(
    send_signal_at_step, tmp_path, monkeypatch
):
    """On Windows, `terminate` and `kill` give a worker no time to save. submitit's handler of SIGTERM returns."""
    for method_name in ("terminate", "kill"):
        monkeypatch.setattr(BaseProcess, method_name, lambda process: pytest.fail("a worker was signaled"))
    statuses = []

    def record_statuses(*_):
        statuses.extend(read_statuses(tmp_path))
        send_signal_at_step.cancel()

    send_signal_at_step(10, signal.SIGUSR2, get_pid=os.getppid)
    previous_handler = signal.signal(signal.SIGUSR2, record_statuses)
    try:
        runs = deepvfa.run_sweep(*SHORT_OVERRIDES, seed=range(2), sweep_dir=tmp_path)
    finally:
        signal.signal(signal.SIGUSR2, previous_handler)
    assert (statuses, [run.status for run in runs]) == (["interrupted"] * 2, ["finished"] * 2)
    assert "from step 12" in (tmp_path / "1/train.log").read_text()


def test_requeued_search_continues_its_stored_study(run_cli, tmp_path, monkeypatch):
    storage = f"sqlite:///{tmp_path}/study.db"
    arguments = ["train", "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=6", "hydra.sweeper.n_jobs=2"]
    arguments += [f"hydra.sweeper.storage={storage}", "hydra.sweeper.study_name=study", "hydra.launcher.workers=1"]
    arguments += ["algo=td", "env=boyan", "steps=4", "device=cpu", "algo.lr=interval(0.001,0.3)"]
    start_worker = WorkerPool._start_worker

    def exit_at_job_2(pool, pending_batch, task):
        if task.job_batch.jobs[0].directory_name == "2" and "SLURM_RESTART_COUNT" not in os.environ:
            sys.exit(143)
        start_worker(pool, pending_batch, task)

    monkeypatch.setattr(WorkerPool, "_start_worker", exit_at_job_2)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert run_cli(*arguments).code == 143
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    result = run_cli(*arguments)
    assert result.code == 0, result.err
    (sweep_directory,) = tmp_path.glob("runs/*")
    run_paths = [sweep_directory / name for name in "012345"]
    learning_rates = [RunDirectory(path).read_config()["algo"]["lr"] for path in run_paths]
    trials = optuna.load_study(study_name="study", storage=storage).trials
    assert [trial.params["algo.lr"] for trial in trials] == learning_rates and len(set(learning_rates)) == 6
    assert [trial.value for trial in trials] == [deepvfa.Run.from_directory(path).objective for path in run_paths]
