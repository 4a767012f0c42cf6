"""Prediction on an environment with an exact model."""

import pytest

import deepvfa
from tests.support.outputs import load_final_theta
from tests.support.problems import build_linear_problem


@pytest.mark.slow
def test_logged_errors_and_loaded_values_match_exact_analysis(train_short_run):
    run = train_short_run("algo=tdc", "env=baird", "steps=50")
    exact, linear, _ = build_linear_problem("env=baird")
    v = linear.X @ load_final_theta(run).numpy()
    logged_errors = [run.summary["metrics"][f"error/{name}"] ** 2 for name in ("rmsve", "rmsbe", "rmspbe")]
    assert logged_errors == pytest.approx([exact.msve(v), exact.msbe(v), exact.mspbe(v, linear.X)], rel=1e-4)
    policy = deepvfa.load(run.path)
    assert [policy.values(state) for state in range(7)] == pytest.approx(v, rel=1e-5)
    with pytest.raises(deepvfa.InputError, match="learns state values"):
        policy.act(0)
    with pytest.raises(deepvfa.InputError, match="expected an observation in"):
        policy.values(-1)
