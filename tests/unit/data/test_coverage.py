import numpy as np
import pytest
import torch

import deepvfa
from deepvfa.data.coverage import validate_coverage
from deepvfa.data.dataset import TransitionDataset
from deepvfa.policies.fixed import TabularPolicy
from tests.support.datasets import make_random_dataset

TARGET = np.tile([0.6, 0.4], (10, 1))


def sample_dataset(behavior, row_count, seed=0, assumed_behavior=None):
    """Return rows of the policy `behavior` [10, 2], with the ratios of `TARGET` to `assumed_behavior`."""
    rng = np.random.default_rng(seed)
    state = rng.integers(10, size=row_count)
    action = (rng.random(row_count) < behavior[state, 1]).astype(int)
    rho = TARGET[state, action] / (behavior if assumed_behavior is None else assumed_behavior)[state, action]
    columns = {"observation": state[:, None].astype("float32"), "action": action, "rho": rho, "reward": rho}
    return TransitionDataset({name: torch.tensor(column) for name, column in columns.items()})


@pytest.mark.parametrize(("row_count", "probability"), [(25, 0.5), (300, 0.05), (5000, 0.005)])
def test_covering_data_is_accepted_and_deterministic_data_is_rejected(row_count, probability):
    for seed in range(30):
        dataset = sample_dataset(np.tile([1 - probability, probability], (10, 1)), row_count, seed)
        validate_coverage(dataset, TabularPolicy(TARGET))
    with pytest.raises(deepvfa.InputError, match=r"coverage gap.*rho is 0\.6"):
        validate_coverage(sample_dataset(np.tile([1.0, 0], (10, 1)), row_count), None)


def test_gap_in_one_state_is_rejected():
    behavior = TARGET.copy()
    behavior[3] = 1, 0
    with pytest.raises(deepvfa.InputError, match=r"rho is 0\.6 for the observation of row"):
        validate_coverage(sample_dataset(behavior, 5000), None)
    with pytest.raises(deepvfa.InputError, match="action 1 never occurs with the observation of row"):
        validate_coverage(sample_dataset(behavior, 5000, assumed_behavior=TARGET), TabularPolicy(TARGET))


@pytest.mark.parametrize(("arrays", "overrides"), [({"probability": np.ones(50)}, []), ({}, ["behaviour=random"])])
def test_training_rejects_data_without_an_action(arrays, overrides):
    data = make_random_dataset(50, 4) | {"action": np.zeros(50), "num_actions": 2} | arrays
    with pytest.raises(deepvfa.InputError, match=r"action 1 never occurs, but has mean probability 0\.5"):
        deepvfa.train("algo=lstd", "policy=random", *overrides, data=data)
