"""Groups runs into comparison groups (one environment, protocol and metric), and those into seed groups."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepvfa.core.grouping import group_by
from deepvfa.report.labels import IDENTITY_KEYS, LEARNING_RATE_KEY, find_distinguishing_keys, format_label
from deepvfa.report.records import Settings, find_varying_keys
from deepvfa.report.results import RunResult, get_worst_value
from deepvfa.report.statistics import IntervalEstimate, bootstrap_iqm, estimate_iqm
from deepvfa.runs.summary import is_higher_better

MAX_CURVE_POINTS = 100
CURVE_RESAMPLE_COUNT = 500
# A title omits these protocols, unless the report has several comparison groups for the environment.
DEFAULT_PROTOCOL_PREFIXES = ("finite", "gymnasium", "none")


@dataclass(frozen=True)
class SeedGroup:
    """Runs that differ only in their seed."""

    label: str  # distinguishes it within its comparison group
    series_label: str  # `label` without the learning rate; seed groups that share it form one sensitivity curve
    algorithm: str  # the same in every environment; seed groups that share it differ only in the tuned keys
    curve_tag: str  # the same for all seed groups of `algorithm`
    runs: list[RunResult]
    omitted_seed_count: int  # of runs with the same config that are in a comparison group with another protocol

    @property
    def config(self) -> Settings:
        return self.runs[0].config

    @cached_property
    def final_estimate(self) -> IntervalEstimate:
        """The IQM of the runs' final values."""
        return estimate_iqm([run.final_value for run in self.runs])

    @cached_property
    def area_estimate(self) -> IntervalEstimate:
        """The IQM of the runs' areas under the curve."""
        return estimate_iqm([run.compute_area_under_curve(self.curve_tag) for run in self.runs])

    @property
    def diverged_count(self) -> int:
        return sum(run.has_diverged for run in self.runs)

    @cached_property
    def curve(self) -> np.ndarray:
        """[4, T]: the step, the IQM over seeds, and the lower and upper confidence bounds."""
        steps = np.unique(np.concatenate([run.curves[self.curve_tag][:, 0] for run in self.runs]))
        if len(steps) > MAX_CURVE_POINTS:
            steps = np.linspace(steps[0], steps[-1], MAX_CURVE_POINTS)
        values = np.column_stack([_resample_curve(run, self.curve_tag, steps) for run in self.runs])
        has_all_seeds = ~np.isnan(values).any(axis=1)
        if not has_all_seeds.any():
            return np.empty((4, 0))
        return np.vstack([steps[has_all_seeds], bootstrap_iqm(values[has_all_seeds], CURVE_RESAMPLE_COUNT)])


@dataclass(frozen=True)
class ComparisonGroup:
    """Comparable runs: those with the same environment, protocol and metric."""

    title: str
    environment: str
    protocol: str
    metric: str
    seed_groups: list[SeedGroup]  # best first

    @property
    def is_truncated(self) -> bool:
        return self.seed_groups[0].runs[0].is_truncated

    @property
    def is_atari(self) -> bool:
        return self.seed_groups[0].config["env.name"] == "atari"


def group_results(results: Sequence[RunResult], tuned_keys: Sequence[str]) -> list[ComparisonGroup]:
    """Return the comparison groups of `results`. Settings that differ only in `tuned_keys` are one algorithm."""
    run_groups = group_by(results, lambda run: (run.environment, run.protocol, run.metric))
    group_counts = Counter(runs[0].environment for runs in run_groups)
    seed_counts = Counter((run.config_key, run.metric) for run in results)
    algorithm_keys = _find_algorithm_keys(run_groups, tuned_keys)
    comparisons = []
    for runs in run_groups:
        environment, protocol, metric = runs[0].environment, runs[0].protocol, runs[0].metric
        seed_groups = _build_seed_groups(runs, tuned_keys, algorithm_keys, seed_counts)
        omits_protocol = protocol.startswith(DEFAULT_PROTOCOL_PREFIXES) and group_counts[environment] == 1
        title = environment if omits_protocol and not runs[0].is_truncated else f"{environment} ({protocol})"
        comparisons.append(ComparisonGroup(title, environment, protocol, metric, seed_groups))
    return comparisons


def _find_algorithm_keys(run_groups: Sequence[list[RunResult]], tuned_keys: Sequence[str]) -> dict[str, list[str]]:
    """Return, by `algo.name`, the keys that distinguish its variants.

    Other keys may differ between environments, as those of the tuned presets do, without making a new variant.
    """
    keys_by_name: dict[str, list[str]] = defaultdict(list)
    all_runs = [run for runs in run_groups for run in runs]
    for runs in group_by(all_runs, lambda run: run.config["algo.name"]):
        varying_keys = find_varying_keys([run.config for run in runs])
        keys_by_name[runs[0].config["algo.name"]] += (key for key in IDENTITY_KEYS if key in varying_keys)
    for comparison_runs in run_groups:
        for runs in group_by(comparison_runs, lambda run: run.config["algo.name"]):
            keys = find_distinguishing_keys([run.config for run in runs], tuned_keys)
            keys_by_name[runs[0].config["algo.name"]] += keys
    return {name: [key for key in dict.fromkeys(keys) if key not in tuned_keys] for name, keys in keys_by_name.items()}


def _build_seed_groups(
    runs: list[RunResult], tuned_keys: Sequence[str], algorithm_keys: dict[str, list[str]], seed_counts: Counter
) -> list[SeedGroup]:
    """Return the seed groups of one comparison group, best first."""

    def format_algorithm(run: RunResult) -> str:
        return format_label(run.config, algorithm_keys[run.config["algo.name"]])

    keys = find_distinguishing_keys([run.config for run in runs], tuned_keys)
    series_keys, metric = [key for key in keys if key != LEARNING_RATE_KEY], runs[0].metric
    fallback_tags = {format_algorithm(run): run.curve_tag for run in runs if run.curve_tag != metric}
    seed_groups = []
    for seed_runs in group_by(runs, lambda run: tuple(map(run.config.get, keys))):
        run, algorithm = seed_runs[0], format_algorithm(seed_runs[0])
        labels = format_label(run.config, keys), format_label(run.config, series_keys), algorithm
        omitted_seed_count = seed_counts[run.config_key, metric] - len(seed_runs)
        seed_groups.append(SeedGroup(*labels, fallback_tags.get(algorithm, metric), seed_runs, omitted_seed_count))
    return sorted(seed_groups, key=lambda group: group.final_estimate.value, reverse=is_higher_better(metric))


def _resample_curve(run: RunResult, tag: str, steps: np.ndarray) -> np.ndarray:
    """Return [T]: the mean of the values of `tag` logged in each bin (`steps[i - 1]`, `steps[i]`].

    An empty bin repeats the previous mean, or is NaN if there is none. Bins after a divergence get the worst value.
    """
    logged_steps, values = run.curves[tag][np.isfinite(run.curves[tag][:, 1])].T
    bin_indices = np.searchsorted(steps, logged_steps)
    counts, sums = (np.bincount(bin_indices, weights, len(steps)) for weights in (None, values))
    last_nonempty_bins = np.maximum.accumulate(np.where(counts > 0, np.arange(len(steps)), -1))
    means = np.where(last_nonempty_bins >= 0, (sums / np.maximum(counts, 1))[last_nonempty_bins], np.nan)
    if run.has_diverged:
        means[bin_indices.max(initial=-1) + 1 :] = get_worst_value(tag)
    return means
