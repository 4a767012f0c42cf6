import pytest

import deepvfa
from tests.support.outputs import read_scalar_series


@pytest.mark.slow
def test_best_checkpoint_is_from_best_evaluation(train_short_run):
    run = train_short_run("steps=200", "eval.every=20", "algo.lr=0.01")
    evaluations = read_scalar_series(run, "eval/return")
    assert [step for step, _ in evaluations] == list(range(20, 201, 20))
    assert len({mean_return for _, mean_return in evaluations}) > 1
    best_return, best_step = max((mean_return, step) for step, mean_return in evaluations)  # the latest of equals
    best_policy = deepvfa.load(run.path / "checkpoints" / "best.pt")
    assert (best_policy.steps, best_policy.score["mean"]) == (best_step, best_return)
    assert deepvfa.load(run.path).steps == 200


def test_resume_without_archive_keeps_better_prediction_checkpoint(train_short_run):
    run = train_short_run("algo=td", "env=baird", "steps=40", "eval.every=10")  # the error only grows
    best_path = run.path / "checkpoints" / "best.pt"
    best_step = deepvfa.load(best_path).steps
    for archive_path in run.path.glob("checkpoints/resume-*.zip"):
        archive_path.unlink()
    deepvfa.resume(run.path, steps=60)
    assert deepvfa.load(best_path).steps == best_step < 40
