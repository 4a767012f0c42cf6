import numpy as np
import pytest
import torch
from scipy import stats

from deepvfa.core.rng import create_rng, derive_seeds, sample_integers, sample_normal, sample_uniform


@pytest.mark.parametrize("seed", range(3))
def test_sample_uniform_is_uniform_individually_and_in_consecutive_pairs(seed):
    samples = sample_uniform(create_rng(seed, "test"), 400_000).numpy()
    assert stats.kstest(samples, "uniform").pvalue > 1e-3
    assert stats.chisquare(np.histogram2d(samples[::2], samples[1::2], 32)[0].ravel()).pvalue > 1e-3


def test_sample_normal_is_standard_normal():
    assert stats.kstest(sample_normal(create_rng(0, "test"), 20_000), "norm").pvalue > 1e-3


def test_sample_integers_is_uniform_over_range():
    counts = sample_integers(create_rng(0, "test"), torch.tensor(37), 100_000).bincount()
    assert len(counts) == 37
    assert stats.chisquare(counts).pvalue > 1e-3


def test_sample_uniform_is_independent_of_call_sizes():
    rng_state = create_rng(0, "test")
    samples = torch.cat([sample_uniform(rng_state, 3), sample_uniform(rng_state, 5)])
    assert torch.equal(samples, sample_uniform(create_rng(0, "test"), 8))


def test_create_rng_is_uncorrelated_across_adjacent_seeds_and_labels():
    samples = torch.stack([sample_uniform(create_rng(seed, label), 50_000) for seed in range(4) for label in "ab"])
    assert (samples.corrcoef() - torch.eye(8)).abs().max() < 0.02


def test_derive_seeds_returns_distinct_values():
    seeds = [value for seed in range(50) for label in "ab" for value in derive_seeds(seed, label, 4)]
    assert len(set(seeds)) == 400
