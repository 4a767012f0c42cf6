"""The results of runs as pandas tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from deepvfa.core.errors import InputError, format_suggestion
from deepvfa.report.records import RunRecord, RunSources, find_varying_keys, read_records, resolve_search_roots


def load_results(runs: RunSources) -> pd.DataFrame:
    """Return a row for each run in `runs`: a directory to search, a `Run`, or a list of them.

    The columns are each config key that varies, `status`, each final metric by its TensorBoard tag, and `path`.
    The metrics of a run that has not finished are NaN.
    """
    records = read_records(resolve_search_roots(runs))
    metrics: list[dict[str, float]] = [
        record.summary.get("metrics", {}) if record.status == "finished" else {} for record in records
    ]
    statuses, paths = [record.status for record in records], [str(record.path) for record in records]
    tables = [_build_key_table(records).assign(status=statuses), pd.DataFrame(metrics, dtype=float)]
    return pd.concat(tables, axis="columns").assign(path=paths)


def load_curves(runs: RunSources, tag: str = "eval/return") -> pd.DataFrame:
    """Return a row for each value that `runs` logged under the TensorBoard `tag`.

    The columns are the config keys of `load_results`, `step`, `value` and `path`.
    """
    from deepvfa.runs.tensorboard_log import read_scalars  # deferred, because TensorBoard is slow to import

    records = read_records(resolve_search_roots(runs))
    if corrupt_record := next((record for record in records if record.status == "corrupt"), None):
        raise InputError(f"{corrupt_record.path}: {corrupt_record.error_message}")
    curves = [read_scalars(record.path, [tag])[tag] for record in records]
    steps, values = np.concatenate(curves).T
    if not len(steps):
        logged_tags = {logged_tag for record in records for logged_tag in record.summary.get("metrics", {})}
        hint = format_suggestion(tag, logged_tags) or f"; the tags are {', '.join(sorted(logged_tags))}"
        raise InputError(f"no run logged tag={tag}{hint}")
    run_indices = np.repeat(np.arange(len(records)), [len(curve) for curve in curves])
    paths = pd.Series([str(record.path) for record in records]).array[run_indices]
    table = _build_key_table(records).iloc[run_indices].reset_index(drop=True)
    return table.assign(step=steps.astype(np.int64), value=values, path=paths)


def _build_key_table(records: Sequence[RunRecord]) -> pd.DataFrame:
    """Return the settings that vary, and `protocol` if it varies or says that an evaluation was truncated."""
    keys = find_varying_keys([record.settings for record in records if record.settings])
    columns = {key: [record.settings.get(key) for record in records] for key in keys}
    protocols = {record.protocol for record in records} - {None}
    if len(protocols) > 1 or any("max_steps=" in str(protocol) for protocol in protocols):
        columns["protocol"] = [record.protocol for record in records]
    return pd.DataFrame(columns, index=pd.RangeIndex(len(records)))
