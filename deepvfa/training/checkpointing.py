"""The checkpoints of a run: best.pt, last.pt, final.pt and the resume archives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from deepvfa.core.errors import InputError
from deepvfa.evaluation.evaluators import EvaluationReport, Evaluator
from deepvfa.runs.atomic_io import write_bytes
from deepvfa.runs.checkpoint import Checkpoint, EvaluationResult
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive, ResumeMetadata


class LazyCheckpoint:
    """A checkpoint that is built and serialized at most once, and only if needed. Most are never used."""

    def __init__(self, steps: int, build_fn: Callable[[], Checkpoint]) -> None:
        self.steps, self._build_fn = steps, build_fn

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self._build_fn()

    @cached_property
    def content(self) -> bytes:
        return self.checkpoint.to_bytes()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "LazyCheckpoint":
        return cls(checkpoint.steps, lambda: checkpoint)


class CheckpointManager:
    """Keeps the last checkpoint of one run that had not diverged and the best one, and writes them."""

    def __init__(
        self, run_directory: RunDirectory, last_valid: LazyCheckpoint, metadata: ResumeMetadata, evaluator: Evaluator
    ) -> None:
        """The run continues from `last_valid`, where it saved `metadata`."""
        self._run_directory, self.last_valid = run_directory, last_valid
        self._best_selection_metric = metadata.best_merit
        self._best_result: EvaluationResult | None = None
        self._unsaved_best: LazyCheckpoint | None = None
        self._saved_last: LazyCheckpoint | None = None
        if last_valid.steps:
            self.last_valid = LazyCheckpoint.from_checkpoint(replace(last_valid.checkpoint, score=metadata.score))
            self._load_best_result(evaluator)

    def add_evaluation(self, checkpoint: Checkpoint, report: EvaluationReport) -> None:
        """Attach `report` to `checkpoint`, which becomes the best one unless an earlier one was better."""
        evaluated = LazyCheckpoint.from_checkpoint(replace(checkpoint, score=report.result))
        if evaluated.steps == self.last_valid.steps:
            self.last_valid = evaluated
        if report.selection_metric >= self._best_selection_metric:
            self._best_selection_metric, self._best_result = report.selection_metric, report.result
            self._unsaved_best = evaluated

    def save_best_checkpoint(self) -> None:
        """Write best.pt, if there is a new best checkpoint."""
        if self._unsaved_best:
            self._save_checkpoint("best", self._unsaved_best)
            self._unsaved_best = None

    def save_resume_archive(self, storage: Mapping[str, Tensor], other_fields: dict[str, Any]) -> None:
        """Write a resume archive with `storage`. `other_fields` are the fields of `ResumeMetadata` that others hold."""
        self.save_best_checkpoint()
        last_valid, best_merit = self.last_valid, self._best_selection_metric
        metadata = ResumeMetadata(
            storage=list(storage), score=last_valid.checkpoint.score, best_merit=best_merit, **other_fields
        )
        ResumeArchive.write_archive(self._run_directory, last_valid.steps, last_valid.content, storage, metadata)

    def save_last_checkpoint(self) -> None:
        if self._saved_last is not self.last_valid:
            self._save_checkpoint("last", self.last_valid)
            self._saved_last = self.last_valid
        self.save_best_checkpoint()

    def save_final_checkpoint(self) -> None:
        """Write final.pt, which replaces last.pt."""
        self._save_checkpoint("final", self.last_valid)
        self._run_directory.get_checkpoint_path("last").unlink(missing_ok=True)
        self._saved_last = None

    def get_results(self, is_finished: bool) -> dict[str, EvaluationResult]:
        """Return `scores` of summary.json: the "best" evaluation, and the "final" one if the run `is_finished`."""
        results = {"best": self._best_result, "final": self.last_valid.checkpoint.score if is_finished else None}
        return {name: result for name, result in results.items() if result}

    def _save_checkpoint(self, name: str, checkpoint: LazyCheckpoint) -> None:
        write_bytes(self._run_directory.get_checkpoint_path(name), checkpoint.content)

    def _load_best_result(self, evaluator: Evaluator) -> None:
        """Read the selection metric from best.pt, which may be newer than the resume archive."""
        try:
            best = Checkpoint.from_path(self._run_directory.get_checkpoint_path("best"))
        except (OSError, InputError):
            self._best_selection_metric = -math.inf  # so that the next evaluation replaces the missing or corrupt file
            return
        self._best_result = best.score
        if best.score:
            self._best_selection_metric = best.score["mean"]
        elif best.steps > self.last_valid.steps or self._best_selection_metric == -math.inf:
            report = evaluator.evaluate_checkpoint(best)  # a prediction error is not stored in the checkpoint
            self._best_selection_metric = report.selection_metric if report else -math.inf
