import numpy as np
import pytest

import deepvfa
from tests.support.synthetic_runs import write_runs


@pytest.fixture
def runs_directory(tmp_path):
    write_runs(tmp_path / "a", "algo.lr=0.1 network.hidden=[4]", [2, 4])
    write_runs(tmp_path / "b", "algo.lr=0.2 network.hidden=[4,4]", [6], status="diverged")
    return tmp_path


def test_results_have_varying_keys_status_and_final_metrics(runs_directory):
    results = deepvfa.load_results(str(runs_directory))
    assert list(results) == ["algo.lr", "network.hidden", "seed", "status", "eval/return", "path"]
    assert results.iloc[1].tolist() == [0.1, (4,), 1, "finished", 4.0, str(runs_directory / "a/1")]
    assert results["status"][2] == "diverged" and np.isnan(results["eval/return"][2])


def test_curves_have_key_columns_of_results(runs_directory):
    curves = deepvfa.load_curves(runs_directory, tag="eval/return")
    assert list(curves) == ["algo.lr", "network.hidden", "seed", "step", "value", "path"]
    assert curves.groupby(["algo.lr", "step"])["value"].mean().tolist() == [1.5, 3, 3, 6]
    with pytest.raises(deepvfa.InputError, match="did you mean 'eval/return'"):
        deepvfa.load_curves(runs_directory, tag="eval/retrun")


def test_results_accept_runs_and_overlapping_paths(runs_directory):
    run = deepvfa.Run.from_directory(runs_directory / "a/1")
    assert deepvfa.load_results(run)["eval/return"].tolist() == [4]
    assert deepvfa.load_results([run, runs_directory / "a"])["seed"].tolist() == [1, 0]
    for runs, message in [([], "none was found"), (3, "not int"), ([runs_directory / "c"], "not a directory")]:
        with pytest.raises(deepvfa.InputError, match=message):
            deepvfa.load_results(runs)


def test_results_list_unfinished_corrupt_and_truncated_runs(runs_directory):
    (runs_directory / "a/0/summary.json").unlink()
    (runs_directory / "a/1/config.yaml").write_text("algo: [")
    write_runs(runs_directory / "c", "", [1], protocol="gymnasium, max_steps=27000")
    results = deepvfa.load_results(runs_directory)
    assert results["status"].tolist() == ["unfinished", "corrupt", "diverged", "finished"]
    assert results["protocol"].tolist()[2:] == ["gymnasium", "gymnasium, max_steps=27000"]


def test_results_read_yaml_alias_across_sections(runs_directory):
    config_path = runs_directory / "a/0/config.yaml"
    config_text = config_path.read_text().replace("\nsteps: 100", "\nsteps: *steps")
    config_path.write_text(config_text.replace("lr_steps: 100", "lr_steps: &steps 100"))
    assert deepvfa.load_results(runs_directory / "a")["status"].tolist() == ["finished"] * 2


@pytest.mark.slow
def test_load_results_imports_no_heavy_library(runs_directory, run_cli_subprocess):
    source = "import sys, deepvfa; deepvfa.load_results('.'); print({'torch', 'matplotlib'} & set(sys.modules))"
    assert run_cli_subprocess(program=("-c", source)).stdout.strip() == "set()"
