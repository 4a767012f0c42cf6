import numpy as np
import pytest
from scipy import stats

from deepvfa.report.statistics import (
    AGGREGATES,
    bootstrap_stratified,
    compute_aggregate_iqm,
    estimate_improvement_probability,
    estimate_iqm,
    estimate_performance_profile,
)

# [environments, seeds]. The RLIABLE constants are the results of rliable 1.2.0 (Agarwal et al. 2021, Apache-2.0) on the
# transposed matrices: a point estimate, and the bounds from `get_interval_estimates` or `create_performance_profile`.
SCORES = np.array([[0.1, 0.35, -0.2, 0.6, 0.45], [1.4, 0.9, 2.5, 1.1, 0.3], [0.5, 0.5, 0.7, 0.2, 0.95]])
BASELINE_SCORES = np.array([[0.3, 0.0, 0.1, 0.2], [0.9, 0.2, 1.2, 0.7], [0.5, 0.6, 0.1, 0.4]])
RLIABLE_AGGREGATES = {
    "IQM": (0.5833333333333334, 0.394, 0.772),
    "median": (0.57, 0.36, 0.78),
    "mean": (0.69, 0.463, 0.943),
    "optimality gap": (0.44333333333333336, 0.313, 0.587),
}
RLIABLE_IMPROVEMENT = (0.6999999999999998, 0.491, 0.883)
RLIABLE_PROFILE = {0.0: (14 / 15, 0.8, 1.0), 0.5: (7 / 15, 0.267, 0.667), 1.0: (0.2, 0.067, 0.333)}


def assert_matches_rliable(estimate, expected):
    assert estimate[0] == pytest.approx(expected[0], rel=1e-12)
    assert estimate[1:] == pytest.approx(expected[1:], abs=0.025)  # the bounds depend on the resamples


@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregate_matches_rliable(name):
    assert_matches_rliable(bootstrap_stratified(list(SCORES), AGGREGATES[name]), RLIABLE_AGGREGATES[name])


def test_improvement_probability_matches_rliable():
    assert_matches_rliable(estimate_improvement_probability(list(SCORES), list(BASELINE_SCORES)), RLIABLE_IMPROVEMENT)


def test_performance_profile_matches_rliable():
    profile = estimate_performance_profile(list(SCORES), np.array(list(RLIABLE_PROFILE)))
    for estimate, expected in zip(profile.T, RLIABLE_PROFILE.values(), strict=True):
        assert_matches_rliable(estimate, expected)


@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregate_weights_environments_equally(name):
    env_scores = [SCORES[0], SCORES[1, :2], SCORES[2, :1]]
    repeated_scores = [np.resize(scores, 10) for scores in env_scores]
    assert AGGREGATES[name](env_scores) == pytest.approx(AGGREGATES[name](repeated_scores))


def test_aggregate_iqm_trims_diverged_runs():
    assert compute_aggregate_iqm([np.array([-np.inf, 1.0]), np.array([3.0])]) == 2


def test_iqm_interval_matches_scipy_bootstrap():
    scores = np.random.default_rng(0).normal(size=40)
    expected = stats.bootstrap([scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=1)
    assert estimate_iqm(scores)[1:] == pytest.approx(expected.confidence_interval, abs=0.03)
