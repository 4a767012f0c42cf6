import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from deepvfa.core.spaces import EnvSpec
from tests.support.configs import make_config

BOX = spaces.Box(np.float32([-1, 0]), np.float32([3, 10]))


def compute_features(space, observations, *overrides):
    env_spec = EnvSpec(space, spaces.Discrete(2))
    encoded = torch.tensor(np.stack([env_spec.encode_observation(observation) for observation in observations]))
    return make_config(*overrides).network.build_preprocessor(env_spec)(encoded)


def test_tabular_features_are_one_hot_over_joint_values():
    space = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 4])])
    observations = [(a, np.array([b, c])) for a, b, c in itertools.product(range(1, 4), range(2), range(4))]
    assert torch.equal(compute_features(space, observations, "network=tabular"), torch.eye(24))
    assert torch.equal(compute_features(spaces.Discrete(500), range(500), "network=tabular"), torch.eye(500))


def test_aggregation_uses_uniform_cells_and_clamps_out_of_bounds_values():
    points = [[-1, 0], [0.9, 4.9], [1.1, 4.9], [0.9, 5.1], [3, 10], [99, -99]]
    features = compute_features(BOX, points, "network=aggregation", "network.cells=2")
    assert torch.equal(features, torch.eye(4)[[0, 0, 2, 1, 3, 2]])


def test_tile_overlap_decreases_linearly_with_distance():
    points = [[1.01 + step / 8] for step in range(10)] + [[4]]
    features = compute_features(spaces.Box(0, 4, (1,)), points, "network=tiles", "network.cells=4")
    assert ((features > 0).sum(1) == 8).all()
    assert (features @ features[0]).tolist() == pytest.approx([1 - step / 8 for step in range(9)] + [0, 0], abs=1e-6)


def test_tiling_offsets_are_odd_multiples_per_dimension():
    features = compute_features(BOX, [[-1, 0], [-1, 0.3 * 10]], "network=tiles", "network.cells=1", "network.tilings=4")
    assert features.view(2, 4, 4).argmax(-1).tolist() == [[0, 0, 0, 0], [0, 1, 0, 0]]


def test_fourier_features_match_formula():
    x, y = 0.25, 0.7  # the observation [0, 7], scaled to the unit square
    expected = [math.cos(math.pi * (i * x + j * y)) for i in range(3) for j in range(3)]
    (features,) = compute_features(BOX, [[0, 7]], "network=fourier", "network.order=2")
    assert features.tolist() == pytest.approx(expected, abs=1e-6)


def test_rbf_features_match_formula():
    x, y = 0.25, 0.7  # the observation [0, 7], scaled to the unit square
    expected = [math.exp(-((x - i) ** 2 + (y - j) ** 2) / (2 * 0.4**2)) for i in (0, 0.5, 1) for j in (0, 0.5, 1)]
    (features,) = compute_features(BOX, [[0, 7]], "network=rbf", "network.centres=3", "network.width=0.8")
    assert features.tolist() == pytest.approx(expected, abs=1e-6)


def test_configured_bounds_replace_infinite_bounds():
    unbounded_space, bound_overrides = spaces.Box(-np.inf, np.inf, (2,)), ["network.low=[-1,0]", "network.high=[3,10]"]
    features = compute_features(unbounded_space, [[0, 7]], "network=fourier", *bound_overrides)
    assert torch.equal(features, compute_features(BOX, [[0, 7]], "network=fourier"))
