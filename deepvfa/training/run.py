"""Trains a single run in this process, from its config to its summary."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from deepvfa.config.schema import RunConfig
from deepvfa.core.user_code import NO_USER_OBJECTS, UserObjects
from deepvfa.engine.device import configure_torch_runtime
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.summary import RESULT_TAGS, RunStatus, is_higher_better
from deepvfa.training.device_selection import build_on_fastest_device
from deepvfa.training.logging_setup import ConsoleHandler, MultiFileHandler, use_log_handlers
from deepvfa.training.progress import ProgressBar
from deepvfa.training.resume import ResumePoint, find_resume_points, is_run_complete
from deepvfa.training.trainer import Callback, RunSpec, Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run that has ended: its directory, and the contents of its summary.json."""

    path: Path
    summary: dict[str, Any]

    @classmethod
    def from_directory(cls, path: Path) -> Self:
        """Return the run in `path`. One that was killed, or has not started, has no summary and is "interrupted"."""
        return cls(path, RunDirectory(path).read_summary() or {"status": "interrupted", "metrics": {}, "scores": {}})

    @property
    def status(self) -> RunStatus:
        return self.summary["status"]

    @property
    def result(self) -> tuple[str, float] | None:
        """The tag that ranks a finished run and its final value, or None."""
        metrics = self.summary["metrics"] if self.status == "finished" else {}
        return next(((tag, metrics[tag]) for tag in RESULT_TAGS if metrics.get(tag) is not None), None)

    @property
    def objective(self) -> float | None:
        """What a search maximizes: the final return, or the negative final error for prediction."""
        if self.result is None:
            return None if self.status == "finished" else float("-inf")
        tag, value = self.result
        return value if is_higher_better(tag) else -value


def run_training(
    config: RunConfig,
    path: Path,
    is_resumed: bool = False,
    callback: Callback | None = None,
    user_objects: UserObjects = NO_USER_OBJECTS,
) -> Run:
    """Train `config` in the directory `path`, and return the run. After an error, it writes the summary and raises."""
    run_directory = RunDirectory(path.resolve())
    if is_resumed and is_run_complete(run_directory, config):
        run = Run.from_directory(run_directory.path)
        with use_log_handlers(ConsoleHandler(config.progress)):
            logger.info("This run has %s, so nothing is left to do. steps=N extends a finished run.", run.status)
        return run
    components = build_on_fastest_device(config, user_objects)
    if not is_resumed:
        components.validate_initial_policy()
    timeline = components.timeline
    with (
        run_directory.open_run(components.config.model_dump(), is_resumed),
        use_log_handlers(MultiFileHandler([run_directory.log_path]), ConsoleHandler(config.progress)),
        configure_torch_runtime(components.resources.get_thread_count(torch.get_num_threads())),
        closing(ProgressBar(timeline.total, config.progress, f"{timeline.unit}s")) as progress_bar,
    ):
        (resume_point,) = find_resume_points([run_directory]) if is_resumed else [ResumePoint()]
        run_spec = RunSpec(components, run_directory, resume_point, is_resumed)
        trainer = Trainer([run_spec], progress_bar.update_progress, callback=callback)
        trainer.train_runs()
    if trainer.failures:
        raise trainer.failures[run_directory]
    return Run.from_directory(run_directory.path)
