"""How a run ends: by divergence, by an exception or by a callback."""

import gc
import weakref

import numpy as np
import pytest

import deepvfa
from deepvfa.training.loop import TrainingLoop
from tests.support.configs import make_toy_env_overrides
from tests.support.resume import DQN_OVERRIDES
from tests.support.summaries import read_summary


@pytest.mark.slow
def test_divergence_stops_run_and_keeps_last_valid_checkpoint(train_short_run):
    run = train_short_run("optimizer=sgd", "algo.lr=1e6", "algo.max_grad_norm=null", "log_every=20", "steps=1000")
    assert (run.status, run.summary["steps"]) == ("diverged", 60)
    assert read_summary(run.path)["metrics"]["train/loss"] is None
    policy = deepvfa.load(run.path)
    assert policy.steps == 50
    assert np.isfinite(policy.values(np.zeros(4))).all()


@pytest.mark.slow
def test_failed_run_saves_traceback_and_checkpoint(train_short_run, tmp_path):
    with pytest.raises(RuntimeError, match="injected environment failure"):
        train_short_run(*make_toy_env_overrides("Counter", raise_at=130), "log_every=100")
    run_directory = tmp_path / "run0"
    assert read_summary(run_directory)["status"] == "failed"
    assert "injected environment failure" in (run_directory / "train.log").read_text()
    assert deepvfa.load(run_directory).steps == 100


def test_callback_receives_progress_and_stops_run(tmp_path):
    recorded_calls = []

    def record_progress(progress):
        recorded_calls.append((progress.steps, progress.agent().steps, "train/epsilon" in progress.metrics))
        return progress.steps >= 32

    overrides = ["steps=64", "num_envs=2", "algo.warmup_steps=8", "eval.episodes=1", "device=cpu", "progress=false"]
    run = deepvfa.train(*overrides, log_every=16, callback=record_progress, run_dir=tmp_path / "run")
    assert recorded_calls == [(steps, steps, True) for steps in (8, 16, 32)]
    assert (run.status, run.summary["scores"]["final"]["steps"]) == ("finished", 32)
    assert deepvfa.resume(run.path).summary["steps"] == 64


@pytest.mark.slow
@pytest.mark.parametrize("steps", [100, 600], ids=["eager", "traced"])
def test_replay_storage_is_freed_without_garbage_collection(steps, train_short_run, monkeypatch):
    storage_references, get_storage = [], TrainingLoop.get_storage

    def spy_storage(loop, run_index):
        storage = get_storage(loop, run_index)
        storage_references.extend(map(weakref.ref, storage.values()))
        return storage

    monkeypatch.setattr(TrainingLoop, "get_storage", spy_storage)
    gc.disable()
    try:
        train_short_run(*DQN_OVERRIDES, f"steps={steps}")
        is_alive = [reference() is not None for reference in storage_references]
    finally:
        gc.enable()
    assert is_alive and not any(is_alive)
