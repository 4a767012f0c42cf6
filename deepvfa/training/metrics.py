"""The metrics of a run: its TensorBoard curves, its throughput, and the divergence check."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from deepvfa.core.grouping import group_by
from deepvfa.runs.event_records import encode_scalar_events
from deepvfa.runs.resume_archive import ResumeMetadata
from deepvfa.runs.tensorboard_log import TensorBoardWriter
from deepvfa.training.interval import IntervalMetrics

EPISODE_TAGS = ("train/return", "train/length")
RECENT_EPISODE_COUNT = 20
DIVERGENCE_TAGS = ("train/value", "error/rmsve")


class MetricsLogger:
    """Writes the curves of one run, and keeps the latest value of each."""

    def __init__(self, path: Path, config_dict: dict[str, Any], start_step: int, metadata: ResumeMetadata) -> None:
        """The run in the directory `path` continues from `start_step`, where it saved `metadata`."""
        self._writer = TensorBoardWriter(
            path, config_dict, start_step and start_step + 1, metadata.events if start_step else {}
        )
        self.latest_metrics = dict(metadata.metrics)
        self._recent_returns = deque(metadata.recent, maxlen=RECENT_EPISODE_COUNT)
        self.steps_per_second = metadata.steps_per_second  # in the timeline's unit

    @property
    def recent_mean_return(self) -> float | None:
        return sum(self._recent_returns) / len(self._recent_returns) if self._recent_returns else None

    def log_scalars(self, step: int, scalars: dict[str, float]) -> None:
        self.latest_metrics |= scalars
        self._writer.add_scalars(step, scalars)

    def log_interval(self, interval: IntervalMetrics, episode_records: np.ndarray, scalar_record: np.ndarray) -> None:
        """Log `interval`, which `log_intervals` has encoded as the two other arguments."""
        if len(interval.episodes):
            self._recent_returns.extend(interval.episodes[-RECENT_EPISODE_COUNT:, 1].tolist())
            _, episode_return, length = interval.episodes[-1].tolist()
            self.latest_metrics.update(zip(EPISODE_TAGS, (episode_return, int(length)), strict=True))
            self._writer.add_records(episode_records)
        self.latest_metrics |= interval.scalars
        self._writer.add_records(scalar_record)

    def flush(self) -> None:
        """Write everything that was logged to the event file."""
        self._writer.flush()

    def log_images(self, step: int, images: dict[str, bytes]) -> None:
        for tag, encoded_image in images.items():
            self._writer.add_image(step, tag, encoded_image)

    def get_resume_fields(self) -> dict[str, Any]:
        """Return this object's fields of `ResumeMetadata`."""
        return {
            "events": self._writer.get_file_sizes(),
            "metrics": self.latest_metrics,
            "recent": list(self._recent_returns),
            "steps_per_second": self.steps_per_second,
        }

    def close(self, has_succeeded: bool) -> None:
        self._writer.close(has_succeeded)


def log_intervals(step: int, intervals: Sequence[tuple[MetricsLogger, IntervalMetrics]]) -> None:
    """Pass each logger its interval, which ended at `step`. The events of all of them are encoded together."""
    for group in group_by(intervals, lambda pair: tuple(pair[1].scalars)):
        episodes = np.concatenate([interval.episodes for _, interval in group])
        episode_records = encode_scalar_events(EPISODE_TAGS, episodes[:, 0], episodes[:, 1:])
        values = np.array([list(interval.scalars.values()) for _, interval in group])
        scalar_records = encode_scalar_events(list(group[0][1].scalars), np.full(len(group), step), values)
        stop = 0
        for (logger, interval), scalar_record in zip(group, scalar_records, strict=True):
            start, stop = stop, stop + len(interval.episodes)
            logger.log_interval(interval, episode_records[start:stop], scalar_record)


def has_diverged(interval: IntervalMetrics, limit: float) -> bool:
    """Return whether a parameter or a value of `interval` is NaN or outside +-`limit`."""
    magnitudes = [interval.parameter_magnitude, *(abs(interval.scalars.get(tag, 0)) for tag in DIVERGENCE_TAGS)]
    return not all(magnitude <= limit for magnitude in magnitudes)


class ThroughputMeter:
    """Measures steps per second from `start_step` on, except while it is paused."""

    def __init__(self, start_step: int) -> None:
        self._start_step, self._start_time = start_step, time.perf_counter()

    def get_steps_per_second(self, step: int) -> float:
        return (step - self._start_step) / (time.perf_counter() - self._start_time)

    @contextmanager
    def pause_timer(self) -> Iterator[None]:
        pause_time = time.perf_counter()
        yield
        self._start_time += time.perf_counter() - pause_time
