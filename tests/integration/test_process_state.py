"""Runs are independent of other threads and of Hydra's working directory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import deepvfa
from tests.support.datasets import make_random_dataset


def test_concurrent_runs_match_a_single_run_and_keep_their_logs(tmp_path):
    def train_run(name):
        return deepvfa.train("algo=sarsa", "eval.episodes=0", steps=64, device="cpu", run_dir=tmp_path / name)

    expected = deepvfa.load(train_run("single").path).values([0.1] * 4)
    with ThreadPoolExecutor(3) as executor:
        runs = list(executor.map(train_run, "abc"))
    for run in runs:
        assert np.array_equal(deepvfa.load(run.path).values([0.1] * 4), expected)
        assert (run.path / "train.log").read_text().count("Run finished") == 1


def test_relative_data_path_resolves_with_job_chdir(run_cli, tmp_path):
    np.savez(tmp_path / "log.npz", **make_random_dataset(20, 2))
    assert run_cli("train", "algo=lstd", "data=log.npz", "hydra.job.chdir=true", "hydra.run.dir=run").code == 0
    assert deepvfa.load(tmp_path / "run").config["data"] == "log.npz"
