"""Runs job batches concurrently, one worker process each, within the machine's cores, GPUs and memory."""

import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

import torch

from deepvfa.data.loading import DatasetLoader
from deepvfa.engine import device as devices
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive
from deepvfa.sweeps.jobs import Job, JobBatch
from deepvfa.sweeps.messages import FailureMessage, LogMessage, ProgressMessage, StopMessage, WorkerMessage
from deepvfa.sweeps.planner import get_default_worker_count, validate_batches
from deepvfa.sweeps.processes import start_worker
from deepvfa.sweeps.worker import WorkerTask
from deepvfa.training.logging_setup import MultiFileHandler, use_log_handlers
from deepvfa.training.monitor import write_summary
from deepvfa.training.progress import ProgressBar
from deepvfa.training.resources import ResourceRequirements
from deepvfa.training.resume import is_run_complete
from deepvfa.training.signals import TERMINATION_SIGNALS, DeferredSignalHandler, kill_descendants
from deepvfa.training.timeline import Timeline

logger = logging.getLogger(__name__)

PROCESS_OVERHEAD_BYTES = 2**29  # the estimated memory of a CPU worker without its runs
GPU_PROCESS_OVERHEAD_BYTES = 2**31  # the same for a GPU worker, both on the host and on its GPU
POLL_INTERVAL_SECONDS = 0.05  # for signals
GROUP_SIGNAL_TIMEOUT_SECONDS = 0.5  # Slurm signals the processes of a job one at a time
MAX_JOBS_PER_WARNING = 3  # a warning is printed for this many jobs, and written to the train.log of all


class PendingBatch(NamedTuple):
    job_batch: JobBatch
    requirements: ResourceRequirements  # of one job

    @property
    def steps_per_job(self) -> int:
        return Timeline.from_config(self.job_batch.jobs[0].config).total

    @property
    def device_bytes(self) -> int:
        """The estimated memory that its worker uses on its device."""
        overhead_bytes = (
            PROCESS_OVERHEAD_BYTES if self.requirements.device.type == "cpu" else GPU_PROCESS_OVERHEAD_BYTES
        )
        return overhead_bytes + len(self.job_batch.jobs) * self.requirements.nbytes

    @property
    def host_bytes(self) -> int:
        return self.device_bytes if self.requirements.device.type == "cpu" else GPU_PROCESS_OVERHEAD_BYTES


@dataclass
class ActiveWorker:
    pending_batch: PendingBatch
    task: WorkerTask
    process: BaseProcess
    progress: ProgressMessage  # the latest one received


class WorkerPool:
    """Runs `job_batches` in at most `workers` processes. If `workers` is 0, the limit depends on the device."""

    def __init__(
        self,
        sweep_directory: Path,
        job_batches: Sequence[JobBatch],
        workers: int,
        dataset_loader: DatasetLoader | None = None,
    ) -> None:
        """Forked workers inherit the data of `dataset_loader`. Batches without requirements are validated here."""
        self._sweep_directory, self._max_workers = sweep_directory, workers
        self._dataset_loader = dataset_loader or DatasetLoader()
        new_batches = validate_batches([batch for batch in job_batches if not batch.requirements], self._dataset_loader)
        self._queue = deque(
            PendingBatch(batch, batch.requirements) for batch in (*new_batches, *job_batches) if batch.requirements
        )
        self._active_workers: dict[Any, ActiveWorker] = {}  # keyed by the pool's end of the worker's pipe
        self._core_count = devices.get_device_count(torch.device("cpu"))
        self._free_memory_bytes = devices.get_free_memory_bytes(torch.device("cpu"))
        uses_gpu = any(pending.requirements.device.type == "cuda" for pending in self._queue)
        gpu_count = devices.get_device_count(torch.device("cuda")) if uses_gpu else 0
        self._free_gpu_bytes = [devices.get_free_memory_bytes(torch.device("cuda", i)) for i in range(gpu_count)]
        self._batch_count = len(job_batches)
        self._job_count = sum(len(job_batch.jobs) for job_batch in job_batches)
        self._completed_job_count = self._completed_steps = 0
        self._start_time = time.monotonic()
        self._warning_counts: Counter[str] = Counter()
        self._signal_handler = DeferredSignalHandler(self._terminate_workers)
        self._signal_handler.detects_hangs = False
        self.failure_messages: dict[Path, str] = {}  # keyed by the failed job's run path

    def run_batches(self, show_progress: bool) -> None:
        """Block until every job batch has ended.

        On a signal, the workers save their runs and exit. If the signal's previous handler returns, they continue.
        """
        total_steps = sum(len(pending.job_batch.jobs) * pending.steps_per_job for pending in self._queue)
        with closing(ProgressBar(total_steps, show_progress)) as progress_bar, self._signal_handler:
            try:
                while self._queue or self._active_workers:
                    self._schedule_pending_batches()
                    if self._receive_messages():
                        self._update_progress(progress_bar, total_steps)
                    self._signal_handler.handle_pending()
            finally:
                self._terminate_workers()

    def _update_progress(self, progress_bar: ProgressBar, total_steps: int) -> None:
        messages = [worker.progress for worker in self._active_workers.values()]
        steps = self._completed_steps + sum(message.steps for message in messages)
        steps_per_second = sum(message.steps_per_second for message in messages)
        postfix = f"{self._completed_job_count}/{self._job_count} jobs done"
        if self._completed_job_count < self._job_count:
            progress_bar.update_progress(min(steps, total_steps - 1), steps_per_second, postfix)
        else:
            progress_bar.update_progress(total_steps, total_steps / (time.monotonic() - self._start_time), postfix)

    def _schedule_pending_batches(self) -> None:
        """Start queued job batches in order while resources allow. An idle pool always starts the first."""
        while self._queue and not self._signal_handler.pending:
            job_batch, requirements = pending_batch = self._queue[0]
            max_workers = self._max_workers or get_default_worker_count(requirements.device)
            gpu_index = None
            if requirements.device.type == "cuda":
                gpu_index = self._select_gpu(pending_batch)
                slot_count = sum(free_bytes // pending_batch.device_bytes for free_bytes in self._free_gpu_bytes)
                max_workers = min(max_workers, max(slot_count, len(self._free_gpu_bytes)))
            threads = requirements.get_thread_count(max(1, self._core_count // min(max_workers, self._batch_count)))
            task = WorkerTask(self._sweep_directory, job_batch, threads, gpu_index)
            if self._active_workers and not self._has_capacity(pending_batch, task, max_workers):
                return
            self._start_worker(self._queue.popleft(), task)

    def _has_capacity(self, pending_batch: PendingBatch, task: WorkerTask, max_workers: int) -> bool:
        """Return whether another worker fits. An explicit `workers`, or an idle GPU, may oversubscribe the cores."""
        workers = self._active_workers.values()
        is_gpu_idle = task.gpu_index is not None and not self._list_gpu_batches(task.gpu_index)
        used_threads = sum(worker.task.threads for worker in workers)
        used_bytes = sum(worker.pending_batch.host_bytes for worker in workers)
        has_cores = self._max_workers > 0 or is_gpu_idle or used_threads + task.threads <= self._core_count
        has_memory = used_bytes + pending_batch.host_bytes <= self._free_memory_bytes
        has_gpu_memory = task.gpu_index is None or is_gpu_idle or self._fits_gpu(pending_batch, task.gpu_index)
        return len(workers) < max_workers and has_cores and has_memory and has_gpu_memory

    def _select_gpu(self, pending_batch: PendingBatch) -> int:
        """Return the index of the GPU with the fewest workers, among those with enough memory if there are any."""
        return min(
            range(len(self._free_gpu_bytes)),
            key=lambda index: (not self._fits_gpu(pending_batch, index), len(self._list_gpu_batches(index))),
        )

    def _fits_gpu(self, pending_batch: PendingBatch, gpu_index: int) -> bool:
        batches = [pending_batch, *self._list_gpu_batches(gpu_index)]
        return sum(batch.device_bytes for batch in batches) <= self._free_gpu_bytes[gpu_index]

    def _list_gpu_batches(self, gpu_index: int) -> list[PendingBatch]:
        return [worker.pending_batch for worker in self._active_workers.values() if worker.task.gpu_index == gpu_index]

    def _start_worker(self, pending_batch: PendingBatch, task: WorkerTask) -> None:
        process, connection = start_worker(task, self._dataset_loader, list(self._active_workers))
        self._active_workers[connection] = ActiveWorker(pending_batch, task, process, ProgressMessage(0, 0))

    def _receive_messages(self, is_stopping: bool = False) -> bool:
        """Handle one message or exit of each worker that has one, and return whether any had."""
        connections: list[Any] = wait(list(self._active_workers), POLL_INTERVAL_SECONDS)
        for connection in connections:
            try:
                message = connection.recv()
            except (EOFError, OSError):
                self._reap_worker(connection, is_stopping)
            else:
                self._handle_message(connection, message)
        return bool(connections)

    def _handle_message(self, connection: Connection, message: WorkerMessage) -> None:
        match message:
            case ProgressMessage():
                self._active_workers[connection].progress = message
            case FailureMessage(run_path, reason):
                self.failure_messages[run_path] = reason
            case LogMessage(level, text, None):
                logger.log(level, text)
            case LogMessage(level, text, job_name):
                self._warning_counts[text] += 1
                is_repeated = self._warning_counts[text] > MAX_JOBS_PER_WARNING
                logger.log(level, "%s: %s", "More jobs" if is_repeated else f"Job {job_name}", text)

    def _reap_worker(self, connection: Connection, is_stopping: bool) -> None:
        """Join the worker that closed `connection`. After a nonzero exit code, requeue or fail its unfinished jobs."""
        worker = self._active_workers.pop(connection)
        connection.close()
        worker.process.join()
        job_batch, requirements = worker.pending_batch
        exit_code, completed_count = worker.process.exitcode or 0, len(job_batch.jobs)
        if abs(exit_code) % 128 in TERMINATION_SIGNALS and not (is_stopping or self._signal_handler.pending):
            time.sleep(GROUP_SIGNAL_TIMEOUT_SECONDS)
        unfinished_jobs = [
            job for job in job_batch.jobs if exit_code and not is_run_complete(self._get_run_directory(job), job.config)
        ]
        if unfinished_jobs and (is_stopping or self._signal_handler.pending):
            self._queue.appendleft(PendingBatch(replace(job_batch, jobs=unfinished_jobs), requirements))
            completed_count -= len(unfinished_jobs)
        elif len(job_batch.jobs) > 1:  # which job caused the exit is unknown, so retry each in its own process
            self._queue.extend(PendingBatch(JobBatch([job]), requirements) for job in unfinished_jobs)
            completed_count -= len(unfinished_jobs)
        elif unfinished_jobs:
            self._record_failure(unfinished_jobs[0], requirements, f"the worker process exited with status {exit_code}")
        self._completed_job_count += completed_count
        self._completed_steps += completed_count * worker.pending_batch.steps_per_job

    def _record_failure(self, job: Job, requirements: ResourceRequirements, reason: str) -> None:
        """Mark `job` as failed, and write the log entry and summary.json if its worker did not."""
        run_directory = self._get_run_directory(job)
        self.failure_messages.setdefault(run_directory.path, reason)
        if run_directory.contains_run and not run_directory.summary_path.exists():
            with use_log_handlers(MultiFileHandler([run_directory.log_path])):
                logger.error("The run failed: %s", reason)
            saved_steps = max((archive.steps for archive in ResumeArchive.list_archives(run_directory)), default=0)
            details = {f"{Timeline.from_config(job.config).unit}s": saved_steps}
            write_summary(run_directory, job.config, requirements.device.type, "failed", details)

    def _get_run_directory(self, job: Job) -> RunDirectory:
        return RunDirectory(self._sweep_directory / job.directory_name)

    def _terminate_workers(self) -> None:
        """Tell every worker to stop, and wait until all have saved their runs and exited.

        The request goes through the pipes, because on Windows a signal would kill a worker before it saves.
        """
        stop_count = 0
        try:
            while self._active_workers:
                if stop_count < min(2, max(1, len(self._signal_handler.pending))):  # one message for each signal
                    stop_count += 1
                    for connection in self._active_workers:
                        with suppress(OSError):
                            connection.send(StopMessage())
                self._receive_messages(is_stopping=True)
        finally:  # a second Ctrl-C kills the workers immediately
            while self._active_workers:
                connection, worker = self._active_workers.popitem()
                assert worker.process.pid is not None
                kill_descendants(worker.process.pid)
                worker.process.kill()
                connection.close()
