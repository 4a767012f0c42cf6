import json
import shutil
from datetime import datetime
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf

import deepvfa
from deepvfa.config.schema import validate_config
from deepvfa.runs import directory
from tests.support.resume import DQN_OVERRIDES
from tests.support.summaries import read_summary


def read_files(run_directory):
    return {path: path.read_bytes() for path in run_directory.rglob("*.*")}


@pytest.mark.slow
def test_run_directory_is_complete_and_relocatable(train_short_run, tmp_path):
    run = train_short_run("network.hidden=[8]")
    run_directory = shutil.move(run.path, tmp_path / "déplacé")
    summary = read_summary(run_directory)
    assert summary == run.summary
    assert (summary["status"], summary["steps"], summary["updates"]) == ("finished", 200, 75)
    assert summary["steps_per_second"] > 0
    assert torch.__version__.startswith(json.loads((run_directory / "versions.json").read_text())["torch"])
    assert "finished" in (run_directory / "train.log").read_text()
    config_dict = OmegaConf.to_container(OmegaConf.load(run_directory / "config.yaml"))
    assert validate_config(config_dict).network.hidden == [8]
    assert deepvfa.load(run_directory).score == summary["scores"]["final"]


def test_default_run_directories_are_unique_within_one_second(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hydra.core.utils.datetime", SimpleNamespace(now=lambda: datetime(2027, 1, 1)))
    runs = [deepvfa.train("steps=1", "device=cpu", "eval.episodes=0") for _ in range(3)]
    assert len({run.path for run in runs}) == 3
    assert {run.path.name.rpartition("_")[0] for run in runs} == {"2027-01-01_00-00-00"}


@pytest.mark.slow
def test_train_never_overwrites_existing_run(train_short_run):
    run = train_short_run()
    original_files = read_files(run.path)
    with pytest.raises(deepvfa.InputError, match="already contains a run"):
        deepvfa.train(steps=10, run_dir=run.path)
    assert read_files(run.path) == original_files


@pytest.mark.slow
def test_versions_file_keeps_earlier_versions_after_resume(train_short_run, monkeypatch):
    run = train_short_run(*DQN_OVERRIDES)
    versions_path = run.path / "versions.json"
    initial_versions = json.loads(versions_path.read_text())
    monkeypatch.setattr(directory, "_get_versions", lambda: initial_versions | {"torch": "9"})
    for steps in (140, 160):
        deepvfa.resume(run.path, steps=steps)
    assert json.loads(versions_path.read_text()) == initial_versions | {"torch": "9", "earlier": [initial_versions]}
