"""Runs each job batch as one submitit task. This module needs the slurm extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher
from omegaconf import DictConfig

from deepvfa.core.errors import InputError
from deepvfa.data.loading import DatasetLoader
from deepvfa.runs.manifest import SweepManifest
from deepvfa.sweeps.jobs import Job, JobBatch
from deepvfa.sweeps.object_table import UserObjectTable
from deepvfa.sweeps.planner import plan_cluster_batches
from deepvfa.sweeps.sweep import filter_unfinished, print_summary, run_batches
from deepvfa.training.run import Run

LAUNCHER_DEFAULTS = {"batch_size": 0, "report": False, "report_metric": None}  # of the keys that are not submitit's
# The memory that a task is assumed to have, because only the compute node can measure it.
DEFAULT_TASK_MEMORY_BYTES = {"cpu": 2 * 10**9, "cuda": 16 * 10**9}


class Cluster:
    """Submits job batches to the submitit executor `executor_name`. `options` is the `hydra.launcher` section."""

    def __init__(self, executor_name: str, options: dict[str, Any]) -> None:
        self._executor_name, self._options = executor_name, dict(options)
        own_options = {key: self._options.pop(key, default) for key, default in LAUNCHER_DEFAULTS.items()}
        self.launcher_config_dict: dict[str, object] = {"workers": 0} | own_options

    def plan_batches(self, jobs: Sequence[Job], batch_size: int) -> list[JobBatch]:
        options = self._options
        gpu_options = [options.get("gpus_per_node"), options.get("gpus_per_task"), "gpu" in str(options.get("gres"))]
        device_type = "cuda" if any(gpu_options) else "cpu"
        memory_bytes = DEFAULT_TASK_MEMORY_BYTES[device_type]
        if device_type == "cpu" and options["mem_gb"]:
            memory_bytes = options["mem_gb"] * 10**9
        return plan_cluster_batches(jobs, batch_size, device_type, memory_bytes)

    def run_batches(
        self,
        sweep_config: DictConfig,
        job_batches: Sequence[JobBatch],
        jobs: Sequence[Job],
        object_table: UserObjectTable,
    ) -> dict[str, Run]:
        """Submit `job_batches`, which are in the manifest, wait for them, and return the runs of `jobs`."""
        sweep_directory = Path(sweep_config.hydra.sweep.dir).resolve()
        task_launcher = _TaskLauncher(self._options, sweep_directory, object_table)
        task_launcher._EXECUTOR, task_launcher.config = self._executor_name, sweep_config
        task_arguments = [[batch.jobs[0].directory_name, f"(batch of {len(batch.jobs)})"] for batch in job_batches]
        failure_messages: dict[Path, str] = {}
        try:
            results: Sequence[Any] = task_launcher.launch(task_arguments, 0) if job_batches else []
            for task_failures in results:
                failure_messages |= task_failures
        finally:
            runs = print_summary(sweep_directory, jobs, failure_messages)
        return runs


class _TaskLauncher(BaseSubmititLauncher):
    """The base class submits this object, calls it in each task, and submits it again after a timeout."""

    def __init__(self, options: dict[str, Any], sweep_directory: Path, object_table: UserObjectTable) -> None:
        super().__init__(**options)
        self._sweep_directory, self._object_table = sweep_directory, object_table

    def __call__(self, task_arguments: list[str], *_: Any) -> Any:
        """Run the batch of the job that `task_arguments[0]` names. Return the failure message of each failed run."""
        record = next(
            record
            for record in SweepManifest.read_batches(self._sweep_directory)
            if any(job.directory_name == task_arguments[0] for job in record.jobs)
        )
        failure_messages: dict[Path, str] = {}
        try:
            job_batch = JobBatch.from_record(record, self._object_table)
            job_batches = filter_unfinished(self._sweep_directory, [job_batch])
            run_batches(self._sweep_directory, job_batches, 0, job_batch.jobs, DatasetLoader(), failure_messages)
        except InputError as error:  # the submitting machine could not validate these jobs
            return {self._sweep_directory / job.directory_name: str(error) for job in record.jobs}
        return failure_messages
