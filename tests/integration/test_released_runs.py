"""Run directories that earlier releases wrote load, resume to those releases' results, and appear in a report."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import deepvfa
from tests.support import FIXTURES_DIRECTORY
from tests.support.outputs import read_csv, read_scalar_series
from tests.support.summaries import read_summary

RELEASE_DIRECTORY = FIXTURES_DIRECTORY / "release_0_3_0"
RUN_NAMES = sorted(path.name for path in (RELEASE_DIRECTORY / "interrupted").iterdir() if path.name != "sweep")


def assert_matches_released_result(run, expected_directory):
    """Integer state must be equal. Floats may differ by the rounding of another PyTorch release or processor."""
    state, expected_state = (
        torch.load(directory / "final.pt")["state"] for directory in (run.path / "checkpoints", expected_directory)
    )
    state.pop("agent/hyper/hessian", None)  # a later key
    torch.testing.assert_close(state, expected_state, atol=1e-5, rtol=1e-4)
    expected_summary = json.loads((expected_directory / "summary.json").read_text())
    for key in ("status", "steps", "updates", "scores", "environment", "protocol"):
        assert run.summary[key] == expected_summary[key]


@pytest.fixture(scope="module")
def resume_released_run(tmp_path_factory):
    """A function that resumes a copy of the interrupted run `name` once, and returns it."""
    directory = tmp_path_factory.mktemp("resumed")
    return cache(
        lambda name: deepvfa.resume(shutil.copytree(RELEASE_DIRECTORY / "interrupted" / name, directory / name))
    )


def test_format_1_run_loads():
    run_directory = FIXTURES_DIRECTORY / "format_1"
    policy = deepvfa.load(run_directory)
    assert policy.score == read_summary(run_directory)["scores"]["final"]
    np.testing.assert_allclose(policy.values([0.1, -0.2, 0.03, 0.4]), [0.2389867, 0.1632870], rtol=1e-5)


@pytest.mark.parametrize("name", ["format_1", "format_1_interrupted"])
def test_format_1_run_resumes(name, tmp_path):
    run_directory = shutil.copytree(FIXTURES_DIRECTORY / name, tmp_path / "run")
    saved_returns = read_scalar_series(deepvfa.Run.from_directory(run_directory), "train/return")
    run = deepvfa.resume(run_directory, steps=640)
    assert (run.status, run.summary["steps"]) == ("finished", 640)
    assert saved_returns and read_scalar_series(run, "train/return")[: len(saved_returns)] == saved_returns
    assert ("Replay was not saved" in (run_directory / "train.log").read_text()) == (name == "format_1")


@pytest.mark.slow
@pytest.mark.parametrize("name", RUN_NAMES)
def test_released_run_loads_and_resumes_to_released_result(name, resume_released_run):
    policy = deepvfa.load(RELEASE_DIRECTORY / "interrupted" / name)
    assert np.isfinite(policy.values(policy.env_spec.observations.sample())).all()
    assert_matches_released_result(resume_released_run(name), RELEASE_DIRECTORY / "resumed" / name)


@pytest.mark.slow
def test_released_sweep_resumes_to_released_results(tmp_path):
    runs = deepvfa.resume(shutil.copytree(RELEASE_DIRECTORY / "interrupted" / "sweep", tmp_path / "sweep"))
    assert len(runs) == 4
    for run in runs:
        assert_matches_released_result(run, RELEASE_DIRECTORY / "resumed" / "sweep" / run.path.name)


@pytest.mark.slow
def test_report_lists_released_runs_before_and_after_resume(resume_released_run, run_cli, tmp_path):
    runs_directory = tmp_path / "runs"
    for name in (RUN_NAMES[0], "sweep"):
        shutil.copytree(RELEASE_DIRECTORY / "interrupted" / name, runs_directory / name)
    for name in RUN_NAMES[1:]:
        shutil.copytree(resume_released_run(name).path, runs_directory / name)
    result = run_cli("report", runs_directory)
    assert result.code == 0 and "interrupted" in result.out, result.err
    reported_names = {Path(row["run"]).name for row in read_csv(runs_directory / "report" / "runs.csv")}
    assert reported_names == set(RUN_NAMES[1:])
