"""Reads the files that runs, sweeps and reports write."""

import csv

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.training.run import Run


def load_final_state(run_directory):
    return Checkpoint.from_path(run_directory / "checkpoints" / "final.pt").state


def load_final_theta(run):
    return load_final_state(run.path)["agent/theta"]


def read_statuses(sweep_directory):
    """Return the status of each job of a sweep, in job order."""
    run_directories = sorted(sweep_directory.glob("[0-9]*"), key=lambda path: int(path.name))
    return [Run.from_directory(run_directory).status for run_directory in run_directories]


def read_events(run_directory):
    """Return the event files of a run, as parsed by TensorBoard's own reader."""
    return EventAccumulator(str(run_directory), size_guidance={"scalars": 0}).Reload()


def read_scalar_series(run, tag):
    """Return the (step, value) pairs that `run` logged under `tag`."""
    return [(event.step, event.value) for event in read_events(run.path).Scalars(tag)]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
