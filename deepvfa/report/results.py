"""Loads the metric by which a report ranks each run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from deepvfa.core.errors import InputError, format_suggestion
from deepvfa.core.grouping import group_by
from deepvfa.report.records import CHECKSUM_SUFFIX, READ_ERRORS, RunRecord, Settings, format_read_error
from deepvfa.runs.summary import RESULT_TAGS, TERMINAL_STATUSES, is_higher_better
from deepvfa.runs.tensorboard_log import read_scalars

# A run's default metric is the first of these tags that it logged.
DEFAULT_METRICS = (*RESULT_TAGS, "train/return", "train/loss")
# Prefixes of the config keys that do not separate seed groups: the seed, and keys that do not affect the result.
IGNORED_CONFIG_KEYS = (
    "seed",
    "device",
    "compile",
    "threads",
    "progress",
    "log_every",
    "eval.every",
    "eval.clip",
    "eval.picture",
    "trust",
    "save_transitions",
    "resume.",
)
ENV_CHECKSUM_KEYS = (f"env.file{CHECKSUM_SUFFIX}", f"env.id{CHECKSUM_SUFFIX}")
TRUNCATION_SUFFIX = re.compile(r", max_steps=\d+$")  # ends the protocol if eval.max_steps truncated an episode
FINAL_EPISODE_COUNT = 20  # the final value of a per-episode metric is the mean over this many episodes


@dataclass(frozen=True)
class RunResult:
    name: str  # the run directory's path, starting at the name of the searched directory
    seed: int
    config: Settings  # without `IGNORED_CONFIG_KEYS`
    environment: str
    protocol: str
    is_truncated: bool  # whether eval.max_steps truncated an episode that `final_value` includes
    has_diverged: bool
    metric: str  # the tag of `final_value`
    final_value: float  # `get_worst_value(metric)` if the run diverged
    curves: dict[str, np.ndarray]  # tag -> [N, 2]: step and value
    curve_tag: str  # `metric`, or a substitute if that was logged only at the end
    step_unit: str  # "steps" or "iterations"

    @property
    def config_key(self) -> frozenset[tuple[str, object]]:
        return frozenset(self.config.items())

    def compute_area_under_curve(self, tag: str) -> float:
        """Return the mean of the curve `tag` over training. Each value stands for the steps since the previous one."""
        if self.has_diverged:
            return get_worst_value(tag)
        steps, values = self.curves[tag][np.isfinite(self.curves[tag][:, 1])].T
        unique_steps, step_indices, counts = np.unique(steps, return_inverse=True, return_counts=True)
        weights = (np.diff(unique_steps, prepend=0) / counts)[step_indices]  # episodes can end on the same step
        return float(np.average(values, weights=weights)) if weights.any() else np.nan


class ExcludedRun(NamedTuple):
    name: str
    reason: str


def get_worst_value(tag: str) -> float:
    return -np.inf if is_higher_better(tag) else np.inf


def load_run_results(records: Sequence[RunRecord], metric: str | None) -> tuple[list[RunResult], list[ExcludedRun]]:
    """Return the usable and the excluded runs of `records`. If `metric` is None, each run uses its default."""
    results: dict[object, RunResult] = {}
    excluded_runs = []
    for record in records:
        try:
            result = _load_result(record, metric)
        except READ_ERRORS as error:
            excluded_runs.append(ExcludedRun(record.name, format_read_error(error, record.path)))
        else:
            original = results.setdefault((result.config_key, result.protocol, result.seed), result)
            if original is not result:
                excluded_runs.append(ExcludedRun(record.name, f"duplicates the config and seed of {original.name}"))
    if not results:
        raise InputError(f"no usable run: {': '.join(excluded_runs[0])}")
    env_run_lists = group_by(results.values(), lambda run: (run.environment, TRUNCATION_SUFFIX.sub("", run.protocol)))
    runs = [run for env_runs in env_run_lists for run in _separate_env_versions(env_runs)]
    seed_run_lists = group_by(runs, lambda run: run.config_key)
    return [run for seed_runs in seed_run_lists for run in _align_diverged_runs(seed_runs)], excluded_runs


def _separate_env_versions(env_runs: list[RunResult]) -> list[RunResult]:
    """Add the checksum of the environment's file or code to the protocol, if it changed between `env_runs`."""
    checksums = ["".join(run.config.get(key, "") for key in ENV_CHECKSUM_KEYS) or "unknown" for run in env_runs]
    if len(set(checksums)) == 1:
        return env_runs
    return [
        replace(run, protocol=f"{run.protocol}, checksum={checksum}")
        for run, checksum in zip(env_runs, checksums, strict=True)
    ]


def _align_diverged_runs(seed_runs: list[RunResult]) -> list[RunResult]:
    """Give each diverged run the protocol of a finished seed, so that it counts against the other seeds' score."""
    finished_runs = [run for run in seed_runs if not run.has_diverged]
    reference = min(finished_runs or seed_runs, key=lambda run: run.is_truncated)
    return [
        replace(run, protocol=reference.protocol, is_truncated=reference.is_truncated) if run.has_diverged else run
        for run in seed_runs
    ]


def _load_result(record: RunRecord, metric: str | None) -> RunResult:
    """Return the run's result, or raise `InputError` with the reason to exclude it."""
    if record.status not in TERMINAL_STATUSES:
        raise InputError(record.error_message or record.status)
    settings, final_metrics, has_diverged = record.settings, record.summary["metrics"], record.status == "diverged"
    metric = metric or _select_default_metric(record)
    if metric not in final_metrics and not has_diverged:
        raise InputError(f"never logged {metric}{format_suggestion(metric, final_metrics)}")

    # A run that is evaluated only at its end has no eval/return curve, so plot its training returns instead.
    fallback_tag = "train/return" if metric == "eval/return" else metric
    curves = read_scalars(record.path, {metric, fallback_tag})
    protocol = str(record.protocol)
    if metric.startswith(("train/", "gtd/")):  # these do not come from evaluation
        protocol = TRUNCATION_SUFFIX.sub("", protocol)
    return RunResult(
        name=record.name,
        seed=settings["seed"],
        config={key: value for key, value in settings.items() if not key.startswith(IGNORED_CONFIG_KEYS)},
        environment=str(record.summary["environment"]),
        protocol=protocol,
        is_truncated=bool(TRUNCATION_SUFFIX.search(protocol)),
        has_diverged=has_diverged,
        metric=metric,
        final_value=get_worst_value(metric) if has_diverged else _get_final_value(metric, curves, final_metrics),
        curves=curves,
        curve_tag=metric if _has_periodic_evaluation(record) else fallback_tag,
        step_unit="iterations" if record.is_full_batch else "steps",
    )


def _select_default_metric(record: RunRecord) -> str:
    """Return the tag by which to rank the run."""
    settings, logged_tags = record.settings, record.summary["metrics"]
    is_prediction = settings["algo.bootstrap"] == "state"
    # A run that diverged before its first evaluation gets the tag that it would have logged, like its other seeds.
    if record.status == "diverged" and "error/rmsve" not in logged_tags and settings["env.name"] != "none":
        if not is_prediction:
            return "eval/return" if settings["eval.episodes"] else "train/return"
        if settings["eval.states"] and (settings["data"] is None or settings["policy"]):
            return "error/rmsre"
    candidates = (tag for tag in DEFAULT_METRICS if tag in logged_tags and not (is_prediction and "return" in tag))
    return next(candidates, DEFAULT_METRICS[-1])


def _has_periodic_evaluation(record: RunRecord) -> bool:
    is_interval_within_run = 0 < record.settings["eval.every"] < record.settings["steps"]
    return is_interval_within_run or record.is_full_batch or bool(record.settings["data"])


def _get_final_value(metric: str, curves: dict[str, np.ndarray], final_metrics: dict[str, float | None]) -> float:
    if not len(curves[metric]):
        raise InputError(f"no {metric} events: the event file is missing or truncated")
    if metric in ("train/return", "train/length"):  # a single episode is too noisy
        return float(curves[metric][-FINAL_EPISODE_COUNT:, 1].mean())
    value = final_metrics[metric]  # None if it was not finite
    return get_worst_value(metric) if value is None else float(value)
