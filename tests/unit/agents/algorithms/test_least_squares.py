"""LSTD and LSMC, against reference values and NumPy."""

import numpy as np
import pytest
import torch

from tests.support.agents import POLICY_CASES, STREAM_INPUTS, STREAM_REFERENCE
from tests.support.datasets import make_random_dataset
from tests.support.full_batch import make_dataset_loop, make_stream_dataset, solve_theta
from tests.support.reference import assert_matches

OBSERVATION_COLUMNS = ("observation", "next_observation")


@pytest.mark.parametrize("policy_case", POLICY_CASES)
@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize(("lam", "key"), [(0, "lstd"), (STREAM_INPUTS["lam"], "lstd_lam")])
def test_lstd_matches_reference(policy_case, recursive, lam, key, float64):
    overrides = ["algo=lstd", "algo.gamma=0.9", "algo.ridge=0.01", f"algo.lam={lam}", f"algo.recursive={recursive}"]
    assert_matches(solve_theta(make_stream_dataset(policy_case), *overrides), STREAM_REFERENCE[policy_case][key])


@pytest.mark.parametrize("recursive", [False, True])
def test_lsmc_matches_reference(recursive, float64):
    overrides = ["algo=lsmc", "algo.gamma=0.9", "algo.ridge=0.01", f"algo.recursive={recursive}"]
    theta = solve_theta(make_stream_dataset("on_policy"), *overrides)
    assert_matches(theta, STREAM_REFERENCE["on_policy"]["lsmc_terminated_episodes_only"])


@pytest.mark.parametrize("overrides", [["algo=lsmc"], ["algo=lstd"], ["algo=lstd", "algo.lam=0.7"]])
def test_recursive_solver_matches_direct_solver_after_each_transition(overrides, float64):
    data = make_random_dataset(60, 3) | {"rho": np.random.default_rng(1).uniform(0.5, 1.5, 60)}
    loops = [
        make_dataset_loop(data, *overrides, "algo.ridge=0.1", "algo.iterations=60", f"algo.recursive={recursive}")
        for recursive in (False, True)
    ]
    distinct_solutions = set()
    for _ in range(60):
        for loop in loops:
            loop.run_steps(1)
        direct_theta, recursive_theta = (loop.states[0]["agent"]["theta"] for loop in loops)
        torch.testing.assert_close(recursive_theta, direct_theta)
        distinct_solutions.add(direct_theta[0].item())
    assert len(distinct_solutions) > 10


def test_lstd_lambda_matches_per_row_loop_across_chunks(float64):
    data = make_random_dataset(9000, 3) | {"rho": np.random.default_rng(1).choice([0, 1.2, 1.8], 9000)}
    matrix, vector, z = np.zeros((3, 3)), np.zeros(3), np.zeros(3)
    for x, next_x, reward, _, terminated, truncated, rho in zip(*data.values(), strict=True):
        z = rho * (0.99 * 0.9 * z + x)
        matrix, vector = matrix + np.outer(z, x - 0.99 * next_x * (not terminated)), vector + z * reward
        z = z * (not (terminated or truncated))
    expected = np.linalg.solve(matrix, vector)
    assert_matches(solve_theta(data, "algo=lstd", "algo.lam=0.9"), expected)
    del data["truncated"]  # episode ends are then inferred from discontinuities between rows
    assert_matches(solve_theta(data, "algo=lstd", "algo.lam=0.9"), expected)


@pytest.mark.parametrize("off_policy", [False, True])
def test_lsmc_matches_regression_on_returns_and_on_policy_lstd_1(off_policy, float64):
    data = make_random_dataset(400, 3)
    if off_policy:
        data["rho"] = np.random.default_rng(1).uniform(0.8, 1.2, 400)
    data["terminated"] = data["terminated"] | data.pop("truncated") | (np.arange(400) == 399)
    rho, returns = data.get("rho", np.ones(400)), data["reward"].copy()
    for row in reversed(range(399)):
        returns[row] += 0 if data["terminated"][row] else 0.99 * rho[row + 1] * returns[row + 1]
    expected = np.linalg.lstsq(data["observation"] * rho[:, None] ** 0.5, returns * rho**0.5)[0]
    assert_matches(solve_theta(data, "algo=lsmc"), expected)
    if not off_policy:
        assert_matches(solve_theta(data, "algo=lstd", "algo.lam=1"), expected)


@pytest.mark.parametrize("algo", ["lstd", "lsmc", "fvi"])
def test_least_squares_returns_minimum_norm_solution_for_collinear_features(algo):
    data, mixing_matrix = make_random_dataset(500, 2), np.array([[1, 0, 1, 100, 0], [0, 1, 1 / 3, 0, 0]])
    collinear_data = data | {name: data[name] @ mixing_matrix for name in OBSERVATION_COLUMNS}
    theta = solve_theta(data, f"algo={algo}", "network=linear", network=None)
    collinear_theta = solve_theta(collinear_data, f"algo={algo}", "network=linear", network=None)
    np.testing.assert_allclose(collinear_theta, [*np.linalg.pinv(mixing_matrix) @ theta[:2], theta[2]], atol=1e-5)


def test_lstd_is_invariant_to_feature_scale():
    data, scales = make_random_dataset(500, 3), np.array([1e6, 1, 1e-5])
    scaled_data = data | {name: data[name] * scales for name in OBSERVATION_COLUMNS}
    expected = solve_theta(data, "algo=lstd", network=None) / [*scales, 1]
    np.testing.assert_allclose(solve_theta(scaled_data, "algo=lstd", network=None), expected, rtol=1e-4)


def test_lstd_assigns_zero_to_state_observed_only_as_successor():
    data = {"observation": [0], "next_observation": [1], "reward": [2.0], "terminated": [0], "num_states": 3}
    assert solve_theta(data, "algo=lstd", network=None).tolist() == pytest.approx([2, 0, 0])
