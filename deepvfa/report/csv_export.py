"""Writes the report's CSV files. Users' scripts depend on the file and column names: add columns only at the end."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepvfa.report.aggregates import AlgorithmScores, Suite
from deepvfa.report.comparison import ComparisonGroup, SeedGroup
from deepvfa.report.labels import format_value
from deepvfa.report.records import find_varying_keys
from deepvfa.report.statistics import AGGREGATES
from deepvfa.report.study import Study

Row = dict[str, Any]


def write_csv_files(output_directory: Path, study: Study) -> None:
    """Write each CSV file that has rows, and delete the others, which an earlier report may have left."""
    groups = [(comparison, group) for comparison in study.comparisons for group in comparison.seed_groups]
    setting_keys = find_varying_keys([group.config for _, group in groups])

    def build_row(comparison: ComparisonGroup, group: SeedGroup, values: Row) -> Row:
        keys = {"environment": comparison.environment, "protocol": comparison.protocol, "metric": comparison.metric}
        settings = {key: group.config.get(key) for key in setting_keys}
        return keys | {"settings": group.label} | values | {"label": study.format_label(group.label)} | settings

    files = {
        "table": [
            build_row(*pair, _get_score_columns(pair[1]) | _get_selection_columns(study, pair[1])) for pair in groups
        ],
        "runs": [build_row(*pair, values) for pair in groups for values in _iter_run_columns(pair[1])],
        "curves": [build_row(*pair, values) for pair in groups for values in _iter_curve_columns(pair[1])],
        "overview": [
            build_row(
                item.comparison,
                item.scored_group,
                {"algorithm": study.format_label(item.best_group.algorithm)}
                | _get_score_columns(item.scored_group)
                | {"selected_on_same_seeds": int(item.is_biased), "at_grid_edge": " ".join(item.edge_keys)},
            )
            for item in study.selections
        ],
        "atari": [row for suite in study.suites if suite.is_human_normalized for row in _iter_atari_rows(suite)],
        "aggregates": [row for suite in study.suites for row in _iter_aggregate_rows(study, suite)],
        "profiles": [row for suite in study.suites for row in _iter_profile_rows(study, suite)],
        "improvement": [row for suite in study.suites for row in _iter_improvement_rows(study, suite)],
    }
    for name, rows in files.items():
        _write_csv(output_directory / f"{name}.csv", rows)


def _get_score_columns(group: SeedGroup) -> Row:
    value, low, high = group.final_estimate
    counts = {"seeds": len(group.runs), "diverged": group.diverged_count}
    return {"iqm": value, "low": low, "high": high} | counts | {"auc": group.area_estimate.value}


def _get_selection_columns(study: Study, group: SeedGroup) -> Row:
    selection = study.find_selection(group)
    return {"selected": int(bool(selection)), "at_grid_edge": " ".join(selection.edge_keys) if selection else ""}


def _iter_run_columns(group: SeedGroup) -> Iterator[Row]:
    for run in group.runs:
        values = {"final": run.final_value, "auc": run.compute_area_under_curve(group.curve_tag)}
        yield {"run": run.name, "seed": run.seed, "diverged": int(run.has_diverged)} | values


def _iter_curve_columns(group: SeedGroup) -> Iterator[Row]:
    for step, value, low, high in group.curve.T.tolist():
        yield {"metric": group.curve_tag, "step": step, "iqm": value, "low": low, "high": high}


def _iter_atari_rows(suite: Suite) -> Iterator[Row]:
    for algorithm in suite.algorithms:
        estimates = {name: value for name, value in _get_aggregate_columns(algorithm).items() if "gap" not in name}
        counts = {"games": len(algorithm.scores), "runs": algorithm.run_count, "diverged": algorithm.diverged_count}
        yield {"table": suite.title, "settings": algorithm.label} | estimates | counts


def _iter_aggregate_rows(study: Study, suite: Suite) -> Iterator[Row]:
    for algorithm in suite.algorithms:
        keys = {"table": suite.title, "algorithm": study.format_label(algorithm.label)}
        counts = {
            "environments": len(algorithm.scores),
            "runs": algorithm.run_count,
            "diverged": algorithm.diverged_count,
        }
        yield keys | _get_aggregate_columns(algorithm) | counts | _get_bias_column(algorithm)


def _iter_profile_rows(study: Study, suite: Suite) -> Iterator[Row]:
    for algorithm, profile in zip(suite.algorithms, suite.profiles, strict=True):
        keys = {"table": suite.title, "algorithm": study.format_label(algorithm.label)}
        for threshold, fraction, low, high in profile.T.tolist():
            values = {"threshold": threshold, "fraction": fraction, "low": low, "high": high}
            yield keys | values | _get_bias_column(algorithm)


def _iter_improvement_rows(study: Study, suite: Suite) -> Iterator[Row]:
    for algorithm, baseline, (probability, low, high), environment_count in suite.improvements:
        labels = {"algorithm": study.format_label(algorithm.label), "baseline": study.format_label(baseline.label)}
        values = {"probability": probability, "low": low, "high": high, "environments": environment_count}
        yield {"table": suite.title} | labels | values | _get_bias_column(algorithm, baseline)


def _get_aggregate_columns(algorithm: AlgorithmScores) -> Row:
    return {
        name.lower().replace(" ", "_") + suffix: value
        for name, estimate in zip(AGGREGATES, algorithm.estimates, strict=True)
        for suffix, value in zip(("", "_low", "_high"), estimate, strict=True)
    }


def _get_bias_column(*algorithms: AlgorithmScores) -> Row:
    return {"selected_on_same_seeds": int(any(algorithm.is_biased for algorithm in algorithms))}


def _write_csv(path: Path, rows: list[Row]) -> None:
    if not rows:
        path.unlink(missing_ok=True)
        return
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # spreadsheets detect UTF-8 by the byte order mark
        csv.writer(file).writerows(map(_escape_csv_cell, cells) for cells in [rows[0], *map(dict.values, rows)])


def _escape_csv_cell(value: Any) -> Any:
    """Return `value` in a form that a spreadsheet does not evaluate as a formula.

    Text that starts like a formula is prefixed with an apostrophe. None and non-finite numbers become empty.
    """
    if isinstance(value, float | int):
        return value if math.isfinite(value) else ""
    text = "" if value is None else format_value(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
