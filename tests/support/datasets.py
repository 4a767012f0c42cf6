"""Generates transition datasets."""

import numpy as np


def make_random_dataset(row_count, feature_count, seed=0, num_actions=2):
    """Return the columns of consecutive random transitions, with both terminated and truncated episodes."""
    rng = np.random.default_rng(seed)
    observations = rng.normal(size=(row_count + 1, feature_count))
    terminated, truncated = rng.random((2, row_count)) < 0.03
    final_observations = rng.normal(size=(row_count, feature_count))
    return {
        "observation": observations[:-1],
        "next_observation": np.where((terminated | truncated)[:, None], final_observations, observations[1:]),
        "reward": rng.normal(size=row_count),
        "action": rng.integers(num_actions, size=row_count),
        "terminated": terminated,
        "truncated": truncated,
    }
