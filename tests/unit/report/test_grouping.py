"""A report pools only runs that had the same inputs and protocol, and `resume` requires the same inputs."""

import importlib
import sys

import gymnasium
import numpy as np
import pytest
import yaml
from torch import nn

import deepvfa
from deepvfa import rules
from tests.support.datasets import make_random_dataset
from tests.support.outputs import read_csv
from tests.support.synthetic_runs import write_runs

SHORT_OVERRIDES = {"steps": 8, "num_envs": 1, "progress": False, "device": "cpu", "compile": False, "eval.episodes": 1}


def read_report(directory, file_name="table.csv", **options):
    return read_csv(deepvfa.write_report(directory, **options).path / file_name)


def make_counting_rule(scale):
    call_count = 0

    def compute_update(backup, theta):
        nonlocal call_count
        call_count += 1
        return rules.compute_semi_gradient_update(backup, theta * scale)

    return compute_update


def make_env_factory(time_limit):
    return lambda: gymnasium.make("CartPole-v1", max_episode_steps=time_limit)


def make_network_factory(slope):
    return lambda shape, outputs: nn.Sequential(nn.LeakyReLU(slope), nn.Linear(*shape, outputs))


@pytest.mark.parametrize(
    ("keyword", "make_object", "algo"),
    [
        ("rule", make_counting_rule, "custom_control"),
        ("env", make_env_factory, "q_learning"),
        ("network", make_network_factory, "q_learning"),
    ],
)
def test_closures_are_compared_by_their_arguments(keyword, make_object, algo, tmp_path):
    reused_object = make_object(2)
    runs = [
        deepvfa.train(algo=algo, seed=seed, run_dir=tmp_path / str(index), **{keyword: item}, **SHORT_OVERRIDES)
        for index, (seed, item) in enumerate([(0, reused_object), (1, reused_object), (0, make_object(3))])
    ]
    assert sorted(row["seeds"] for row in read_report(tmp_path)) == ["1", "2"]
    with pytest.raises(deepvfa.InputError, match=f"cannot resume with {keyword}="):
        deepvfa.resume(runs[2].path, steps=16, **{keyword: reused_object})
    assert deepvfa.resume(runs[1].path, steps=16, **{keyword: make_object(2)}).summary["steps"] == 16


def test_resume_compares_env_with_placeholder_of_earlier_release(tmp_path):
    run = deepvfa.train(algo="q_learning", env=make_env_factory(5), run_dir=tmp_path, **SHORT_OVERRIDES)
    config_dict = yaml.safe_load((tmp_path / "config.yaml").read_text())
    config_dict["env"]["id"] = "(from Python) CartPole-v1 4255d441"  # what release 0.4.0 stored
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_dict))
    with pytest.raises(deepvfa.InputError, match="cannot resume with env="):
        deepvfa.resume(run.path, steps=16, env=make_env_factory(6))
    assert deepvfa.resume(run.path, steps=16, env=make_env_factory(5)).summary["steps"] == 16


def test_resume_rejects_env_factory_for_named_env(tmp_path):
    run = deepvfa.train(algo="q_learning", run_dir=tmp_path, **SHORT_OVERRIDES)
    with pytest.raises(deepvfa.InputError, match="was not given its env from Python"):
        deepvfa.resume(run.path, steps=16, env=make_env_factory(5))


def write_dataset(path, variant):
    columns = make_random_dataset(2000, 2)
    columns["next_observation"][1001] = variant
    np.savez(path, **columns)
    return {"algo": "td", "data": path}


def write_mdp(path, variant):
    np.savez(path, transitions=np.full((2, 1, 2), 0.5), rewards=np.ones((2, 1)), features=np.eye(2) * variant)
    return {"algo": "td", "env": "finite", "env.file": path}


def write_policy(path, variant):
    run_path = path.with_name(f"policy-{len(list(path.parent.iterdir()))}")
    deepvfa.train(algo="q_learning", seed=variant, run_dir=run_path, **SHORT_OVERRIDES)
    path.write_bytes((run_path / "checkpoints/final.pt").read_bytes())
    return {"algo": "td", "policy": path, "eval.states": 0}


@pytest.mark.parametrize("write_input", [write_dataset, write_mdp, write_policy])
def test_rewritten_input_file_separates_runs_and_prevents_resume(write_input, tmp_path):
    runs = [
        deepvfa.train(
            seed=seed,
            run_dir=tmp_path / f"runs/{variant}-{seed}",
            **write_input(tmp_path / "input.npz", variant),
            **SHORT_OVERRIDES,
        )
        for variant, seed in [(1, 0), (1, 1), (2, 0)]
    ]
    assert sorted(row["seeds"] for row in read_report(runs)) == ["1", "2"]
    with pytest.raises(deepvfa.InputError, match="pass the original inputs"):
        deepvfa.resume(runs[0].path, steps=16)


def test_edited_import_target_separates_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    overrides = {"algo": "q_learning", "network": "custom", "network._target_": "edited_network.build"}
    for seed, layer in enumerate(["ReLU", "ReLU", "Sigmoid"]):
        source = f"from torch import nn\nbuild = lambda _, outputs: nn.Sequential(nn.{layer}(), nn.Linear(4, outputs))"
        (tmp_path / "edited_network.py").write_text(source)
        importlib.invalidate_caches()
        deepvfa.train(seed=seed, run_dir=tmp_path / str(seed), **overrides, **SHORT_OVERRIDES)
        del sys.modules["edited_network"]
    assert sorted(row["seeds"] for row in read_report(tmp_path)) == ["1", "2"]


def test_run_stopped_by_callback_has_separate_row(tmp_path):
    callbacks = [lambda progress: progress.steps >= 4, lambda progress: progress.steps >= 8, None]
    for index, callback in enumerate(callbacks):
        overrides = {"algo": "q_learning", "seed": index // 2, "log_every": 4} | SHORT_OVERRIDES
        deepvfa.train(callback=callback, run_dir=tmp_path / str(index), **overrides)
    seed_counts = {row["settings"]: row["seeds"] for row in read_report(tmp_path)}
    assert seed_counts == {"q_learning stopped_at=4": "1", "q_learning": "2"}


def test_stopped_run_of_earlier_release_has_separate_row(tmp_path):
    write_runs(tmp_path / "stopped", "", [1], steps=50)
    write_runs(tmp_path / "complete", "", [2], steps=100)
    assert [row["settings"] for row in read_report(tmp_path)] == ["dqn", "dqn stopped_at=50"]


def test_atari_games_have_equal_weight(tmp_path):
    for game, scores in {"pong": [14.6] * 13, "breakout": [1.7], "boxing": [0.1], "freeway": [14.8]}.items():
        write_runs(tmp_path / game, f"env=atari env.game={game}", scores)  # normalized: 1, 0, 0 and 0.5
    (row,) = read_report(tmp_path, "atari.csv")
    assert float(row["iqm"]) == pytest.approx(0.25)


def test_truncated_and_nonstandard_scores_are_not_normalized_or_pooled(tmp_path):
    write_runs(tmp_path / "complete", "env=atari", [14.6])
    write_runs(tmp_path / "truncated", "env=atari", [0], first_seed=1, protocol="sticky, max_steps=27000")
    write_runs(tmp_path / "short", "env=atari env.max_frames=400", [-1])
    assert sorted(float(row["iqm"]) for row in read_report(tmp_path)) == pytest.approx([-1, 0, 14.6])
    for file_name in ("atari.csv", "aggregates.csv"):
        (row,) = read_csv(tmp_path / "report" / file_name)
        assert (float(row["mean"]), row["runs"]) == (pytest.approx(1), "1")
    assert "Some seeds of this setting are under another protocol" in (tmp_path / "report/tables.tex").read_text()


def test_diverged_run_counts_against_truncated_seeds(tmp_path):
    write_runs(tmp_path, "", [5, 5], protocol="gymnasium, max_steps=27000")
    write_runs(tmp_path, "", [None], first_seed=2)
    report = deepvfa.write_report(tmp_path)
    assert [(row["seeds"], row["diverged"]) for row in read_csv(report.path / "table.csv")] == [("3", "1")]
    assert "CartPole-v1 (gymnasium, max_steps=27000)" in str(report)
