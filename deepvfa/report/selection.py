"""Selects the best setting of each algorithm in each environment."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deepvfa.core.errors import InputError, format_suggestion
from deepvfa.core.grouping import group_by
from deepvfa.report.comparison import ComparisonGroup, SeedGroup
from deepvfa.report.labels import LEARNING_RATE_KEY
from deepvfa.report.records import find_varying_keys
from deepvfa.report.results import RunResult
from deepvfa.runs.summary import is_higher_better

CRITERIA = {"final": "final value", "auc": "area under the curve"}


@dataclass(frozen=True)
class SelectionRule:
    criterion: str  # a key of `CRITERIA`
    tuned_keys: Sequence[str]
    seeds: Collection[int] | None  # selection uses these, and scores use the others. None uses all seeds for both

    def validate_for_runs(self, results: Sequence[RunResult]) -> None:
        if self.criterion not in CRITERIA:
            raise InputError(f"select_by={self.criterion} should be one of {', '.join(CRITERIA)}")
        known_keys = {LEARNING_RATE_KEY}.union(*(run.config for run in results))
        for key in self.tuned_keys:
            if key not in known_keys:
                raise InputError(f"select_over has '{key}', which no run has{format_suggestion(key, known_keys)}")
            if key == "algo.name":
                raise InputError("select_over has 'algo.name', but each algorithm is selected separately; remove it")


@dataclass(frozen=True)
class Selection:
    """The setting that represents one algorithm in one comparison group."""

    comparison: ComparisonGroup
    best_group: SeedGroup
    scored_group: SeedGroup  # `best_group`, without the selection seeds if they are held out
    varying_keys: list[str]  # the tuned keys with several values; empty if there was nothing to select
    edge_keys: list[str]  # those of them whose best value is the smallest or largest that was tried

    @property
    def is_biased(self) -> bool:
        """Whether the seeds of the score also selected the setting, which makes the score optimistic."""
        return bool(self.varying_keys) and self.scored_group is self.best_group


def select_settings(comparisons: Sequence[ComparisonGroup], rule: SelectionRule) -> list[Selection]:
    """Return a selection for each algorithm of each of `comparisons`."""
    return [
        _select_setting(comparison, candidates, rule)
        for comparison in comparisons
        for candidates in group_by(comparison.seed_groups, lambda group: group.algorithm)
    ]


def _select_setting(comparison: ComparisonGroup, candidates: list[SeedGroup], rule: SelectionRule) -> Selection:
    if len(candidates) == 1:
        return Selection(comparison, candidates[0], candidates[0], [], [])
    name, sign = f"{candidates[0].algorithm} on {comparison.title}", 1 if is_higher_better(comparison.metric) else -1
    scores = []
    for group in candidates:
        runs = [run for run in group.runs if rule.seeds is None or run.seed in rule.seeds]
        if runs:
            selection_group = group if rule.seeds is None else replace(group, runs=runs)
            estimate = selection_group.area_estimate if rule.criterion == "auc" else selection_group.final_estimate
            if np.isnan(estimate.value):
                raise InputError(f"select_by=auc needs {group.curve_tag}, but a run of {name} logged none; use final")
            scores.append((sign * estimate.value, group))
    if not scores:
        raise InputError(f"selection_seeds={list(rule.seeds or ())} has none of the seeds of {name}")
    # Ties are broken by label, because the order of `candidates` depends on the held-out seeds.
    best_score, best_group = max(scores, key=lambda pair: (pair[0], pair[1].label))

    scored_group = best_group
    if rule.seeds is not None:
        scored_group = replace(best_group, runs=[run for run in best_group.runs if run.seed not in rule.seeds])
        if not scored_group.runs:
            raise InputError(
                f"selection_seeds={list(rule.seeds)} leaves no seed to score {best_group.label} on {comparison.title}; "
                "train that setting with further seeds, or select on fewer"
            )
    varying_keys = [key for key in find_varying_keys([group.config for group in candidates]) if key in rule.tuned_keys]
    best_groups = [group for score, group in scores if score == best_score and np.isfinite(score)]
    edge_keys = [key for key in varying_keys if _is_at_edge(key, best_groups, [group for _, group in scores])]
    return Selection(comparison, best_group, scored_group, varying_keys, edge_keys)


def _is_at_edge(key: str, best_groups: Sequence[SeedGroup], candidates: Sequence[SeedGroup]) -> bool:
    """Return whether `key` is numeric, and all of `best_groups`, which tie, have its smallest or largest value."""
    grid = {value for group in candidates if type(value := group.config.get(key)) in (int, float)}
    best_values = {group.config.get(key) for group in best_groups}
    return len(grid) > 1 and bool(best_values) and best_values <= {min(grid), max(grid)}  # type: ignore[type-var]
