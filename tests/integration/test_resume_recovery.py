"""Resuming from a run directory whose files are corrupt, missing or untrusted."""

import errno
import os

import numpy as np
import pytest

import deepvfa
from deepvfa.core.errors import WriteError
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive
from tests.support.outputs import read_scalar_series
from tests.support.resume import DQN_OVERRIDES, assert_final_states_equal, train_until_interrupted

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("corruption", ["truncated", "flipped_bit"])
def test_resume_falls_back_to_previous_archive_when_corrupt(corruption, send_signal_at_step, tmp_path, capsys):
    overrides = [*DQN_OVERRIDES, "resume.every_seconds=0"]
    run_directory = train_until_interrupted(tmp_path / "run", send_signal_at_step, *overrides)
    archive_path = ResumeArchive.list_archives(RunDirectory(run_directory))[-1].path
    content = bytearray(archive_path.read_bytes())
    content[len(content) // 2] ^= 1
    archive_path.write_bytes(content[:-100] if corruption == "truncated" else content)
    deepvfa.resume(run_directory)
    assert f"{archive_path} is corrupt" in capsys.readouterr().err
    assert_final_states_equal(run_directory, deepvfa.train(*DQN_OVERRIDES, run_dir=tmp_path / "uninterrupted").path)


def test_resume_uses_previous_archive_after_disk_is_full(tmp_path, monkeypatch):
    def raise_enospc(_file_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def patch_fsync_at_step_60(progress):
        if progress.steps == 60:
            patch.setattr(os, "fsync", raise_enospc)

    run_directory = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(WriteError, match=r"cannot write .* No space left"):
        deepvfa.train(*DQN_OVERRIDES, "resume.every_seconds=0", run_dir=run_directory, callback=patch_fsync_at_step_60)
    assert deepvfa.load(run_directory).steps == 60
    assert not list(tmp_path.rglob("*.part"))
    uninterrupted_run = deepvfa.train(*DQN_OVERRIDES, run_dir=tmp_path / "uninterrupted")
    assert_final_states_equal(deepvfa.resume(run_directory).path, uninterrupted_run.path)


def test_resume_preserves_transitions_and_curves_when_archives_are_deleted(train_short_run):
    run = train_short_run(*DQN_OVERRIDES, "save_transitions=true")
    next(run.path.glob("checkpoints/*.zip")).unlink()
    deepvfa.resume(run.path, steps=160)
    row_counts = {path.name: len(np.load(path)["reward"]) for path in run.path.glob("*.npz")}
    assert row_counts == {"transitions-to-120.npz": 120, "transitions.npz": 40}
    for path in [run.path / "checkpoints/final.pt", *run.path.glob("checkpoints/resume-*.zip")]:
        path.unlink()
    with pytest.raises(deepvfa.InputError, match="no valid checkpoint"):
        deepvfa.resume(run.path, steps=200)
    assert read_scalar_series(run, "train/lr")[-1][0] == 160


def test_resume_does_not_import_modules_named_in_saved_config(train_short_run, tmp_path, monkeypatch):
    (tmp_path / "untrusted.py").write_text("open(__file__ + '.imported', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    run = train_short_run("env=gymnasium", "env.id=CartPole-v1")
    config_path = run.path / "config.yaml"
    original_text = config_path.read_text()
    for original_line, modified_line in [
        ("id: CartPole-v1", "id: untrusted:Env-v0"),
        ("wrappers: []", "wrappers: [{_target_: untrusted.Wrapper}]"),
        ("name: mlp", "name: custom\n  _target_: untrusted.Network"),
        ("kwargs: {}", "kwargs: !!python/module:untrusted"),
    ]:
        config_path.write_text(original_text.replace(original_line, modified_line))
        with pytest.raises(deepvfa.InputError, match=r"--trust|is corrupt"):
            deepvfa.resume(run.path, steps=400)
    assert not list(tmp_path.glob("*.imported"))
