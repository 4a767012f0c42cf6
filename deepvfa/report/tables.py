"""Builds the report's tables, as text that the terminal, HTML and LaTeX formats share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from deepvfa.core.grouping import group_by
from deepvfa.report.aggregates import MAX_COMPARED_ALGORITHMS, AlgorithmScores, Suite
from deepvfa.report.comparison import ComparisonGroup, SeedGroup
from deepvfa.report.selection import CRITERIA, Selection
from deepvfa.report.statistics import AGGREGATES, IntervalEstimate
from deepvfa.report.study import Study
from deepvfa.runs.summary import is_higher_better

SELECTED_MARK = "*"
EDGE_MARK = "^"
INCOMPLETE_MARK = "~"
MARK_NOTES = {
    SELECTED_MARK: "The setting was selected on the same seeds, so this score is optimistic.",
    EDGE_MARK: "The selected value is at the edge of its grid, so a better one may lie outside it.",
    INCOMPLETE_MARK: "Some seeds of this setting are under another protocol, such as a truncated evaluation.",
}


class Cell(NamedTuple):
    text: str
    interval: str = ""
    marks: str = ""  # keys of `MARK_NOTES`
    is_number: bool = False
    is_best: bool = False

    def __str__(self) -> str:
        return f"{self.text}{self.marks} {self.interval}".rstrip()


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]
    caption: str = ""

    def list_notes(self) -> list[tuple[str, str]]:
        """Return each mark that the table uses, with its explanation."""
        marks = {mark for row in self.rows for cell in row for mark in cell.marks}
        return [(mark, note) for mark, note in MARK_NOTES.items() if mark in marks]


def build_overview_tables(study: Study) -> list[Table]:
    """Return an algorithms-by-environments table of final values for each metric."""
    tables = []
    for columns in group_by(study.group_selections(), lambda selections: selections[0].comparison.metric):
        metric, column_cells = columns[0][0].comparison.metric, list(map(_build_overview_column, columns))
        algorithms = {algorithm: None for cells in column_cells for algorithm in cells}
        rows = [
            [Cell(study.format_label(algorithm)), *(cells.get(algorithm, Cell("-")) for cells in column_cells)]
            for algorithm in algorithms
        ]
        header = ["algorithm", *(study.format_label(selections[0].comparison.title) for selections in columns)]
        caption = f"IQM over seeds [95% interval]; {'higher' if is_higher_better(metric) else 'lower'} is better."
        caption += _format_selection_note(study, [item for selections in columns for item in selections])
        tables.append(Table(f"Final {metric}", header, rows, caption))
    return tables


def build_aggregate_table(study: Study, suite: Suite) -> Table:
    rows = [
        [
            build_algorithm_cell(study, algorithm),
            *map(_build_estimate_cell, algorithm.estimates),
            Cell(f"{len(algorithm.scores)} of {len(suite.environments)}"),
            *_build_count_cells(algorithm.run_count, algorithm.diverged_count),
        ]
        for algorithm in suite.algorithms
    ]
    environments = ", ".join(map(study.format_label, suite.environments))
    caption = f"{suite.normalization} Each environment has equal weight: {environments}."
    return Table(suite.title, ["algorithm", *AGGREGATES, "environments", "runs", "diverged"], rows, caption)


def build_improvement_table(study: Study, suite: Suite) -> Table:
    rows = [
        [
            build_algorithm_cell(study, algorithm),
            build_algorithm_cell(study, baseline),
            _build_estimate_cell(probability),
            *_build_count_cells(environment_count),
        ]
        for algorithm, baseline, probability, environment_count in suite.improvements
    ]
    caption = "The probability that a run of X beats a run of Y, averaged over the environments that both ran on."
    if len(suite.algorithms) > MAX_COMPARED_ALGORITHMS:
        caption += f" It covers the best {MAX_COMPARED_ALGORITHMS} of {len(suite.algorithms)} algorithms."
    return Table(f"{suite.title}: probability of improvement", ["X", "Y", "P(X > Y)", "environments"], rows, caption)


def build_score_table(study: Study, comparison: ComparisonGroup) -> Table:
    """Return a table of the final value of each seed group over all its seeds, best first."""
    shows_area = study.rule.criterion == "auc"
    rows = [
        [
            Cell(study.format_label(group.label)),
            _build_estimate_cell(group.final_estimate, get_marks(group, study.find_selection(group), True)),
            *([_build_estimate_cell(group.area_estimate)] if shows_area else []),
            *_build_count_cells(len(group.runs), group.diverged_count),
        ]
        for group in comparison.seed_groups
    ]
    header = ["settings", "IQM [95% interval]", *([CRITERIA["auc"]] if shows_area else []), "seeds", "diverged"]
    return Table(f"{study.format_label(comparison.title)}: final {comparison.metric}", header, rows)


def build_exclusion_table(study: Study) -> Table:
    return Table("Excluded runs", ["run", "reason"], [list(map(Cell, run)) for run in study.excluded_runs])


def _build_overview_column(selections: Sequence[Selection]) -> dict[str, Cell]:
    """Return the cell of each algorithm in one environment."""
    values = [selection.scored_group.final_estimate.value for selection in selections]
    best_value = (max if is_higher_better(selections[0].comparison.metric) else min)(values)
    return {
        selection.best_group.algorithm: _build_estimate_cell(
            selection.scored_group.final_estimate, get_marks(selection.best_group, selection, selection.is_biased)
        )._replace(is_best=len(values) > 1 and value == best_value and math.isfinite(value))
        for selection, value in zip(selections, values, strict=True)
    }


def _format_selection_note(study: Study, selections: Sequence[Selection]) -> str:
    keys = [key for key in study.rule.tuned_keys if any(key in selection.varying_keys for selection in selections)]
    if not keys:
        return ""
    note = f" Each cell has the {' and '.join(keys)} with the best {CRITERIA[study.rule.criterion]}"
    if study.rule.seeds is None:
        return f"{note}."
    return f"{note} on seeds {', '.join(map(str, study.rule.seeds))}, and its score on the other seeds."


def get_marks(group: SeedGroup, selection: Selection | None, includes_selection_seeds: bool) -> str:
    """Return the marks of a score of `group`, which `selection` selected, if it is not None."""
    flags = {
        SELECTED_MARK: selection and includes_selection_seeds,
        EDGE_MARK: selection and selection.edge_keys,
        INCOMPLETE_MARK: group.omitted_seed_count,
    }
    return "".join(mark for mark, flag in flags.items() if flag)


def build_algorithm_cell(study: Study, algorithm: AlgorithmScores) -> Cell:
    marks = SELECTED_MARK * algorithm.is_biased + INCOMPLETE_MARK * algorithm.has_omitted_seeds
    return Cell(study.format_label(algorithm.label), marks=marks)


def _build_count_cells(*counts: int) -> list[Cell]:
    return [Cell(str(count)) for count in counts]


def _build_estimate_cell(estimate: IntervalEstimate, marks: str = "") -> Cell:
    if not math.isfinite(estimate.value):
        return Cell("-" if math.isnan(estimate.value) else "diverged", marks=marks)
    value, low, high = map(_format_number, estimate)
    return Cell(value, "" if math.isnan(estimate.low) else f"[{low}, {high}]", marks, is_number=True)


def _format_number(number: float) -> str:
    if abs(number) >= 1e4:
        return f"{number:.0f}"  # a thousands separator would be ambiguous in an interval
    return f"{number + 0.0:.{3 if abs(number) < 1 else 4}g}"  # adding 0.0 turns -0.0 into 0.0
