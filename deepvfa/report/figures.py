"""Plots learning curves, learning-rate sensitivity and performance profiles."""

import logging
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from deepvfa.core.grouping import group_by
from deepvfa.report.comparison import SeedGroup
from deepvfa.report.labels import LEARNING_RATE_KEY, format_assignments
from deepvfa.report.study import Study
from deepvfa.report.tables import build_algorithm_cell, get_marks

# The colorblind-safe palette of Okabe and Ito.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
LINE_STYLES = ("-", "--", ":", "-.")
MAX_LINES_PER_PANEL = 8
MAX_TITLE_WIDTH = 42  # characters per line
MAX_LEGEND_WIDTH = 52
FILE_SUFFIXES = (".pdf", ".png")
RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a label is literal text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # TrueType: journals reject Type 3 fonts
}


class Line(NamedTuple):
    series_label: str  # selects the color and line style, consistently across panels
    legend_label: str
    points: np.ndarray  # [4, T]: x, the estimate, and the lower and upper confidence bounds


class Panel(NamedTuple):
    kind: Literal["curve", "sensitivity", "profile"]
    title: str
    x_label: str
    y_label: str
    lines: list[Line]  # best first


def build_learning_curve_panels(study: Study) -> list[Panel]:
    """Return panels that show each algorithm at its selected setting. Different axes get separate panels."""
    panels = []
    for selections in study.group_selections():
        for members in group_by(
            selections, lambda item: (item.best_group.runs[0].step_unit, item.best_group.curve_tag)
        ):
            lines = []
            for selection in members:
                group = selection.scored_group
                label = " ".join([group.algorithm, *format_assignments(group.config, selection.varying_keys)])
                suffix = get_marks(group, selection, selection.is_biased) + _format_divergence_note([group])
                lines.append(Line(group.algorithm, study.format_label(label) + suffix, group.curve))
            title = study.format_label(members[0].comparison.title)
            panels.append(Panel("curve", title, group.runs[0].step_unit, group.curve_tag, lines))
    return panels


def build_sensitivity_panels(study: Study) -> list[Panel]:
    """Return panels of the final value against the learning rate, for each series with several positive rates."""
    panels = []
    for comparison in study.comparisons:
        lines = []
        for series in group_by(comparison.seed_groups, lambda group: group.series_label):
            points = sorted(
                (learning_rate, *group.final_estimate)
                for group in series
                if (learning_rate := group.config.get(LEARNING_RATE_KEY) or 0) > 0
            )
            if len(points) > 1:
                label = series[0].series_label
                lines.append(
                    Line(label, study.format_label(label) + _format_divergence_note(series), np.array(points).T)
                )
        if lines:
            title = study.format_label(comparison.title)
            panels.append(Panel("sensitivity", title, LEARNING_RATE_KEY, f"final {comparison.metric}", lines))
    return panels


def build_profile_panels(study: Study) -> list[Panel]:
    """Return a panel of performance profiles for each suite."""
    panels = []
    for suite in study.suites:
        lines = []
        for algorithm, profile in zip(suite.algorithms, suite.profiles, strict=True):
            count, total = len(algorithm.scores), len(suite.environments)
            suffix = f" ({count} of {total} environments)" if count < total else ""
            lines.append(Line(algorithm.label, f"{build_algorithm_cell(study, algorithm)}{suffix}", profile))
        panels.append(Panel("profile", suite.title, "normalized score threshold", "fraction of runs above it", lines))
    return panels


def _format_divergence_note(seed_groups: Sequence[SeedGroup]) -> str:
    diverged_count = sum(group.diverged_count for group in seed_groups)
    run_count = sum(len(group.runs) for group in seed_groups)
    return f" ({diverged_count} of {run_count} diverged)" if diverged_count else ""


def save_figure(panels: Sequence[Panel], path_stem: Path, styled_labels: Sequence[str]) -> bytes | None:
    """Save `panels` as one figure to `path_stem`.pdf and `path_stem`.png, and return the PNG file's contents.

    Without panels, delete the files of an earlier report. Series in `styled_labels` look the same in every figure.
    """
    if not panels:
        for suffix in FILE_SUFFIXES:
            path_stem.with_suffix(suffix).unlink(missing_ok=True)
        return None
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # at Hydra's INFO level, it logs every glyph of a PDF
    drawn_labels = {line.series_label for panel in panels for line in panel.lines[:MAX_LINES_PER_PANEL]}
    all_labels = drawn_labels.union(styled_labels)
    series_labels = sorted(all_labels if len(all_labels) <= len(COLORS) else drawn_labels)
    column_count = min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure(figsize=(max(3.9 * column_count, 5.5), 3.6 * row_count), layout="constrained")
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(row_count, column_count, index + 1), panel, series_labels)
        for suffix in FILE_SUFFIXES:
            figure.savefig(path_stem.with_suffix(suffix), dpi=150)
    return path_stem.with_suffix(".png").read_bytes()


def _draw_panel(axes: Axes, panel: Panel, series_labels: list[str]) -> None:
    """Draw `panel` on `axes`. A line's index in `series_labels` selects its color and line style."""
    lines = panel.lines[:MAX_LINES_PER_PANEL]
    is_sensitivity_panel, handles, legend_labels = panel.kind == "sensitivity", [], []
    for line in sorted(lines, key=lambda line: line.series_label):
        style_index, color_index = divmod(series_labels.index(line.series_label), len(COLORS))
        line_style, color = LINE_STYLES[style_index % len(LINE_STYLES)], COLORS[color_index]
        x, value, low, high = np.where(np.isfinite(line.points), line.points, np.nan)
        marker = "o" if is_sensitivity_panel or len(x) < 3 else None
        handles += axes.plot(x, value, line_style, color=color, marker=marker, markersize=3)
        legend_labels.append(textwrap.fill(line.legend_label, MAX_LEGEND_WIDTH))
        axes.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
    title_suffix = f", the best {len(lines)} of {len(panel.lines)}" if len(lines) < len(panel.lines) else ""
    axes.set(
        title=textwrap.fill(panel.title + title_suffix, MAX_TITLE_WIDTH), xlabel=panel.x_label, ylabel=panel.y_label
    )
    is_error_panel = panel.kind != "profile" and "return" not in panel.y_label
    if is_error_panel and _requires_log_scale(np.concatenate([line.points[1] for line in lines])):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    if is_sensitivity_panel:
        axes.set_xscale("log")
        learning_rates = np.concatenate([line.points[0] for line in lines])
        min_rate, max_rate = learning_rates.min(), learning_rates.max()
        axes.set_xlim(min_rate / 1.3, max_rate * 1.3)  # explicit, so that diverged learning rates show as a gap
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}" if max_rate < 10 * min_rate else NullFormatter())
    elif panel.kind == "curve":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    max_label_length = max(len(line.legend_label) for line in lines)
    axes.legend(
        handles, legend_labels, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=1 if max_label_length > 22 else 2
    )


def _requires_log_scale(values: np.ndarray) -> bool:
    """Return whether the finite `values` are non-negative and span more than a factor of 20."""
    values = values[np.isfinite(values)]
    return bool(len(values) and values.min() >= 0 and values.max() > 20 * values.min())
