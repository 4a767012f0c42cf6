"""Sweeps through the CLI: job batches, failure isolation, validation, and the other launchers and sweepers."""

import itertools
import resource
import sys

import psutil
import pytest
import submitit
import torch

import deepvfa
from deepvfa.config.compose import compose_config
from deepvfa.config.schema import validate_config
from deepvfa.core.rng import derive_seeds
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.manifest import SweepManifest
from tests.support.configs import make_toy_env_overrides
from tests.support.outputs import load_final_state, read_scalar_series, read_statuses
from tests.support.processes import fork_process

pytestmark = pytest.mark.slow

SHORT_OVERRIDES = [
    "steps=120",
    "num_envs=4",
    "algo.update_every=4",
    "algo.warmup_steps=40",
    "eval.episodes=1",
    "device=cpu",
]
SWEEP_ARGUMENTS = ["train", "-m", "hydra.sweep.dir=sweep", "hydra.launcher.workers=1"]


def read_batch_sizes(sweep_directory):
    return [len(batch.jobs) for batch in SweepManifest.from_directory(sweep_directory).batches]


def test_batched_job_matches_single_run(run_cli, tmp_path):
    overrides = [*SHORT_OVERRIDES, "save_transitions=true"]
    result = run_cli(*SWEEP_ARGUMENTS, *overrides, "seed=3,4", "algo.lr=0,1e-3")
    assert (result.code, read_batch_sizes(tmp_path / "sweep")) == (0, [4])
    assert "3    seed=4 algo.lr=0.001  finished  120" in result.out
    for job_index, lr, tolerance in [(2, 0, 0), (3, 1e-3, 1e-5)]:  # algo.lr=0 keeps the initial parameters
        single_run = deepvfa.train(*overrides, "seed=4", f"algo.lr={lr}", run_dir=f"single{job_index}")
        batched_run = deepvfa.Run.from_directory(tmp_path / "sweep" / str(job_index))
        state, expected_state = load_final_state(batched_run.path), load_final_state(single_run.path)
        torch.testing.assert_close(state["agent/theta"], expected_state["agent/theta"], atol=tolerance, rtol=0)
        assert [state[path] == expected_state[path] for path in state if "stream" in path] == [True] * 3
        assert read_scalar_series(batched_run, "train/return") == read_scalar_series(single_run, "train/return")
        assert RunDirectory(batched_run.path).read_config() == RunDirectory(single_run.path).read_config()
        assert batched_run.summary.keys() == single_run.summary.keys()
        assert batched_run.summary["scores"] == single_run.summary["scores"]
        assert len(list(batched_run.path.rglob("*"))) == len(list(single_run.path.rglob("*")))
        assert (batched_run.path / "train.log").read_text().count("Training dqn") == 1


def test_diverged_job_does_not_affect_its_batch_and_sweep_is_not_overwritten(run_cli, tmp_path):
    arguments = [*SWEEP_ARGUMENTS, *SHORT_OVERRIDES, "optimizer=sgd", "log_every=20"]
    result = run_cli(*arguments, "algo.lr=1e9,1e-3")
    assert (result.code, read_statuses(tmp_path / "sweep")) == (0, ["diverged", "finished"])
    assert "1 diverged, 1 finished" in result.out
    run_cli(*arguments, "algo.lr=1e-2,1e-3", "hydra.sweep.dir=control")
    torch.testing.assert_close(
        load_final_state(tmp_path / "sweep/1"), load_final_state(tmp_path / "control/1"), atol=0, rtol=0
    )

    result = run_cli(*arguments, "algo.lr=1,2")
    assert result.code == 2 and "already contains a sweep" in result.err


@pytest.mark.parametrize(
    ("fault", "message"), [("error", "injected environment failure"), ("exit", "SystemExit"), ("crash", "status 9")]
)
def test_failed_jobs_are_listed_and_other_jobs_finish(fault, message, run_cli, tmp_path):
    overrides = [*SHORT_OVERRIDES, *make_toy_env_overrides("Crashing", fault=fault), "num_envs=1", "eval.episodes=0"]
    result = run_cli(*SWEEP_ARGUMENTS, *overrides, "seed=range(4)")
    should_fail = [derive_seeds(seed, "environment")[0] % 2 == 1 for seed in range(4)]
    assert 0 < sum(should_fail) < 4 and read_batch_sizes(tmp_path / "sweep") == [4]
    assert read_statuses(tmp_path / "sweep") == ["failed" if fails else "finished" for fails in should_fail]
    logs = [(tmp_path / f"sweep/{job_index}/train.log").read_text() for job_index in range(4)]
    assert [message in log for log in logs] == should_fail
    assert result.code == 1 and result.out.count(" failed ") == sum(should_fail)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo.gamma=0.9,1.5", "job 1 (algo.gamma=1.5): algo.gamma=1.5 should be"),
        ("algo=dqn,dqm", "job 1 (algo=dqm): algo=dqm does not exist"),
        ("network=mlp,nature", "job 1 (network=nature): network=nature needs images"),
        ("seed=0,1 hydra.sweep.subdir=same", "gives two jobs the same directory"),
        ("seed=0,1 hydra.launcher.workers=-1", "hydra.launcher.workers=-1 should be"),
    ],
)
def test_invalid_sweep_prints_single_line_error_and_writes_nothing(overrides, message, run_cli, tmp_path):
    result = run_cli(*SWEEP_ARGUMENTS, *overrides.split())
    assert result.code == 2 and message in result.err and result.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "extra_overrides",
    [[], ["algo.secondary_lr=${hydra:job.num}"], ["hydra.sweep.subdir=${steps}_${algo.lr}"]],
    ids=["plain", "job_number_interpolation", "subdir_interpolation"],
)
def test_job_configs_match_hydra_composition(extra_overrides, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("deepvfa.sweeps.launcher.run_batches", lambda *_: sys.exit())
    run_cli(*SWEEP_ARGUMENTS, "algo=tdc", "steps=10,2e1", "network.hidden=[3]", "algo.lr=0.5,1", *extra_overrides)
    jobs = sorted(SweepManifest.from_directory(tmp_path / "sweep").jobs, key=lambda job: job.directory_name)
    for job_index, (job, (steps, lr)) in enumerate(zip(jobs, itertools.product([10, 20], [0.5, 1]), strict=True)):
        overrides = ["algo=tdc", "network.hidden=[3]", f"steps={steps}", f"algo.lr={lr}"]
        if "job.num" in str(extra_overrides):
            overrides.append(f"algo.secondary_lr={job_index}")
        assert validate_config(job.config) == validate_config(compose_config(overrides)[0])
    assert jobs[0].directory_name == ("10_0.5" if "subdir" in str(extra_overrides) else "0")


def test_sweep_over_algorithms_accepts_keys_that_default_algorithm_lacks(run_cli, tmp_path):
    overrides = ["algo=td_lambda,lstd", "algo.lam=0.25", "env=boyan", "network=mlp", "network.hidden=[3,2]"]
    assert run_cli(*SWEEP_ARGUMENTS, *overrides, "steps=5", "device=cpu", "threads=1").code == 0
    configs = [RunDirectory(tmp_path / "sweep" / job_name).read_config() for job_name in "01"]
    assert [(config["algo"]["lam"], config["network"]["hidden"]) for config in configs] == [(0.25, [3, 2])] * 2


def test_sweep_finishes_with_more_jobs_than_open_file_limit(tmp_path):
    def run_sweep_with_limit():
        file_limit = psutil.Process().num_fds() + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (file_limit, file_limit))
        overrides = [*SHORT_OVERRIDES, "steps=8", "eval.episodes=0", "hydra.launcher.batch_size=16"]
        deepvfa.run_sweep(*overrides, "hydra.launcher.workers=1", seed=range(48), sweep_dir=tmp_path)

    with fork_process(run_sweep_with_limit) as process:
        process.join()
    assert read_statuses(tmp_path) == ["finished"] * 48


def test_optuna_search_maximizes_objective(run_cli, tmp_path):
    sweeper_overrides = ["hydra/sweeper=search", "hydra.sweeper.n_trials=6", "hydra.sweeper.n_jobs=3"]
    overrides = ["algo=td", "env=boyan", "steps=50", "algo.lr=interval(0.001,0.3)"]
    assert run_cli(*SWEEP_ARGUMENTS, *sweeper_overrides, *overrides).code == 0
    assert read_batch_sizes(tmp_path / "sweep") == [3, 3]
    runs = [deepvfa.Run.from_directory(tmp_path / "sweep" / str(job_index)) for job_index in range(6)]
    best_run = max(runs, key=lambda run: run.objective)
    assert best_run.objective == -best_run.summary["metrics"]["error/rmsve"]
    best_lr = RunDirectory(best_run.path).read_config()["algo"]["lr"]
    assert str(best_lr) in (tmp_path / "sweep/optimization_results.yaml").read_text()


def test_submitit_local_launcher_runs_job_batch_of_user_file_in_one_task(run_cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/custom.yml").write_text("# @package _global_\nalgo.gamma: 0.5\n")
    arguments = ["train", "-m", "--config-dir", ".", "experiment=custom", "hydra/launcher=submitit_local"]
    result = run_cli(*arguments, "hydra.sweep.dir=sweep", *SHORT_OVERRIDES, "seed=0,1")
    assert (result.code, read_statuses(tmp_path / "sweep")) == (0, ["finished"] * 2), result.err
    assert read_batch_sizes(tmp_path / "sweep") == [2]
    assert RunDirectory(tmp_path / "sweep/1").read_config()["algo"]["gamma"] == 0.5
    assert len(list(tmp_path.glob("sweep/.submitit/*/*_result.pkl"))) == 1


@pytest.mark.parametrize("sweeper", ["grid", "basic"])
def test_slurm_launcher_submits_job_batches_with_any_sweeper(sweeper, run_cli, monkeypatch):
    submissions = []

    def record_submission(executor, task_fn, task_arguments, *_):
        submissions.append((executor.cluster, len(task_arguments)))
        sys.exit()

    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))  # as if `srun` were installed
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", record_submission)
    overrides = ["hydra/launcher=slurm", f"hydra/sweeper={sweeper}", "hydra.launcher.batch_size=2", "seed=range(4)"]
    assert (run_cli("train", "-m", *overrides).code, submissions) == (0, [("slurm", 2)])


@pytest.mark.parametrize(
    ("experiment", "grid_overrides"),
    [
        ("counterexamples", ["algo=td"]),
        ("dqn_ablation", []),
        ("random_walk_lambda", ["algo.lam=0,1", "algo.lr=0.01,0.1"]),
        ("classic_control", []),
    ],
)
def test_experiment_preset_runs_sweep_and_writes_report(experiment, grid_overrides, run_cli, tmp_path):
    overrides = ["steps=32", "seed=0", "eval.episodes=1", *grid_overrides, "hydra.sweep.dir=sweep"]
    result = run_cli("train", f"experiment={experiment}", *overrides)
    assert result.code == 0 and "IQM" in result.out
    assert (tmp_path / "sweep/report/curves.png").stat().st_size > 5000


def test_custom_experiment_with_multirun_mode_starts_sweep(run_cli, tmp_path):
    (tmp_path / "configs/experiment").mkdir(parents=True)
    (tmp_path / "configs/experiment/custom.yaml").write_text("# @package _global_\nhydra:\n  mode: MULTIRUN\n")
    overrides = ["experiment=custom", *SHORT_OVERRIDES, "seed=0,1", "hydra.sweep.dir=sweep"]
    result = run_cli("train", "--config-dir", "configs", *overrides)
    assert (result.code, read_statuses(tmp_path / "sweep")) == (0, ["finished"] * 2), result.err


def test_job_batch_collects_dataset_once(run_cli, tmp_path):
    overrides = ["algo=fqi", "algo.lr=1e-3,2e-3", "steps=64", "algo.iterations=1", "algo.updates=1", "eval.episodes=0"]
    run_cli(*SWEEP_ARGUMENTS, *overrides, "device=cpu")
    assert read_statuses(tmp_path / "sweep") == ["finished"] * 2
    assert (tmp_path / "sweep/0/train.log").read_text().count("Collecting") == 1
