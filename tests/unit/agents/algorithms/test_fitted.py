"""Fitted value iteration, against reference values and its theory."""

import itertools

import numpy as np
import pytest

import deepvfa
from deepvfa import analysis
from tests.support.agents import POLICY_CASES, STREAM_INPUTS, STREAM_REFERENCE
from tests.support.datasets import make_random_dataset
from tests.support.full_batch import make_stream_dataset, solve_theta
from tests.support.loops import make_loop
from tests.support.outputs import read_scalar_series
from tests.support.reference import REFERENCE_VALUES, assert_matches


@pytest.mark.parametrize("policy_case", POLICY_CASES)
def test_fvi_iteration_matches_reference(policy_case, float64):
    overrides = ["algo=fvi", "algo.gamma=0.9", "algo.ridge=0.01", "algo.solver=normal_equations"]
    theta = solve_theta(make_stream_dataset(policy_case), *overrides, theta0=STREAM_INPUTS["theta0"])
    assert_matches(theta, STREAM_REFERENCE[policy_case]["fvi_step"])


@pytest.mark.slow
def test_fvi_solvers_agree_and_converge_to_lstd(float64):
    data, overrides = make_random_dataset(200, 2), ["algo=fvi", "algo.gamma=0.5", "optimizer=sgd"]
    fixed_point = solve_theta(data, *overrides, "algo.solver=normal_equations", iterations=30)
    assert_matches(fixed_point, solve_theta(data, "algo=lstd", "algo.gamma=0.5"))
    descent_overrides = ["algo.solver=gradient_descent", "algo.lr=0.8", "algo.lr_end_factor=1", "algo.updates=25"]
    assert_matches(
        solve_theta(data, *overrides, *descent_overrides, theta0=[1.0, -2]),
        solve_theta(data, *overrides, "algo.solver=normal_equations", theta0=[1.0, -2]),
    )
    sgd_overrides = ["algo.solver=sgd", "algo.lr=0.1", "algo.updates=20", "algo.iterations=20", "algo.batch_size=512"]
    np.testing.assert_allclose(solve_theta(data, *overrides, *sgd_overrides, iterations=20), fixed_point, atol=0.01)


def test_fvi_equals_td_with_one_sgd_step_per_iteration(float64):
    data = make_random_dataset(50, 3)
    overrides = ["optimizer=sgd", "algo.lr=0.1", "algo.lr_end_factor=1", "algo.batch_size=1", "algo.updates=1"]
    fvi_theta, td_theta = (solve_theta(data, f"algo={algo}", *overrides, iterations=30) for algo in ("fvi", "td"))
    assert_matches(fvi_theta, td_theta)


@pytest.mark.parametrize("sampling", ["uniform", "on_policy"])
def test_exact_fvi_scales_error_by_known_factor_on_two_state(sampling, tmp_path):
    overrides = {"env.sampling": sampling, "algo.iterations": 10}
    run = deepvfa.train(algo="fvi", env="two_state", run_dir=tmp_path / "run", progress=False, **overrides)
    iterations, errors = np.array(read_scalar_series(run, "error/rmsve")).T
    assert iterations.tolist() == list(range(11))
    expected_factor = REFERENCE_VALUES["problems"]["two_state"][f"fvi_factor_{sampling}"]
    np.testing.assert_allclose(errors[1:] / errors[:-1], expected_factor, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_on_policy_fvi_contracts_by_gamma_and_meets_error_bound(seed, tmp_path, float64):
    rng = np.random.default_rng(seed)
    transitions, rewards, features = rng.dirichlet([0.3] * 7, (7, 2)), rng.normal(size=(7, 2)), rng.normal(size=(7, 3))
    gamma = rng.uniform(0.3, 0.8)
    np.savez(tmp_path / "mdp.npz", transitions=transitions, rewards=rewards, features=features)
    loop = make_loop(
        "algo=fvi", "env=finite", f"env.file={tmp_path}/mdp.npz", "algo.expected=true", f"algo.gamma={gamma}"
    )
    exact = analysis.Prediction(analysis.FiniteMDP(transitions, rewards), gamma)
    linear, theta = analysis.LinearPrediction(exact, features), loop.states[0]["agent"]["theta"]
    theta += 10
    distances = []
    for _ in range(120):
        distances.append(exact.compute_weighted_mean_square(features @ (theta.numpy() - linear.theta_td())) ** 0.5)
        loop.run_steps(1)
    assert all(current <= gamma * previous + 1e-12 for previous, current in itertools.pairwise(distances))
    assert exact.msve(features @ theta.numpy()) <= exact.msve(features @ linear.theta_mc()) / (1 - gamma**2)
