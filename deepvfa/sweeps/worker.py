"""The worker process, which trains one job batch."""

import logging
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from deepvfa.core.errors import get_first_line
from deepvfa.core.grouping import group_by
from deepvfa.data.loading import DatasetLoader
from deepvfa.engine import device as devices
from deepvfa.runs.directory import RunDirectory
from deepvfa.sweeps.jobs import JobBatch
from deepvfa.sweeps.links import link_run
from deepvfa.sweeps.messages import FailureMessage, LogMessage, ProgressMessage, WorkerMessage
from deepvfa.sweeps.planner import build_job_components
from deepvfa.training.components import build_components
from deepvfa.training.logging_setup import MultiFileHandler, use_log_handlers
from deepvfa.training.resume import find_resume_points
from deepvfa.training.signals import TERMINATION_SIGNALS, DeferredSignalHandler, exit_if_hung
from deepvfa.training.trainer import RunSpec, Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerTask:
    sweep_directory: Path
    job_batch: JobBatch
    threads: int
    gpu_index: int | None  # None on the CPU


def run_worker(task: WorkerTask, connection: Connection, dataset_loader: DatasetLoader) -> None:
    """Train `task.job_batch`, sending a `WorkerMessage` through `connection` for each event.

    A nonzero exit code makes the pool retry each unfinished job of a multi-job batch in its own process.
    """
    _reset_signal_handlers()
    threading.Thread(target=_wait_for_stop, args=(connection,), daemon=True).start()
    if sys.platform != "win32":  # or a child that outlives this process would hide its exit from the pool
        os.register_at_fork(after_in_child=connection.close)
    _raise_open_file_limit()
    if task.gpu_index is None:
        devices.hide_cuda()
    else:
        devices.set_cuda_device(task.gpu_index)
    run_directories = [RunDirectory(task.sweep_directory / job.directory_name) for job in task.job_batch.jobs]
    file_handler = MultiFileHandler([run_directory.log_path for run_directory in run_directories])
    with (
        use_log_handlers(file_handler, _PipeLogHandler(connection, task.sweep_directory)),
        devices.configure_torch_runtime(task.threads),
        ExitStack() as directory_locks,
    ):
        runner = _BatchRunner(task, connection, directory_locks)
        try:
            runner.run_jobs(run_directories, dataset_loader)
        except Exception as error:
            if len(run_directories) > 1:
                sys.exit(1)
            logger.debug("The run could not start:", exc_info=True)
            runner.report_failure(run_directories[0], error)


class _BatchRunner:
    def __init__(self, task: WorkerTask, connection: Connection, directory_locks: ExitStack) -> None:
        self._sweep_directory, self._job_batch = task.sweep_directory, task.job_batch
        self._connection, self._directory_locks = connection, directory_locks
        self._steps_by_group: dict[RunDirectory, int] = {}  # summed over each group of runs, by its first run

    def run_jobs(self, run_directories: list[RunDirectory], dataset_loader: DatasetLoader) -> None:
        """Lock `run_directories`, one per job, and train each group of runs that has the same resume point."""
        existing_runs = {run_directory for run_directory in run_directories if run_directory.contains_run}
        opened_runs = {}
        jobs = self._job_batch.jobs
        job_components = build_job_components(jobs, partial(build_components, dataset_loader=dataset_loader))
        for job, run_directory, components in zip(jobs, run_directories, job_components, strict=True):
            try:
                config_dict = components.config.model_dump()
                self._directory_locks.enter_context(run_directory.open_run(config_dict, resuming=True))
                opened_runs[run_directory] = components
                link_run(self._sweep_directory, job)
            except Exception as error:
                self.report_failure(run_directory, error)
        resume_points = find_resume_points(list(opened_runs))
        run_specs = [
            RunSpec(components, run_directory, resume_point, run_directory in existing_runs)
            for (run_directory, components), resume_point in zip(opened_runs.items(), resume_points, strict=True)
        ]
        for group in group_by(run_specs, _get_resume_key):
            self._train_runs(group)

    def report_failure(self, run_directory: RunDirectory, error: BaseException) -> None:
        _send_message(self._connection, FailureMessage(run_directory.path, get_first_line(error)))

    def _train_runs(self, run_specs: list[RunSpec]) -> None:
        def report_progress(steps: int, steps_per_second: float, postfix: str) -> None:
            self._steps_by_group[run_specs[0].run_directory] = steps * len(run_specs)
            message = ProgressMessage(sum(self._steps_by_group.values()), steps_per_second * len(run_specs))
            _send_message(self._connection, message)

        trainer = Trainer(run_specs, report_progress, self._job_batch.compile_gain_factor)
        trainer.train_runs()
        if trainer.has_batch_failure and len(run_specs) > 1:  # the failure may be specific to vmap, so retry singly
            sys.exit(1)
        for run_directory, error in trainer.failures.items():
            self.report_failure(run_directory, error)


def _get_resume_key(run_spec: RunSpec) -> tuple[int, bool, int]:
    """Return a key that is equal for runs that can resume in one training loop."""
    resume_point = run_spec.resume_point
    return resume_point.steps, resume_point.has_all_storage, resume_point.get_learning_starts(run_spec.components)


class _PipeLogHandler(logging.Handler):
    """Forwards warnings and the engine's compilation messages to the pool. Errors are left to the summary table."""

    def __init__(self, connection: Connection, sweep_directory: Path) -> None:
        super().__init__(logging.INFO)
        self._connection, self._sweep_directory = connection, sweep_directory

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING or record.name.startswith("deepvfa.engine"):
            job_name = str(record.file.parent.relative_to(self._sweep_directory)) if hasattr(record, "file") else None
            _send_message(self._connection, LogMessage(record.levelno, record.getMessage(), job_name))


def _send_message(connection: Connection, message: WorkerMessage) -> None:
    with suppress(OSError):  # the pool's process has died, or this is a forked child
        connection.send(message)


def _wait_for_stop(connection: Connection) -> None:
    """Act on each `StopMessage`. An end of file counts as both, because the pool's process has died."""
    for action in (signal.raise_signal, exit_if_hung):
        with suppress(EOFError, OSError):
            connection.recv()
        action(signal.SIGTERM)


def _reset_signal_handlers() -> None:
    """Replace the handlers inherited from the pool's process.

    SIGINT is ignored: Ctrl-C also reaches the pool, which stops every worker. Other signals that are
    already ignored, as SIGHUP is under nohup, stay ignored, except SIGTERM.
    """
    # One signal to the process group arrives twice, directly and as a `StopMessage`, so only the pool can count them.
    DeferredSignalHandler.detects_hangs = False
    for signal_number in TERMINATION_SIGNALS:
        is_ignored = signal_number == signal.SIGINT or signal.getsignal(signal_number) == signal.SIG_IGN
        handler = signal.SIG_IGN if is_ignored and signal_number != signal.SIGTERM else signal.SIG_DFL
        signal.signal(signal_number, handler)


def _raise_open_file_limit() -> None:
    """Raise the soft limit to the hard limit, because each job's directory lock uses a file descriptor."""
    if sys.platform != "win32":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # macOS reports an unlimited hard limit, but rejects it as the soft limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
