"""The function that writes a report."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from deepvfa.core.errors import InputError
from deepvfa.report.labels import LEARNING_RATE_KEY, Relabeler
from deepvfa.report.records import RunSources, read_records, resolve_search_roots
from deepvfa.runs.atomic_io import convert_write_errors


@dataclass(frozen=True)
class Report:
    """A written report. It prints as its tables."""

    path: Path  # the directory of its files
    text: str

    def __repr__(self) -> str:
        return f"{self.text}\n\nFigures, tables and report.html are in {self.path}"


def write_report(
    runs: RunSources,
    output_directory: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    *,
    select_by: str = "final",
    select_over: str | Iterable[str] = (LEARNING_RATE_KEY,),
    selection_seeds: Iterable[int] | None = None,
    labels: Mapping[str, str] | None = None,
    reference_scores: Mapping[str, tuple[float, float]] | None = None,
) -> Report:
    """Write the tables and figures of `runs`: a directory to search, a `Run`, or a list of them.

    `output_directory` defaults to `report` in the first directory, or in the one that contains the `Run` objects.
    `metric` is the TensorBoard tag by which runs are ranked.
    For each algorithm and environment, the values of the config keys `select_over` are selected by the "final" value
    or the area under the curve ("auc"), as `select_by` says. With `selection_seeds`, those seeds select the values,
    and only the others give their score.
    `labels` replaces words in the labels of settings and environments, as in {"dqn": "DQN"}.
    `reference_scores` maps an environment to the two scores that aggregates normalize to 0 and to 1.
    """
    # Deferred, so that `load_results` does not wait for matplotlib and TensorBoard to be imported.
    from deepvfa.report.layout import write_files
    from deepvfa.report.selection import SelectionRule
    from deepvfa.report.study import load_study

    tuned_keys = [select_over] if isinstance(select_over, str) else list(select_over)
    rule = SelectionRule(select_by, tuned_keys, None if selection_seeds is None else _parse_seeds(selection_seeds))
    roots = resolve_search_roots(runs)
    study = load_study(read_records(roots), metric, rule, reference_scores or {}, Relabeler(labels or {}))
    directories = [root.path for root in roots]
    if all(root.is_run_object for root in roots):
        directories = [Path(os.path.commonpath(directories))]
    path = Path(output_directory).expanduser() if output_directory else directories[0] / "report"
    with convert_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        return Report(path, write_files(study, ", ".join(directory.name for directory in directories), path))


def _parse_seeds(selection_seeds: Iterable[int]) -> list[int]:
    seeds = list(selection_seeds) if isinstance(selection_seeds, Iterable) else []
    if not seeds or not all(isinstance(seed, Integral) for seed in seeds):
        raise InputError(f"selection_seeds={selection_seeds!r} should be a list of seeds, such as range(5)")
    return sorted(set(map(int, seeds)))
