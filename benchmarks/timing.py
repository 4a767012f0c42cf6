"""Utilities that time commands and print Markdown tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

DEEPVFA_COMMAND = [sys.executable, "-m", "deepvfa"]
TRAIN_COMMAND = [*DEEPVFA_COMMAND, "train"]
# A child process inherits its parent's peak RSS, so this small script spawns the command instead of the large caller.
PEAK_MEMORY_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)
"""


class CommandResult(NamedTuple):
    """The duration, memory use and output of a command."""

    seconds: float
    peak_megabytes: float  # of its largest process, which may be the compiler if the cache is cold
    output_lines: list[tuple[float, str]]  # (seconds since the start, line)


def time_command(
    command: Sequence[str], working_directory: str | None = None, cold_cache: bool = False
) -> CommandResult:
    """Run and measure `command`, and exit if it fails. With `cold_cache`, its compilation caches start empty."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_variables = ["DEEPVFA_CACHE", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR"] if cold_cache else []
        environment = os.environ | dict.fromkeys(cache_variables, temporary_directory) | {"PYTHONUNBUFFERED": "1"}
        start_time = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, *command],
            cwd=working_directory or temporary_directory,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            *lines, (seconds, peak_kilobytes) = [(time.perf_counter() - start_time, line) for line in process.stdout]
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines)}")
        return CommandResult(seconds, int(peak_kilobytes) / 1024, lines)


def measure_training_speed(*overrides: str) -> tuple[float, float]:
    """Return the steps/s and peak megabytes of `deepvfa train`, with logging, progress and checkpoints enabled."""
    with tempfile.TemporaryDirectory() as working_directory:
        peak_megabytes = time_command([*TRAIN_COMMAND, *overrides], working_directory).peak_megabytes
        summary_paths = list(Path(working_directory).rglob("summary.json"))
        if len(summary_paths) == 1:
            return json.loads(summary_paths[0].read_text())["steps_per_second"], peak_megabytes
        # For a sweep, divide all jobs' steps after their first event by the time from the earliest to the latest event.
        job_events = [
            EventAccumulator(str(path.parent)).Reload().Scalars("train/steps_per_second") for path in summary_paths
        ]
        seconds = max(events[-1].wall_time for events in job_events) - min(events[0].wall_time for events in job_events)
        return sum(events[-1].step - events[0].step for events in job_events) / seconds, peak_megabytes


def print_table(header: Sequence[str], iter_rows: Callable[[], Iterable[Sequence[str]]]) -> None:
    """Print a Markdown table, and flush each row as soon as `iter_rows()` yields it."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for cells in iter_rows():
        print(f"| {' | '.join(cells)} |", flush=True)
