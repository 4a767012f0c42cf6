"""The messages that a worker process and the `WorkerPool` exchange through their pipe."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ProgressMessage:
    """The worker's progress. Both values are sums over its runs."""

    steps: int
    steps_per_second: float


@dataclass(frozen=True)
class LogMessage:
    """A log record to show on the sweep's console."""

    level: int
    text: str
    job_name: str | None  # None if it concerns the whole job batch


@dataclass(frozen=True)
class FailureMessage:
    """The run in `run_path` failed. `reason` is one line, for the summary table."""

    run_path: Path
    reason: str


@dataclass(frozen=True)
class StopMessage:
    """From the pool: save and exit. After a second one, a worker that is hung exits without saving."""


WorkerMessage = ProgressMessage | LogMessage | FailureMessage
