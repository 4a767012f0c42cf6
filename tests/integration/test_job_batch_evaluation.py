"""A job batch evaluates its runs together, and a run may evaluate in the background. Neither changes a score."""

import threading

import pytest

import deepvfa
from deepvfa.config.schema import validate_config
from deepvfa.evaluation import job_batch
from deepvfa.evaluation.evaluators import EpisodeReturnEvaluator
from deepvfa.evaluation.rollout import evaluate_episodes
from deepvfa.training import evaluation
from deepvfa.training.trainer import Trainer
from tests.support.configs import make_toy_env_overrides
from tests.support.job_batches import open_job_batch
from tests.support.outputs import read_scalar_series

OVERRIDES = ["algo=q_learning", "steps=12", "num_envs=2", "eval.every=4", "eval.episodes=3", "network.hidden=[8]"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["algo.lr=0.1"],
        ["eval.epsilon=0.5", "eval.max_steps=15"],
        ["env=gymnasium", "env.id=Taxi-v4", "eval.epsilon=0.2", "eval.max_steps=12"],
        pytest.param(["algo.lr=0.1", "device=cuda", "compile=true"], marks=pytest.mark.gpu),
    ],
    ids=["greedy", "truncated_epsilon_greedy", "masked_host_env", "cuda"],
)
def test_batch_scores_equal_those_of_each_policy_on_reference_environment(overrides, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(EpisodeReturnEvaluator, "evaluate_checkpoint", lambda *_: pytest.fail("evaluated singly"))
    monkeypatch.setattr(evaluation, "MAX_BATCH_EVAL_ENVS", 6)
    for owner, name in [(job_batch, "run_host_episodes"), (job_batch.TensorRollout, "run_episodes")]:
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, f=original, name=name: calls.append(name) or f(*args))
    evaluations, log_evaluation = [], evaluation.RunMonitor.log_evaluation

    def record_evaluation(monitor, checkpoint, report, images):
        evaluations.append((checkpoint, report.result))
        log_evaluation(monitor, checkpoint, report, images)

    monkeypatch.setattr(evaluation.RunMonitor, "log_evaluation", record_evaluation)
    with open_job_batch([*OVERRIDES, *overrides], 3, tmp_path) as run_specs:
        trainer = Trainer(run_specs, lambda *_: None)
        trainer.train_runs()
    assert not trainer.failures
    periodic_call = "run_host_episodes" if "env=gymnasium" in overrides else "run_episodes"
    assert calls == [periodic_call, periodic_call, "run_host_episodes"]
    assert len(evaluations) == 9
    for checkpoint, result in evaluations:
        config = validate_config(checkpoint.config)
        expected = evaluate_episodes(deepvfa.Policy(checkpoint), config.env, config.eval, config.seed)
        if checkpoint.steps < config.steps and periodic_call == "run_episodes":  # float32 physics can drift by a step
            expected |= {key: pytest.approx(expected[key], rel=0.02) for key in ("mean", "returns")}
        assert result == expected


def test_background_evaluation_gives_same_curve_and_best_checkpoint(tmp_path, monkeypatch):
    overrides = [*OVERRIDES, "algo.lr=0.1", "steps=24", "eval.every=8", "log_every=2", "progress=false", "device=cpu"]
    expected_run = deepvfa.train(*overrides, run_dir=tmp_path / "foreground")
    has_trained_on, evaluate_checkpoint = threading.Event(), EpisodeReturnEvaluator.evaluate_checkpoint
    run_interval = Trainer._run_interval

    def run_interval_and_notify(trainer):
        run_interval(trainer)
        if trainer._loop.steps > 8:
            has_trained_on.set()

    def evaluate_after_more_training(*arguments):
        assert has_trained_on.wait(20)
        return evaluate_checkpoint(*arguments)

    monkeypatch.setattr(evaluation, "can_overlap_evaluation", lambda *_: True)
    monkeypatch.setattr(Trainer, "_run_interval", run_interval_and_notify)
    monkeypatch.setattr(EpisodeReturnEvaluator, "evaluate_checkpoint", evaluate_after_more_training)
    run = deepvfa.train(*overrides, run_dir=tmp_path / "background")
    assert read_scalar_series(run, "eval/return") == read_scalar_series(expected_run, "eval/return")
    assert run.summary["scores"] == expected_run.summary["scores"]
    best_policy = deepvfa.load(run.path / "checkpoints" / "best.pt")
    assert best_policy.score == run.summary["scores"]["best"]


@pytest.mark.parametrize(("max_steps", "label"), [(2, ", max_steps=2"), (3, "")])
def test_protocol_names_max_steps_only_if_it_ends_an_episode(max_steps, label, train_short_run):
    run = train_short_run(*make_toy_env_overrides("Counter"), f"eval.max_steps={max_steps}", "steps=2")
    assert run.summary["protocol"] == run.summary["scores"]["final"]["protocol"] == f"gymnasium{label}"


@pytest.mark.parametrize(("gamma", "label"), [(1, ", max_steps=12"), (0.5, "")])
def test_protocol_names_max_steps_if_it_shortens_a_monte_carlo_return(gamma, label, train_short_run):
    overrides = ["algo=td", f"algo.gamma={gamma}", "eval.max_steps=12", "eval.states=2", "steps=2"]
    run = train_short_run(*make_toy_env_overrides("UnlimitedCounter"), *overrides)
    assert run.summary["protocol"] == f"gymnasium{label}"
