"""Online prediction algorithms converge, or diverge, as their theory predicts."""

import numpy as np
import pytest

import deepvfa
from tests.support.configs import make_toy_env_overrides
from tests.support.outputs import read_scalar_series

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "lr", "secondary_lr"), [("two_state", 0.3, 0.3), ("baird", 0.1, 0.3), ("spiral", 4, 1)]
)
def test_td_diverges_and_tdc_converges_on_counterexample(env, lr, secondary_lr, train_short_run):
    # Expected updates and larger learning rates than the defaults keep the runs short.
    overrides = [f"env={env}", "algo.expected=true", f"algo.lr={lr}", "log_every=100", "steps=2000"]
    td_run = train_short_run("algo=td", *overrides)
    assert td_run.status == "diverged"
    assert np.isfinite(deepvfa.load(td_run.path).values(0))
    tdc_run = train_short_run("algo=tdc", *overrides, f"algo.secondary_lr={secondary_lr}", "log_every=1000")
    (first_step, first_error), *_, (_, final_error) = read_scalar_series(tdc_run, "error/rmspbe")
    assert first_step == 0
    assert final_error < first_error / 10


@pytest.mark.parametrize("algo", ["td", "tdc", "monte_carlo"])
def test_off_policy_prediction_converges_to_target_policy_values(algo, offset_policy_path, train_short_run):
    run = train_short_run(
        *(*make_toy_env_overrides("Offset"), f"policy={offset_policy_path}", "behaviour=random"),
        *(f"algo={algo}", "network=linear", "optimizer=sgd", "algo.lr=0.5", "num_envs=20", "steps=3000"),
    )
    policy = deepvfa.load(run.path)
    assert [policy.values(state) for state in (5, 6, 7)] == pytest.approx([1, 1, 1], abs=0.05)
    assert run.summary["metrics"]["error/rmsre"] < 0.05
    assert run.summary["metrics"]["error/constant_rmsre"] == 0
