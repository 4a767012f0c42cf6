"""Everything that a report shows, computed from run directories."""

from collections.abc import Sequence
from dataclasses import dataclass

from deepvfa.core.grouping import group_by
from deepvfa.report.aggregates import ReferenceScores, Suite, build_suites
from deepvfa.report.comparison import ComparisonGroup, SeedGroup, group_results
from deepvfa.report.labels import Relabeler
from deepvfa.report.records import RunRecord
from deepvfa.report.results import ExcludedRun, load_run_results
from deepvfa.report.selection import Selection, SelectionRule, select_settings


@dataclass(frozen=True)
class Study:
    comparisons: list[ComparisonGroup]
    selections: list[Selection]
    suites: list[Suite]
    excluded_runs: list[ExcludedRun]
    rule: SelectionRule
    relabeler: Relabeler

    def format_label(self, label: str) -> str:
        """Return the generated `label` of a setting or an environment, with the user's replacements."""
        return self.relabeler.format_text(label)

    def find_selection(self, group: SeedGroup) -> Selection | None:
        """Return the selection that preferred `group` to other settings, or None."""
        return next((item for item in self.selections if item.best_group is group and item.varying_keys), None)

    def group_selections(self) -> list[list[Selection]]:
        """Return the selections of each comparison group."""
        return group_by(self.selections, lambda selection: id(selection.comparison))


def load_study(
    records: Sequence[RunRecord],
    metric: str | None,
    rule: SelectionRule,
    reference_scores: ReferenceScores,
    relabeler: Relabeler,
) -> Study:
    """Return the study of `records`, or raise InputError if an argument does not fit them."""
    results, excluded_runs = load_run_results(records, metric)
    rule.validate_for_runs(results)
    comparisons = group_results(results, rule.tuned_keys)
    selections = select_settings(comparisons, rule)
    suites = build_suites(comparisons, selections, reference_scores)
    relabeler.validate_labels(
        [
            {comparison.title for comparison in comparisons},
            {selection.best_group.algorithm for selection in selections},
            *({group.label for group in comparison.seed_groups} for comparison in comparisons),
            *({algorithm.label for algorithm in suite.algorithms} for suite in suites),
        ]
    )
    return Study(comparisons, selections, suites, excluded_runs, rule, relabeler)
