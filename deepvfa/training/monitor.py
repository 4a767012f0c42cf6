"""What happens to one run between two intervals of the loop: logging, evaluation, checkpoints and its summary."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from deepvfa.config.schema import RunConfig
from deepvfa.core.errors import WriteError
from deepvfa.core.tree import unflatten_tree
from deepvfa.data.npz import iter_episode_chunks, write_dataset
from deepvfa.evaluation.evaluators import EvaluationReport
from deepvfa.evaluation.rollout import format_protocol
from deepvfa.policies.trained import Policy
from deepvfa.runs.atomic_io import open_atomic
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeMetadata
from deepvfa.runs.summary import TERMINAL_STATUSES, RunStatus
from deepvfa.training.checkpointing import CheckpointManager, LazyCheckpoint
from deepvfa.training.components import RunComponents
from deepvfa.training.divergence import DivergenceDetector
from deepvfa.training.interval import IntervalMetrics
from deepvfa.training.logging_setup import get_run_logger
from deepvfa.training.loop import Snapshot, TrainingLoop
from deepvfa.training.metrics import MetricsLogger, has_diverged


class TrainingProgress(NamedTuple):
    """The argument of a user's callback."""

    steps: int
    metrics: dict[str, float]  # the latest value of each tag
    agent: Callable[[], Policy]  # call it to get the current policy


class RunMonitor:
    """Connects the run `run_index` of `loop` to its metrics logger, evaluator and checkpoint manager."""

    def __init__(
        self,
        components: RunComponents,
        run_directory: RunDirectory,
        loop: TrainingLoop,
        run_index: int,
        snapshot: Snapshot,
        metadata: ResumeMetadata,
    ) -> None:
        """The run continues from `snapshot`, where it saved `metadata`."""
        self.run_directory, self.run_index, self._logger = run_directory, run_index, get_run_logger(run_directory)
        self._components, self._config, self._loop = components, components.config, loop
        self._config_dict, self._env_spec_dict = self._config.model_dump(), components.dependencies.env_spec.to_dict()
        self._last_evaluation_step = metadata.evaluated_at
        self._input_checksums = components.input_checksums | metadata.inputs  # those that the run started with
        self.evaluator = components.build_evaluator()
        self.metrics_logger = MetricsLogger(run_directory.path, self._config_dict, loop.steps, metadata)
        checkpoint = self._defer_checkpoint(snapshot)
        self.checkpoint_manager = CheckpointManager(run_directory, checkpoint, metadata, self.evaluator)
        self._divergence_detector = DivergenceDetector.from_metadata(components, metadata)
        self._is_evaluation_truncated = False
        if not loop.steps and (errors := self.evaluator.compute_interval_metrics(lambda: checkpoint.checkpoint)):
            self.metrics_logger.log_scalars(0, errors)
        self.metrics_logger.flush()

    def get_progress(self) -> TrainingProgress:
        last_valid, build_policy = self.checkpoint_manager.last_valid, self.evaluator.context.build_policy
        metrics = dict(self.metrics_logger.latest_metrics)
        return TrainingProgress(self._loop.steps, metrics, lambda: build_policy(last_valid.checkpoint))

    def check_interval(
        self, interval: IntervalMetrics, snapshot: Snapshot, interval_rate: float, overall_rate: float
    ) -> bool:
        """Complete the scalars of `interval`, which ended in `snapshot`, and return whether the run is still valid.

        Both rates are steps of the loop per second.
        """
        self.metrics_logger.steps_per_second = overall_rate
        checkpoint = self._defer_checkpoint(snapshot)
        interval.scalars.update(self.evaluator.compute_interval_metrics(lambda: checkpoint.checkpoint))
        interval.scalars["train/steps_per_second"] = interval_rate * self._transitions_per_loop_step
        self._divergence_detector.consume_scalars(interval.scalars)
        if has_diverged(interval, self._config.divergence_limit):
            self._logger.error(
                "Diverged between %ss %s and %s: a parameter or value is not finite, or exceeds divergence_limit=%g.",
                self._components.timeline.unit,
                f"{self.checkpoint_manager.last_valid.steps:,}",
                f"{checkpoint.steps:,}",
                self._config.divergence_limit,
            )
            return False
        self._divergence_detector.validate_support(is_final=False)
        self.checkpoint_manager.last_valid = checkpoint
        return True

    def check_final_values(self) -> bool:
        """Return whether the values that the run ends with are plausible."""
        self._divergence_detector.validate_support(is_final=True)
        if reason := self._divergence_detector.find_divergence(self._loop.states[self.run_index].get("observation")):
            self._logger.error("Diverged: %s.", reason)
        return reason is None

    def is_evaluation_due(self, is_finished: bool) -> bool:
        step, last_step, period = self._loop.steps, self._last_evaluation_step, self._config.eval.every
        return step > last_step and (is_finished or (period > 0 and step // period > last_step // period))

    def log_evaluation(self, checkpoint: Checkpoint, report: EvaluationReport | None, images: dict[str, bytes]) -> None:
        self._last_evaluation_step = step = checkpoint.steps
        self.metrics_logger.log_images(step, images)
        if report is not None:
            self._logger.info("Evaluation at %s: %s", self._components.timeline.format_count(step), report.message)
            if report.scalars:
                self.metrics_logger.log_scalars(step, report.scalars)
            self._is_evaluation_truncated = report.is_truncated
            self.checkpoint_manager.add_evaluation(checkpoint, report)
        if self._loop.engine.run_count == 1:  # the runs of a job batch write these later, together
            self.metrics_logger.flush()
            self.checkpoint_manager.save_best_checkpoint()

    def save_resume_archive(self, job_batch_names: list[str]) -> None:
        """`job_batch_names` are the directory names of all the runs that are saved at this step."""
        config, all_storage = self._config, self._loop.get_storage(self.run_index)
        storage = all_storage if config.resume.replay or config.save_transitions or not config.algo.has_replay else {}
        fields = {  # the keys are those of the stored format, which `ResumeMetadata` explains
            "batch": job_batch_names,
            "whole": len(storage) == len(all_storage),
            "learns_after": self._loop.learning_starts,
            "data": self._components.input_checksum,
            "divergence": self._divergence_detector.statistics,
            "inputs": self._input_checksums,
            "python_variables": self._loop.agent.serialize_python_variables(),
            "evaluated_at": self._last_evaluation_step,
        }
        self.checkpoint_manager.save_resume_archive(storage, fields | self.metrics_logger.get_resume_fields())

    def finalize_run(self, status: RunStatus) -> None:
        """Save the last valid checkpoint, and write summary.json with `status`."""
        is_finished, loop = status == "finished", self._loop
        if self._config.save_transitions and status in TERMINAL_STATUSES:
            self._save_transitions()
        if is_finished:
            self.checkpoint_manager.save_final_checkpoint()
        with suppress(*[WriteError] if status == "failed" else []):  # the first failure is the one to report
            if not is_finished:
                self.checkpoint_manager.save_last_checkpoint()
            self.metrics_logger.close(is_finished)
            rate = self.metrics_logger.steps_per_second
            counts = {"steps": loop.steps}
            if self._config.is_full_batch:
                counts = {"steps": self._transitions_per_loop_step, "iterations": loop.steps}
            scores = self.checkpoint_manager.get_results(is_finished)
            protocol = format_protocol(self._config.env, self._config.eval, self._is_evaluation_truncated)
            details = counts | {
                "updates": loop.updates,
                "steps_per_second": rate and rate * self._transitions_per_loop_step,
                "metrics": self.metrics_logger.latest_metrics,
                "scores": scores,
                "protocol": scores["final"]["protocol"] if "final" in scores else protocol,
                "compiled": loop.engine.mode == "compiled",
                "inputs": self._input_checksums,
                "stopped_early": is_finished
                and loop.steps < self._components.timeline.total
                and not loop.agent.has_converged(loop.states[self.run_index]["agent"]),
            }
            write_summary(self.run_directory, self._config, self._components.resources.device.type, status, details)

    @property
    def _transitions_per_loop_step(self) -> int:
        """1, or the size of the dataset if a step of the loop is an iteration."""
        dataset = self._components.dependencies.dataset
        return len(dataset) if self._config.is_full_batch and dataset is not None else 1

    def _save_transitions(self) -> None:
        transition_log, dependencies = self._loop.stepper.transition_log, self._components.dependencies
        with open_atomic(self.run_directory.transitions_path) as file:
            if transition_log:
                log_state = self._loop.states[self.run_index]["transcript"]
                write_dataset(file, dependencies.env_spec, partial(iter_episode_chunks, transition_log, log_state))
            elif (dataset := dependencies.dataset) is not None:
                write_dataset(file, dependencies.env_spec, lambda: [dataset.columns])

    def _defer_checkpoint(self, snapshot: Snapshot) -> LazyCheckpoint:
        # It does not refer to this monitor, because the cycle would keep replay in memory after the run.
        run_index, agent, config_dict, spaces = self.run_index, self._loop.agent, self._config_dict, self._env_spec_dict
        learns: Literal["v", "q"] = "v" if self._config.algo.is_prediction else "q"

        def build_checkpoint() -> Checkpoint:
            state = snapshot.get_run_state(run_index)
            weights = agent.get_state_dict(unflatten_tree(state)["agent"])
            return Checkpoint(config_dict, spaces, learns, snapshot.steps, snapshot.updates, None, weights, state)

        if agent.is_traceable:
            return LazyCheckpoint(snapshot.steps, build_checkpoint)
        # The weights of an impure network include Python attributes, which are not in `snapshot` and may change.
        return LazyCheckpoint.from_checkpoint(copy.deepcopy(build_checkpoint()))


def write_summary(
    run_directory: RunDirectory, config: RunConfig, device_type: str, status: RunStatus, details: dict[str, Any]
) -> None:
    """Write summary.json. `details` replaces the values of a run that never started."""
    summary: dict[str, Any] = {"status": status, "steps": 0, "updates": 0, "steps_per_second": None}
    summary |= {"metrics": {}, "scores": {}}
    run_directory.write_summary(summary | config.env.get_evaluation_metadata() | details | {"device": device_type})
