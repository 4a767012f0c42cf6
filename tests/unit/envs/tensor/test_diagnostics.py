"""The definitions of the diagnostic MDPs, against reference values."""

import numpy as np
import pytest
import torch
from torch.func import jacrev

from deepvfa import rules
from deepvfa.training.components import build_components
from tests.support.configs import make_config
from tests.support.problems import build_linear_problem
from tests.support.reference import REFERENCE_VALUES, assert_matches

pytestmark = pytest.mark.usefixtures("float64")

PROBLEM_REFERENCES = REFERENCE_VALUES["problems"]


def assert_errors_match(exact, linear, v, expected):
    actual = [exact.msve(v), exact.msbe(v), exact.mspbe(v, linear.X)]
    assert_matches(actual, [expected[key] for key in ("msve", "msbe", "mspbe")])


def test_two_state_matches_reference():
    exact, linear, v = build_linear_problem("env=two_state")
    expected = PROBLEM_REFERENCES["two_state"]
    assert_errors_match(exact, linear, v, expected["errors_uniform_at_theta_1"])
    assert_matches(linear.A, expected["A_uniform"])
    assert_matches(linear.fitted_iteration_radius(), expected["fvi_factor_uniform"])
    _, on_policy_linear, _ = build_linear_problem("env=two_state", "env.sampling=on_policy")
    assert_matches(on_policy_linear.fitted_iteration_radius(), expected["fvi_factor_on_policy"])


def test_ad_click_matches_reference():
    exact, linear, _ = build_linear_problem("env=ad_click")
    actual = {
        "d": exact.d,
        "v_true": exact.values,
        "theta_mc": linear.theta_mc(),
        "theta_td": linear.theta_td(),
        "theta_msbe": linear.theta_msbe(),
        "theta_td_lam_half": linear.theta_td(0.5),
        "msve_mc": exact.msve(linear.X @ linear.theta_mc()),
        "msve_td": exact.msve(linear.X @ linear.theta_td()),
    }
    for key, value in actual.items():
        assert_matches(value, PROBLEM_REFERENCES["ad_click"][key])


def test_baird_matches_reference():
    exact, linear, v = build_linear_problem("env=baird")
    expected = PROBLEM_REFERENCES["baird"]
    assert_errors_match(exact, linear, v, expected["errors_at_theta0"])
    assert_matches(np.linalg.eigvals(linear.A).real.min(), expected["min_real_eigenvalue_A"])


@pytest.mark.parametrize("point", ["point_0", "point_1"])
def test_spiral_matches_reference(point):
    components = build_components(make_config("env=spiral", "algo=tdc", "algo.expected=true"))
    expected = PROBLEM_REFERENCES["spiral"][point]
    exact, theta = components.dependencies.exact_solution, torch.tensor([expected["theta"]])
    backup = components.agent.task.build_backup(components.agent.init_state(0), {})
    v, phi = backup.value(theta).numpy(), jacrev(backup.value)(theta).numpy()
    w_star = exact.compute_weighted_pseudoinverse(phi) @ exact.compute_bellman_error(v)
    actual = {
        "theta": theta,
        "v": v,
        "phi": phi[:, 0],
        "hessian": jacrev(jacrev(backup.value))(theta).flatten(),
        "msve": exact.msve(v),
        "mspbe": exact.mspbe(v, phi),
        "w_star": w_star,
        "expected_td_direction": rules.compute_semi_gradient_update(backup, theta).theta,
        "minus_half_grad_mspbe": rules.compute_gradient_td_update(backup, theta, torch.tensor(w_star), "tdc").theta,
    }
    for key, value in expected.items():
        assert_matches(actual[key], value)


def test_boyan_matches_reference():
    exact, linear, v = build_linear_problem("env=boyan")
    expected = PROBLEM_REFERENCES["boyan"]
    assert_errors_match(exact, linear, v, expected["errors_at_zero"])
    for key, value in {"d": exact.d, "v_true": exact.values, "theta_td": linear.theta_td()}.items():
        assert_matches(value, expected[key])


@pytest.mark.parametrize("case", ["walk5_on_policy", "walk5_off_policy"])
@pytest.mark.parametrize("features", ["tabular", "inverted", "dependent"])
def test_random_walk_matches_reference(case, features):
    expected = PROBLEM_REFERENCES[case]
    exact, linear, v = build_linear_problem(
        "env=random_walk", f"env.features={features}", f"env.policy_right={expected['target_right']}"
    )
    assert_matches([exact.d, exact.values], [expected["d"], expected["v_true"]])
    actual = {name: getattr(linear, name)() for name in ("theta_td", "theta_mc", "theta_msbe")}
    actual |= {"mspbe_at_zero": exact.mspbe(v, linear.X), "msve_td": exact.msve(linear.X @ actual["theta_td"])}
    for key, value in expected[features].items():
        assert_matches(actual[key], value)


def test_random_walk_19_matches_closed_form():
    exact, _, _ = build_linear_problem("env=random_walk_19")
    states = np.arange(1, 20)
    assert_matches([exact.values, exact.d], [(states - 10) / 10, np.minimum(states, 20 - states) / 100])


@pytest.mark.slow
def test_random_walk_1000_matches_reference():
    exact, linear, _ = build_linear_problem("env=random_walk_1000")
    expected = PROBLEM_REFERENCES["walk1000"]
    states = np.array(expected["states"]) - 1
    assert_matches([exact.values[states], exact.d[states]], [expected["v_true"], expected["d"]])
    for name, theta in {"mc": linear.theta_mc(), "td": linear.theta_td()}.items():
        assert_matches(theta, expected[f"theta_{name}"])
        assert_matches(exact.msve(linear.X @ theta), expected[f"msve_{name}"])
