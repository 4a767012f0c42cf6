import numpy as np
import pytest

from deepvfa.analysis import FiniteMDP, LinearPrediction, Prediction
from tests.support.reference import REFERENCE_VALUES, assert_matches


@pytest.mark.parametrize("case", ["on_policy", "off_policy"])
def test_errors_and_fixed_points_match_reference(case):
    inputs = REFERENCE_VALUES["finite_mdp"]["inputs"]
    behavior = inputs["behaviour"] if case == "off_policy" else None
    exact = Prediction(FiniteMDP(inputs["p"], inputs["reward"]), inputs["gamma"], inputs["target"], behavior)
    linear, theta = LinearPrediction(exact, inputs["X"]), np.array(inputs["theta"])
    actual = {
        **{name: getattr(exact, name)(linear.X @ theta) for name in ("msve", "msbe", "msre", "mstde")},
        **{name: getattr(linear, name)() for name in ("theta_mc", "theta_td", "theta_msbe", "theta_mstde", "modulus")},
        **{"d": exact.d, "A": linear.A, "bvec": linear.b, "C": linear.C, "w_star": linear.w_star(theta)},
        "theta_td_lam": linear.theta_td(inputs["lam"]),
        "mspbe": exact.mspbe(linear.X @ theta, linear.X),
        "minus_half_grad_mspbe": linear.A.T @ linear.w_star(theta),
        "fvi_spectral_radius": linear.fitted_iteration_radius(),
    }
    for key, expected in REFERENCE_VALUES["finite_mdp"][case].items():
        assert_matches(actual[key], expected)


@pytest.mark.parametrize("seed", range(10))
def test_linear_prediction_satisfies_on_policy_bounds_on_random_mdp(seed):
    rng, gamma = np.random.default_rng(seed), 0.9
    successor_count = 6 + seed % 3  # 6 states, and up to 2 terminal states
    mdp = FiniteMDP(rng.dirichlet(np.full(successor_count, 0.5), (6, 2)), rng.normal(size=(6, 2, successor_count)))
    exact = Prediction(mdp, gamma, rng.dirichlet([1, 1], 6))
    linear, v = LinearPrediction(exact, rng.normal(size=(6, 3))), rng.normal(size=6)
    X = linear.X
    assert linear.modulus() <= gamma
    assert exact.msve(X @ linear.theta_td()) <= exact.msve(X @ linear.theta_mc()) / (1 - gamma**2)
    assert exact.mspbe(X @ linear.theta_td(), X) < 1e-20
    assert exact.mspbe(v, X) < exact.msbe(v) < exact.mstde(v)
    assert_matches(exact.mspbe(v, np.eye(6)), exact.msbe(v))
    assert_matches(linear.theta_td(lam=1), linear.theta_mc())
    for offset in np.vstack([np.eye(3), -np.eye(3)]) * 1e-4:
        assert exact.mstde(X @ linear.theta_mstde()) < exact.mstde(X @ (linear.theta_mstde() + offset))
