"""Metrics from the `info` dicts of a vector environment: the success rate, and the keys in `env.log_info`."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from deepvfa.envs.host.outputs import to_scalar

logger = logging.getLogger(__name__)

SUCCESS_KEY = "is_success"


def read_info_value(info: Any, key: str) -> float | None:
    """Return `info[key]` as a float: NaN unless it is one finite number, or None if `info` does not have `key`."""
    if not isinstance(info, Mapping) or key not in info:
        return None
    value = info[key]
    scalar = to_scalar(value.reshape(()) if getattr(value, "shape", None) == (1,) else value)
    return scalar if scalar is not None and math.isfinite(scalar) else math.nan


def compute_success_rate(success_flags: Sequence[float]) -> float | None:
    """Return the fraction of successes, or None if every flag is NaN. A NaN, which is a missing flag, is a failure."""
    return None if np.isnan(success_flags).all() else float(np.mean(np.nan_to_num(success_flags) != 0))


class InfoMetrics:
    """Accumulates the results of `read_info_value` for the success flag and for `logged_keys`."""

    def __init__(self, logged_keys: Sequence[str]) -> None:
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._unseen_keys, self._invalid_keys = list(logged_keys), set[str]()
        self._episode_count = self._success_count = 0
        self._has_success_flag = False

    def add_episode(self, success_flag: float) -> None:
        self._episode_count += 1
        if not math.isnan(success_flag):
            self._has_success_flag = True
            self._success_count += success_flag != 0

    def add_value(self, key: str, value: float) -> None:
        if key in self._unseen_keys:
            self._unseen_keys.remove(key)
        if not math.isnan(value):
            self._values[key].append(value)
        elif key not in self._invalid_keys:
            self._invalid_keys.add(key)
            logger.warning("env.log_info: a value of info[%r] is not one finite number; such values are skipped.", key)

    def pop_metrics(self) -> dict[str, float]:
        """Return the means since the last call, by tag."""
        metrics = {f"info/{key}": statistics.fmean(values) for key, values in self._values.items()}
        if self._episode_count:
            self.warn_unseen_keys()  # not earlier, because some keys appear only at the end of an episode
            if self._has_success_flag:
                metrics["train/success_rate"] = self._success_count / self._episode_count
        self._values.clear()
        self._episode_count = self._success_count = 0
        return metrics

    def warn_unseen_keys(self) -> None:
        """Warn once about each logged key that no `info` has had."""
        while self._unseen_keys:
            key = self._unseen_keys.pop(0)
            logger.warning("env.log_info: no step has returned info[%r] so far, so there is no info/%s yet.", key, key)
