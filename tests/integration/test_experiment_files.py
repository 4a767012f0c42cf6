"""Custom experiment files, passed with `--config-dir`."""

import pytest

import deepvfa
from tests.support.configs import make_config

EXPERIMENT_YAML = "# @package _global_\n# Réglages\nsteps: 1e5\nalgo:\n  lr: 3e-4\n"


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r\n")])
def test_experiment_file_accepts_bom_crlf_and_document_marker(encoding, newline, run_cli, tmp_path):
    config_directory = tmp_path / "mes réglages"
    (config_directory / "experiment").mkdir(parents=True)
    text = f"---\n{EXPERIMENT_YAML}" if newline == "\n" else EXPERIMENT_YAML
    (config_directory / "experiment" / "custom.yaml").write_text(text, encoding, newline=newline)
    overrides = ["experiment=custom", "hydra.run.dir=résultats", "steps=16", "eval.episodes=0"]
    assert run_cli("train", "--config-dir", config_directory, *overrides).code == 0
    assert deepvfa.load(tmp_path / "résultats").config["algo"]["lr"] == 3e-4
    config = make_config(f"hydra.searchpath=['file://{config_directory}']", "experiment=custom")
    assert config == make_config("steps=100000", "algo.lr=0.0003")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_experiment_file_prints_error_when_not_utf8(encoding, run_cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "custom.yaml").write_text(EXPERIMENT_YAML, encoding)
    assert "not saved as UTF-8" in run_cli("train", "--config-dir", tmp_path, "experiment=custom").err


@pytest.mark.parametrize("sweep_arguments", [[], ["-m"]], ids=["run", "sweep"])
@pytest.mark.parametrize("name", ["experiment/atari_cpu", "network/nature", "config"])
def test_config_file_prints_error_when_shadowed_by_packaged_file(name, sweep_arguments, run_cli, tmp_path):
    (tmp_path / "configs" / name).parent.mkdir(parents=True)
    (tmp_path / "configs" / f"{name}.yaml").write_text(EXPERIMENT_YAML)
    result = run_cli("train", *sweep_arguments, "--config-dir", "configs", "experiment=atari_cpu")
    assert result.code == 2 and f"{name}.yaml would be ignored" in result.err
