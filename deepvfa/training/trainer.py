"""Orders training, evaluation and saving for a single run or vectorized runs, and isolates the runs that fail."""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from more_itertools import consume

from deepvfa.config.input_checksums import validate_input_files
from deepvfa.core.errors import InputError, WriteError
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive
from deepvfa.runs.summary import RunStatus
from deepvfa.training.components import RunComponents
from deepvfa.training.evaluation import EvaluationRunner
from deepvfa.training.logging_setup import get_run_logger
from deepvfa.training.loop import TrainingLoop
from deepvfa.training.metrics import ThroughputMeter, log_intervals
from deepvfa.training.monitor import RunMonitor, TrainingProgress, write_summary
from deepvfa.training.program_description import describe_programs
from deepvfa.training.resume import ResumePoint
from deepvfa.training.signals import DeferredSignalHandler, protect_save

SAVE_THREAD_COUNT = 4

ProgressCallback = Callable[[int, float, str], None]  # (step, steps per second, text to display)
Callback = Callable[[TrainingProgress], object]  # a true result ends the run


class RunSpec(NamedTuple):
    components: RunComponents
    run_directory: RunDirectory  # locked by the caller
    resume_point: ResumePoint
    is_resumed: bool  # whether the directory already contained a run


class Trainer:
    """Trains runs that differ only in batchable hyperparameters and seeds, and that resume from the same step."""

    def __init__(
        self,
        run_specs: Sequence[RunSpec],
        progress_callback: ProgressCallback,
        compile_gain_factor: int = 1,
        callback: Callback | None = None,
    ) -> None:
        """`compile_gain_factor` is passed to `RunComponents.build_engine`. `callback` is the user's."""
        self._run_specs, self._progress_callback = list(run_specs), progress_callback
        self._compile_gain_factor = compile_gain_factor
        self._callback, self._is_stopped_by_callback = callback, False
        self._config, self._timeline = run_specs[0].components.config, run_specs[0].components.timeline
        self._unfinalized_indices = set(range(len(run_specs)))
        self._monitors: dict[int, RunMonitor] = {}  # of the runs that have started and not ended, by run index
        self._signal_handler = DeferredSignalHandler(self._save_checkpoints)
        self.has_batch_failure = False  # whether an error could not be attributed to one run
        self.failures: dict[RunDirectory, BaseException] = {}

    def train_runs(self) -> None:
        """Train to the end, and write each summary. Only an interruption is raised; other errors go to `failures`."""
        with self._run_specs[0].components.seed_user_code():
            self._train_runs()

    def _train_runs(self) -> None:
        try:
            self._announce_runs()
            self._collect_dataset()
            with closing(self._build_loop()) as self._loop:
                self._prepare_loop()
                evaluations = EvaluationRunner(self._run_specs[0].components, self._loop.engine, bool(self._callback))
                with closing(evaluations) as self._evaluations, self._signal_handler:
                    self._start_runs()
                    try:
                        self._run_loop()
                    except (KeyboardInterrupt, SystemExit):
                        self._finalize_all_runs("interrupted")  # while further signals are still deferred
                        raise
        except (KeyboardInterrupt, SystemExit):
            self._finalize_all_runs("interrupted")
            raise
        except Exception as error:
            self.has_batch_failure = True
            self._finalize_all_runs("failed", error)
        finally:
            del self._signal_handler  # it refers to this trainer, and the cycle would keep replay in memory

    def _announce_runs(self) -> None:
        """Log the start of each run, after validating that a resumed run has its original inputs."""
        description = f"{self._config.algo.name} on {self._config.env.get_evaluation_metadata()['environment']}"
        for components, run_directory, resume_point, _ in self._run_specs:
            validate_input_files(components.input_checksums, resume_point.metadata.inputs, run_directory.path)
            if resume_point.checkpoint is None:
                components.validate_initial_policy()
            expected_checksum = resume_point.metadata.data
            if expected_checksum is not None and expected_checksum != components.input_checksum:
                raise InputError(
                    f"cannot resume {run_directory.path}: the checksum of data, env.file, policy and behaviour is "
                    f"{components.input_checksum}, expected {expected_checksum}; pass the original inputs"
                )
            message = f"Training {description}"
            if resume_point.steps:
                message = f"Resuming {description} from {self._timeline.format_count(resume_point.steps)}"
            get_run_logger(run_directory).info("%s, into %s", message, run_directory.path)

    def _collect_dataset(self) -> None:
        """Collect the dataset of a full-batch algorithm, if it needs one. Vectorized runs share it."""
        if collector := self._run_specs[0].components.dataset_collector:
            columns = collector.collect_columns()
            self._run_specs = [
                spec._replace(components=spec.components.replace_dataset(columns)) for spec in self._run_specs
            ]

    def _build_loop(self) -> TrainingLoop:
        components = self._run_specs[0].components
        runs = [(spec.components.agent, spec.components.config.seed) for spec in self._run_specs]
        engine = components.build_engine(len(runs), self._compile_gain_factor)
        return TrainingLoop(runs, components.build_stepper(), engine)

    def _prepare_loop(self) -> None:
        """Compile the programs, restore any saved state, and start the environments."""
        loop, (components, _, resume_point, _) = self._loop, self._run_specs[0]
        loop.compile_programs(describe_programs(components))
        if resume_point.checkpoint:
            loop.steps, loop.updates = resume_point.steps, resume_point.checkpoint.updates
            loop.learning_starts = resume_point.get_learning_starts(components)
            for spec, state in zip(self._run_specs, loop.states, strict=True):
                spec.resume_point.restore_state(state, loop.agent)
                if not resume_point.has_all_storage and loop.learning_starts > loop.steps:
                    get_run_logger(spec.run_directory).warning(
                        "Replay was not saved, so it is refilled before updates continue."
                    )
        loop.connect_hosts(is_mid_episode=resume_point.has_all_storage)

    def _start_runs(self) -> None:
        """Roll each directory back to its resume point. This waits until the state is restored, which can fail."""
        snapshot = self._loop.take_snapshot()
        for run_index, (components, run_directory, resume_point, is_resumed) in enumerate(self._run_specs):
            if is_resumed:
                run_directory.reopen_run(components.config.model_dump())
            if resume_point.steps and not resume_point.has_all_storage:  # the new file will hold only later transitions
                run_directory.rotate_transitions_file(resume_point.steps)
            for archive in ResumeArchive.list_archives(run_directory):
                if archive.steps > resume_point.steps:
                    archive.path.unlink()
            self._monitors[run_index] = RunMonitor(
                components, run_directory, self._loop, run_index, snapshot, resume_point.metadata
            )

    def _run_loop(self) -> None:
        self._throughput_meter = ThroughputMeter(self._loop.steps)
        self._next_save_time = time.monotonic() + self._config.resume.every_seconds
        while self._monitors and not self._is_finished():
            self._run_due_evaluations(is_final=False)
            if self._monitors and not self._run_callback():
                self._run_interval()
                self._signal_handler.handle_pending()
                if time.monotonic() >= self._next_save_time:
                    self._log_evaluations()  # a resume could not repeat the evaluation of an earlier step
                    self._save_checkpoints()
        self._finalize_diverged_runs(self._find_invalid_runs(RunMonitor.check_final_values))
        self._run_due_evaluations(is_final=True)
        if not self._is_stopped_by_callback:
            self._run_callback()
        # Every run is saved before any is finalized, so that a kill in between leaves them all at the same step.
        self._save_resume_archives()
        self._finalize_all_runs("finished")

    def _run_interval(self) -> None:
        """Train up to the next boundary, and log each run's metrics."""
        loop, warmup_steps = self._loop, self._loop.agent.schedule.warmup_steps
        start_step, interval_meter = loop.steps, ThroughputMeter(loop.steps)
        boundary = self._timeline.get_next_boundary(start_step, warmup_steps)
        intervals = loop.run_steps(boundary - start_step, self._signal_handler.pending, self._flush_logs)
        rates = [meter.get_steps_per_second(loop.steps) for meter in (interval_meter, self._throughput_meter)]
        for run_index, error in list(loop.failures.items()):
            self._finalize_runs([run_index], "failed", error)
        snapshot = loop.take_snapshot()
        diverged_indices = self._find_invalid_runs(
            lambda monitor: monitor.check_interval(intervals[monitor.run_index], snapshot, *rates)
        )
        log_intervals(loop.steps, [(run.metrics_logger, intervals[index]) for index, run in self._monitors.items()])
        self._finalize_diverged_runs(diverged_indices)
        if self._evaluations.has_outcomes:
            self._log_evaluations()
        if not loop.is_asynchronous:  # or else writing overlaps with the next interval
            self._flush_logs()
        self._progress_callback(
            loop.steps, self._throughput_meter.get_steps_per_second(loop.steps), self._format_postfix()
        )
        if start_step < warmup_steps <= loop.steps < self._timeline.total:
            # Restart after `warmup_steps`: the warm-up runs no updates, so it would inflate `steps_per_second`.
            self._throughput_meter = ThroughputMeter(loop.steps)

    def _is_finished(self) -> bool:
        has_converged = self._loop.agent.has_converged(self._loop.states[0]["agent"])
        return self._is_stopped_by_callback or has_converged or self._loop.steps >= self._timeline.total

    def _run_callback(self) -> bool:
        """Call the user's callback, if there is one, and return whether it has ended the run."""
        if self._callback and self._monitors and self._loop.steps > self._run_specs[0].resume_point.steps:
            with self._throughput_meter.pause_timer(), self._signal_handler.handle_immediately():
                self._is_stopped_by_callback = bool(self._callback(self._monitors[0].get_progress()))
        return self._is_stopped_by_callback

    def _find_invalid_runs(self, check_fn: Callable[[RunMonitor], bool]) -> list[int]:
        """Return the index of each active run for which `check_fn` returns False."""
        results: dict[int, bool] = {}
        self._apply_to_runs(lambda monitor: results.update({monitor.run_index: check_fn(monitor)}))
        return [run_index for run_index, is_valid in results.items() if not is_valid]

    def _finalize_diverged_runs(self, run_indices: list[int]) -> None:
        if run_indices:
            self._log_evaluations()
            self._finalize_runs(run_indices, "diverged")

    def _run_due_evaluations(self, is_final: bool) -> None:
        """Evaluate each run that is due. An evaluation in the background may last until the next one is due."""
        step, pending_step, period = self._loop.steps, self._evaluations.pending_step, self._config.eval.every
        if pending_step is not None and not is_final and step // period == pending_step // period:
            return
        self._log_evaluations()
        if due_monitors := [monitor for monitor in self._monitors.values() if monitor.is_evaluation_due(is_final)]:
            self._evaluations.start_evaluation(due_monitors, is_final)
            if is_final or not self._evaluations.runs_in_background:
                self._log_evaluations()

    def _log_evaluations(self) -> None:
        """Wait for the pending evaluation, if there is one, and log it."""
        if self._evaluations.pending_step is None:
            return
        with self._throughput_meter.pause_timer(), self._signal_handler.handle_immediately():
            outcomes = self._evaluations.wait_for_outcomes()

        def log_evaluation(monitor: RunMonitor) -> None:
            if isinstance(outcome := outcomes.get(monitor.run_index), Exception):
                raise outcome
            if outcome:
                monitor.log_evaluation(*outcome)

        self._apply_to_runs(log_evaluation)

    def _flush_logs(self) -> None:
        self._apply_to_runs(lambda monitor: monitor.metrics_logger.flush())

    def _save_resume_archives(self) -> None:
        job_batch_names = [monitor.run_directory.path.name for monitor in self._monitors.values()]
        if self._loop.steps:
            with protect_save():  # serializing needs the GIL, so threads would only slow it
                self._apply_to_runs(lambda monitor: monitor.checkpoint_manager.last_valid.content)
            self._save_runs(lambda monitor: monitor.save_resume_archive(job_batch_names))

    def _save_checkpoints(self) -> None:
        """Write a resume archive and last.pt for each active run."""
        self._save_resume_archives()
        self._save_runs(lambda monitor: monitor.checkpoint_manager.save_last_checkpoint())
        self._next_save_time = time.monotonic() + self._config.resume.every_seconds

    def _format_postfix(self) -> str:
        mean_returns = (monitor.metrics_logger.recent_mean_return for monitor in self._monitors.values())
        known_returns = [mean_return for mean_return in mean_returns if mean_return is not None]
        return f"return {statistics.fmean(known_returns):.1f}" if known_returns else ""

    def _apply_to_runs(self, function: Callable[[RunMonitor], object]) -> None:
        """Call `function` for each active run. If it raises, only that run is finalized, as failed."""
        for monitor in list(self._monitors.values()):
            try:
                function(monitor)
            except Exception as error:
                self._finalize_runs([monitor.run_index], "failed", error)

    def _save_runs(self, save_fn: Callable[[RunMonitor], None]) -> None:
        """`_apply_to_runs` for a function that writes files."""
        for run_index, error in _save_concurrently(save_fn, list(self._monitors.values())).items():
            self._finalize_runs([run_index], "failed", error)

    def _finalize_all_runs(self, status: RunStatus, error: BaseException | None = None) -> None:
        self._finalize_runs(sorted(self._unfinalized_indices), status, error)

    def _finalize_runs(self, run_indices: list[int], status: RunStatus, error: BaseException | None = None) -> None:
        """End those of `run_indices` that have not ended. A run whose files cannot be written has failed."""
        run_indices = [run_index for run_index in run_indices if run_index in self._unfinalized_indices]
        if error is not None:
            for run_directory in (self._run_specs[run_index].run_directory for run_index in run_indices):
                self.failures[run_directory] = error
                get_run_logger(run_directory).debug("The run failed:", exc_info=error)
        monitors = [self._monitors[run_index] for run_index in run_indices if run_index in self._monitors]
        for monitor in monitors:
            self._loop.disconnect_run(monitor.run_index)
        save_errors = _save_concurrently(lambda monitor: monitor.finalize_run(status), monitors)
        for run_index in run_indices:
            if run_index in save_errors and status != "failed":
                self._finalize_runs([run_index], "failed", save_errors[run_index])
            else:
                self._mark_finalized(run_index, status)

    def _mark_finalized(self, run_index: int, status: RunStatus) -> None:
        components, run_directory, resume_point, _ = self._run_specs[run_index]
        has_started = self._monitors.pop(run_index, None) is not None
        if not (has_started or resume_point.steps):  # a resumed run that could not start leaves its directory unchanged
            with suppress(WriteError):
                write_summary(run_directory, components.config, components.resources.device.type, status, {})
        self._unfinalized_indices.remove(run_index)
        step = self._timeline.format_count(self._loop.steps if has_started else resume_point.steps)
        get_run_logger(run_directory).info("Run %s at %s: %s", status, step, run_directory.path)


@protect_save()
def _save_concurrently(save_fn: Callable[[RunMonitor], None], monitors: list[RunMonitor]) -> dict[int, Exception]:
    """Call `save_fn` for each of `monitors`, and return what it raised, by run index.

    Threads overlap the waits for the disk, which on a network file system take most of the time.
    """
    errors = {}

    def save_run(monitor: RunMonitor) -> None:
        try:
            save_fn(monitor)
        except Exception as error:
            errors[monitor.run_index] = error

    with ThreadPoolExecutor(SAVE_THREAD_COUNT) as executor:
        consume((executor.map if len(monitors) > 1 else map)(save_run, monitors))
    return errors
