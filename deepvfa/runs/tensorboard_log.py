"""Reads and writes a run's TensorBoard event files. Each start or resume creates one file."""

import itertools
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2

from deepvfa.core.tree import flatten_tree
from deepvfa.runs.atomic_io import convert_write_errors, write_bytes
from deepvfa.runs.event_records import encode_event, iter_events

# TensorBoard shows the first hyperparameters that it reads, and reads files in name order. A resumed run therefore
# writes its current ones to this file.
HYPERPARAMETERS_FILE_NAME = "events.out.tfevents.0.hparams"

EventFileSizes = dict[str, int]  # file name -> size in bytes


def list_event_files(directory: Path) -> list[Path]:
    """Return the event files in `directory`, oldest first."""
    return sorted(directory.glob("events.out.tfevents.*.deepvfa"))


def read_scalars(directory: Path, tags: Collection[str]) -> dict[str, np.ndarray]:
    """Return an [N, 2] array of (step, value) for each of `tags`, without the points that a resume discarded."""
    curves: dict[str, list[tuple[int, float]]] = {tag: [] for tag in tags}
    for event in itertools.chain.from_iterable(map(iter_events, list_event_files(directory))):
        if event.HasField("session_log"):
            curves = {tag: [point for point in curve if point[0] < event.step] for tag, curve in curves.items()}
        for value in event.summary.value:
            if value.tag in curves:
                curves[value.tag].append((event.step, value.simple_value))
    return {tag: np.array(curve).reshape(-1, 2) for tag, curve in curves.items()}


def _truncate_event_files(paths: list[Path], sizes: EventFileSizes) -> None:
    """Truncate each of `paths` to its entry in `sizes`, and delete those that have no entry."""
    for path in paths:
        if path.name in sizes:
            os.truncate(path, min(sizes[path.name], path.stat().st_size))
        else:
            path.unlink()


class TensorBoardWriter:
    """Buffers events until `flush`. It has no thread and no open file, so a thousand runs can share a process."""

    def __init__(
        self,
        directory: Path,
        config_dict: dict[str, Any],
        first_step: int = 0,
        retained_sizes: EventFileSizes | None = None,
    ) -> None:
        """Start a new event file in `directory`, whose events begin at `first_step`.

        Unless `retained_sizes` is None, existing files are truncated to it: the rest is newer than the resumed state.
        """
        existing_paths = list_event_files(directory)
        timestamp = max([int(time.time()), *(int(path.name.split(".")[3]) + 1 for path in existing_paths)])
        if retained_sizes is not None:
            _truncate_event_files(existing_paths, retained_sizes)
        self._path = directory / f"events.out.tfevents.{timestamp}.deepvfa"
        hyperparameters = {
            key: value if isinstance(value, bool | int | float | str) else str(value)
            for key, value in flatten_tree(config_dict, ".").items()
            if value is not None
        }
        trial_id = f"{directory.name} in {directory.parent.name}"
        version = encode_event(file_version="brain.Event:2")
        hyperparameters_record = encode_event(summary=summary_v2.hparams_pb(hyperparameters, trial_id=trial_id))
        if existing_paths:
            write_bytes(directory / HYPERPARAMETERS_FILE_NAME, version + hyperparameters_record)
        # On START, a running TensorBoard purges the events from `first_step` on. It ignores a run's first START.
        start = encode_event(step=first_step, session_log=SessionLog(status=SessionLog.START))
        self._buffer = bytearray(version + start + hyperparameters_record)

    def add_records(self, records: np.ndarray) -> None:
        """Log `records`, which are rows of the result of `encode_scalar_events`."""
        self._buffer += records.tobytes()

    def add_scalars(self, step: int, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def add_image(self, step: int, tag: str, encoded_image: bytes) -> None:
        """Log `encoded_image`, the contents of a PNG or GIF file."""
        image = Summary.Image(encoded_image_string=encoded_image)
        self._write_event(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def flush(self) -> None:
        records, self._buffer = self._buffer, bytearray()
        if records:
            with convert_write_errors(self._path), self._path.open("ab") as file:
                file.write(records)

    def get_file_sizes(self) -> EventFileSizes:
        """Flush, and return the size of every event file of the run."""
        self.flush()
        return {path.name: path.stat().st_size for path in list_event_files(self._path.parent)}

    def close(self, succeeded: bool) -> None:
        """Log the session's status for the HParams dashboard, and flush."""
        status = api_pb2.STATUS_SUCCESS if succeeded else api_pb2.STATUS_FAILURE
        end_info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        end_metadata = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(session_end_info=end_info))
        value = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, metadata=end_metadata, tensor=metadata.NULL_TENSOR)
        self._write_event(summary=Summary(value=[value]))
        self.flush()

    def _write_event(self, **fields: Any) -> None:
        self._buffer += encode_event(**fields)
