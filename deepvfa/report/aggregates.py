"""Normalizes final values, and aggregates them over environments."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from deepvfa.core.atari_scores import STANDARD_PROTOCOLS, has_human_score, load_atari_scores
from deepvfa.core.errors import InputError, format_suggestion
from deepvfa.core.grouping import group_by
from deepvfa.report.comparison import ComparisonGroup, SeedGroup
from deepvfa.report.labels import find_distinguishing_keys, format_label
from deepvfa.report.selection import Selection
from deepvfa.report.statistics import (
    AGGREGATES,
    IntervalEstimate,
    bootstrap_stratified,
    estimate_improvement_probability,
    estimate_performance_profile,
)
from deepvfa.runs.summary import is_higher_better

ReferenceScores = Mapping[str, tuple[float, float]]  # environment -> the scores that are normalized to 0 and to 1

MAX_COMPARED_ALGORITHMS = 8  # the probability of improvement is computed for each pair of the best algorithms
PROFILE_POINT_COUNT = 101


@dataclass(frozen=True)
class AlgorithmScores:
    label: str
    scores: dict[str, np.ndarray]  # environment title -> [seeds] normalized final values; higher is better
    is_biased: bool  # `Selection.is_biased` in any environment
    has_omitted_seeds: bool  # whether `SeedGroup.omitted_seed_count` is positive in any environment
    diverged_count: int

    @cached_property
    def estimates(self) -> list[IntervalEstimate]:
        """The estimate of each of `AGGREGATES`."""
        return [bootstrap_stratified(list(self.scores.values()), aggregate_fn) for aggregate_fn in AGGREGATES.values()]

    @property
    def run_count(self) -> int:
        return sum(map(len, self.scores.values()))


class Improvement(NamedTuple):
    algorithm: AlgorithmScores
    baseline: AlgorithmScores
    probability: IntervalEstimate
    environment_count: int  # of the environments that both ran on


@dataclass(frozen=True)
class Suite:
    """Environments whose scores have one metric and one kind of normalization."""

    title: str
    normalization: str  # a sentence that defines the scores
    algorithms: list[AlgorithmScores]  # those on the most environments first, and then the best first
    is_human_normalized: bool = False

    @property
    def environments(self) -> list[str]:
        return list({title: None for algorithm in self.algorithms for title in algorithm.scores})

    @cached_property
    def profiles(self) -> list[np.ndarray]:
        """For each algorithm [4, T]: a threshold, the fraction of runs above it, and its confidence bounds."""
        all_scores = np.concatenate([scores for algorithm in self.algorithms for scores in algorithm.scores.values()])
        finite_scores = all_scores[np.isfinite(all_scores)]
        # One Atari game can be 100 times the human score, so the range ends at a quantile and not at the maximum.
        max_threshold = np.quantile(finite_scores, 0.95) if len(finite_scores) else 1
        thresholds = np.linspace(finite_scores.min(initial=0), max(max_threshold, 1), PROFILE_POINT_COUNT)
        return [
            np.vstack([thresholds, estimate_performance_profile(list(algorithm.scores.values()), thresholds)])
            for algorithm in self.algorithms
        ]

    @cached_property
    def improvements(self) -> list[Improvement]:
        improvements = []
        for pair in itertools.combinations(self.algorithms[:MAX_COMPARED_ALGORITHMS], 2):
            if titles := [title for title in pair[0].scores if title in pair[1].scores]:
                scores, baseline_scores = ([algorithm.scores[title] for title in titles] for algorithm in pair)
                probability = estimate_improvement_probability(scores, baseline_scores)
                improvements.append(Improvement(*pair, probability, len(titles)))
        return improvements


class _Entry(NamedTuple):
    """The runs of one algorithm in one environment."""

    label: str
    comparison: ComparisonGroup
    group: SeedGroup
    is_biased: bool
    reference: Sequence[float]  # the scores that are normalized to 0 and to 1


def build_suites(
    comparisons: Sequence[ComparisonGroup], selections: Sequence[Selection], reference_scores: ReferenceScores
) -> list[Suite]:
    """Return the suites of a report. Truncated scores, and Atari's with a nonstandard protocol, are in none."""
    _validate_reference_scores(reference_scores, comparisons)
    suites = list(_iter_atari_suites(comparisons))
    selections = [item for item in selections if _is_normalizable(item.comparison, reference_scores)]
    for members in group_by(selections, lambda item: _get_suite_key(item.comparison, reference_scores)):
        metric, has_references = _get_suite_key(members[0].comparison, reference_scores)
        entries = [
            _Entry(item.best_group.algorithm, item.comparison, item.scored_group, item.is_biased, reference)
            for items in group_by(members, lambda item: item.comparison.title)
            if (
                reference := tuple(reference_scores.get(items[0].comparison.environment, ()))
                or _find_score_range(items)
            )
            for item in items
        ]
        if has_references:
            normalization = "Scores are normalized by the given reference scores."
            suites.append(_build_suite(f"Normalized {metric}", normalization, entries))
        elif len({entry.label for entry in entries}) > 1:  # one algorithm would be normalized only by itself
            normalization = "In each environment, 0 is the worst final value of these algorithms' runs and 1 the best."
            suites.append(_build_suite(f"Min-max normalized {metric}", normalization, entries))
    return suites


def _validate_reference_scores(reference_scores: ReferenceScores, comparisons: Sequence[ComparisonGroup]) -> None:
    environments = {comparison.environment for comparison in comparisons}
    for environment, reference in reference_scores.items():
        if environment not in environments:
            hint = format_suggestion(str(environment), environments) or f"; use {', '.join(sorted(environments))}"
            raise InputError(f"reference_scores has '{environment}', which is not an environment of the runs{hint}")
        is_pair = np.shape(reference) == (2,) and all(isinstance(score, Real) for score in reference)
        if not is_pair or not np.isfinite(reference).all():
            raise InputError(f"reference_scores['{environment}']={reference} should be two finite numbers")
        for metric in {comparison.metric for comparison in comparisons if comparison.environment == environment}:
            if not (reference[0] < reference[1] if is_higher_better(metric) else reference[0] > reference[1]):
                raise InputError(
                    f"reference_scores['{environment}']={reference} should be a worse {metric}, then a better one"
                )


def _is_normalizable(comparison: ComparisonGroup, reference_scores: ReferenceScores) -> bool:
    """Return whether `comparison` belongs in a suite other than a human-normalized one."""
    if comparison.is_atari:
        needs_other_scale = comparison.environment in reference_scores or not _is_human_normalizable(comparison)
        return comparison.protocol in STANDARD_PROTOCOLS and needs_other_scale
    return not comparison.is_truncated


def _is_human_normalizable(comparison: ComparisonGroup) -> bool:
    is_return = comparison.metric.endswith("/return")
    return comparison.is_atari and is_return and has_human_score(comparison.environment, comparison.protocol)


def _get_suite_key(comparison: ComparisonGroup, reference_scores: ReferenceScores) -> tuple[str, bool]:
    """Return the metric, with the protocol for Atari, and whether the environment has reference scores."""
    suffix = f" on Atari ({comparison.protocol})" if comparison.is_atari else ""
    return comparison.metric + suffix, comparison.environment in reference_scores


def _find_score_range(selections: Sequence[Selection]) -> tuple[float, float] | None:
    """Return the worst and the best finite final value in one environment, or None if there is none."""
    values = [run.final_value for item in selections for run in item.scored_group.runs if np.isfinite(run.final_value)]
    if not values:
        return None
    sign = 1 if is_higher_better(selections[0].comparison.metric) else -1
    worst, best = min(values, key=lambda value: sign * value), max(values, key=lambda value: sign * value)
    return (worst, best) if worst != best else (best - sign * max(abs(best), 1), best)  # all are the best


def _iter_atari_suites(comparisons: Sequence[ComparisonGroup]) -> Iterator[Suite]:
    """Yield a suite for each protocol and metric. As is standard on Atari, no setting is selected per game."""
    for games in group_by(filter(_is_human_normalizable, comparisons), lambda game: (game.protocol, game.metric)):
        keys = find_distinguishing_keys(
            [group.config | {"env.game": ""} for game in games for group in game.seed_groups]
        )
        entries = [
            _Entry(format_label(group.config, keys), game, group, False, load_atari_scores()[game.environment])
            for game in games
            for group in game.seed_groups
        ]
        title = f"Atari ({games[0].protocol}): human-normalized {games[0].metric}"
        yield _build_suite(title, "0 is the score of random play, and 1 the human score.", entries, True)


def _build_suite(title: str, normalization: str, entries: list[_Entry], is_human_normalized: bool = False) -> Suite:
    algorithms = [
        AlgorithmScores(
            label=members[0].label,
            scores={entry.comparison.title: _normalize_scores(entry) for entry in members},
            is_biased=any(entry.is_biased for entry in members),
            has_omitted_seeds=any(entry.group.omitted_seed_count for entry in members),
            diverged_count=sum(entry.group.diverged_count for entry in members),
        )
        for members in group_by(entries, lambda entry: entry.label)
    ]
    algorithms.sort(key=lambda algorithm: (-len(algorithm.scores), -algorithm.estimates[0].value))
    return Suite(title, normalization, algorithms, is_human_normalized)


def _normalize_scores(entry: _Entry) -> np.ndarray:
    low, high = entry.reference
    return (np.array([run.final_value for run in entry.group.runs]) - low) / (high - low)
