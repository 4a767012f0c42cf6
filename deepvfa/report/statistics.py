"""The statistics of Agarwal et al. (2021), as rliable defines them, with percentile bootstrap confidence intervals.

rliable needs the same number of seeds in each environment. Here they may differ, and each environment has equal weight.
A diverged run has the worst possible value, which is infinite. The interquartile mean (IQM) trims it like any other
outlier, and so is infinite only if more than a quarter of the runs diverged.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 2000
CHUNK_ELEMENT_COUNT = 2**22  # bounds the size of the resampled array

EnvScores = Sequence[np.ndarray]  # one [..., seeds] array per environment
AggregateFn = Callable[[EnvScores], np.ndarray]  # returns [...]


class IntervalEstimate(NamedTuple):
    """A point estimate and its confidence bounds, which are NaN for a single seed."""

    value: float
    low: float
    high: float


def compute_iqm(values: np.ndarray) -> np.ndarray:
    """Return the IQM over the last axis of `values`, which is NaN if any of them is."""
    count = values.shape[-1]
    means = np.sort(values)[..., count // 4 : count - count // 4].mean(-1)
    return np.where(np.isnan(values).any(-1), np.nan, means)


def compute_aggregate_iqm(env_scores: EnvScores) -> np.ndarray:
    """Return the IQM of all scores, as if each environment's were repeated until all had the same number."""
    seed_counts = [scores.shape[-1] for scores in env_scores]
    common_count = math.lcm(*seed_counts)
    total_weight = common_count * len(seed_counts)
    weights = np.repeat([float(common_count // count) for count in seed_counts], seed_counts)
    scores = np.concatenate(env_scores, axis=-1)
    order = np.argsort(scores)
    min_rank, max_rank = float(total_weight // 4), float(total_weight - total_weight // 4)
    trimmed_weights = np.diff(weights[order].cumsum(-1).clip(min_rank, max_rank), prepend=min_rank)
    retained_scores = np.where(trimmed_weights > 0, np.take_along_axis(scores, order, -1), 0)  # 0 * inf would be NaN
    return np.average(retained_scores, -1, trimmed_weights)


AGGREGATES: dict[str, AggregateFn] = {
    "IQM": compute_aggregate_iqm,
    "median": lambda env_scores: np.median([scores.mean(-1) for scores in env_scores], axis=0),
    "mean": lambda env_scores: np.mean([scores.mean(-1) for scores in env_scores], axis=0),
    "optimality gap": lambda env_scores: 1 - np.mean([scores.clip(max=1).mean(-1) for scores in env_scores], axis=0),
}


def bootstrap_iqm(values: np.ndarray, resample_count: int = RESAMPLE_COUNT) -> np.ndarray:
    """Return [3, T]: the IQM of `values` [T, seeds], and its lower and upper confidence bounds."""
    seed_count = values.shape[-1]
    seed_indices = np.random.default_rng(0).integers(seed_count, size=(resample_count, seed_count))
    chunks = np.array_split(values, min(len(values), 1 + values.size * resample_count // CHUNK_ELEMENT_COUNT))
    bounds = [_compute_percentile_interval(compute_iqm(chunk[:, seed_indices]), [values]) for chunk in chunks]
    return np.vstack([compute_iqm(values), np.concatenate(bounds, axis=-1)])


def estimate_iqm(values: Sequence[float]) -> IntervalEstimate:
    """Return the IQM of `values`, one per seed, with its confidence bounds."""
    return IntervalEstimate(*bootstrap_iqm(np.array([values]))[:, 0].tolist())


def bootstrap_stratified(env_scores: EnvScores, aggregate_fn: AggregateFn) -> IntervalEstimate:
    """Return `aggregate_fn(env_scores)`, with confidence bounds from resampling the seeds within each environment."""
    rng = np.random.default_rng(0)
    resampled = aggregate_fn([rng.choice(scores, (RESAMPLE_COUNT, len(scores))) for scores in env_scores])
    bounds = _compute_percentile_interval(resampled, env_scores)
    return IntervalEstimate(float(aggregate_fn(env_scores)), *bounds.tolist())


def estimate_performance_profile(env_scores: EnvScores, thresholds: np.ndarray) -> np.ndarray:
    """Return [3, T]: the fraction of runs that exceed each of `thresholds` [T], and its confidence bounds."""
    rng = np.random.default_rng(0)
    fractions = sum((scores > thresholds[:, None]) @ _sample_seed_weights(scores, rng).T for scores in env_scores)
    fractions = np.asarray(fractions) / len(env_scores)
    return np.vstack([fractions[:, 0], _compute_percentile_interval(fractions[:, 1:], env_scores)])


def estimate_improvement_probability(env_scores: EnvScores, other_env_scores: EnvScores) -> IntervalEstimate:
    """Return the probability that a run of `env_scores` beats one of `other_env_scores`. A tie counts as a half."""
    rng, env_probabilities = np.random.default_rng(0), []
    for scores, other_scores in zip(env_scores, other_env_scores, strict=True):
        wins = (scores[:, None] > other_scores) + 0.5 * (scores[:, None] == other_scores)
        weights, other_weights = _sample_seed_weights(scores, rng), _sample_seed_weights(other_scores, rng)
        env_probabilities.append((weights @ wins * other_weights).sum(-1))
    probabilities = np.mean(env_probabilities, axis=0)
    bounds = _compute_percentile_interval(probabilities[1:], [*env_scores, *other_env_scores])
    return IntervalEstimate(float(probabilities[0]), *bounds.tolist())


def _sample_seed_weights(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return [1 + resamples, seeds]: the weight of each of `scores` in the sample itself, and in each resample."""
    uniform_weights = np.full(len(scores), 1 / len(scores))
    return np.vstack([uniform_weights, rng.multinomial(len(scores), uniform_weights, RESAMPLE_COUNT) / len(scores)])


def _compute_percentile_interval(resampled: np.ndarray, samples: EnvScores) -> np.ndarray:
    """Return [2, ...]: the confidence bounds of `resampled` [..., resamples], or NaN if a sample has a single seed."""
    if min(sample.shape[-1] for sample in samples) == 1:
        return np.full((2, *resampled.shape[:-1]), np.nan)
    tail_probability = (1 - CONFIDENCE_LEVEL) / 2
    # "inverted_cdf" does not interpolate, so it accepts infinite values.
    return np.quantile(resampled, [tail_probability, 1 - tail_probability], axis=-1, method="inverted_cdf")
