"""The entry points of the Hydra launcher and sweeper in `hydra_plugins.deepvfa_plugins`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from hydra.core.utils import JobReturn, JobStatus, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig
from pydantic import StrictBool

from deepvfa.config.schema import validate_schema
from deepvfa.core.config_base import BaseConfig, NonNegativeInt
from deepvfa.core.errors import HydraAbort, InputError
from deepvfa.core.gc_utils import pause_gc
from deepvfa.data.loading import DatasetLoader
from deepvfa.runs import slurm
from deepvfa.runs.atomic_io import lock_directory
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.manifest import SweepManifest
from deepvfa.runs.summary import TERMINAL_STATUSES
from deepvfa.sweeps.callbacks import is_requeued_sweep
from deepvfa.sweeps.jobs import Job, JobBatch, compose_jobs
from deepvfa.sweeps.object_table import UserObjectTable
from deepvfa.sweeps.planner import plan_batches
from deepvfa.sweeps.sweep import filter_unfinished, run_batches
from deepvfa.training.run import Run

if TYPE_CHECKING:
    from deepvfa.sweeps.cluster import Cluster


class PythonCall(NamedTuple):
    """What `run_sweep` exchanges with the launcher, which Hydra instantiates from the config alone."""

    object_table: UserObjectTable
    runs: list[Run]  # the launcher appends to it


PYTHON_CALL: ContextVar[PythonCall | None] = ContextVar("PYTHON_CALL", default=None)


class FailedJobExit(SystemExit):
    """Ends the sweeper after a job has failed. It has no message, because the summary table shows the cause."""


class LauncherConfig(BaseConfig):
    """The `hydra.launcher` section. conf/hydra/launcher/batched.yaml documents each key."""

    workers: NonNegativeInt
    batch_size: NonNegativeInt
    report: StrictBool
    report_metric: str | None


def launch_jobs(
    context: HydraContext,
    sweep_config: DictConfig,
    job_overrides: Sequence[Sequence[str]],
    first_job_index: int,
    launcher_config_dict: dict[str, object],
    cluster: "Cluster | None" = None,
) -> list[JobReturn]:
    """Validate all jobs before the first starts, run them here or on `cluster`, and return a `JobReturn` for each."""
    setup_globals()
    sweep_directory, dataset_loader = Path(sweep_config.hydra.sweep.dir).resolve(), DatasetLoader()
    object_table, returned_runs = PYTHON_CALL.get() or PythonCall(UserObjectTable(), [])
    with _clean_up_on_input_error(sweep_directory), pause_gc():
        launcher_config = validate_schema(LauncherConfig, launcher_config_dict, prefix="hydra.launcher.")
        workers, batch_size = launcher_config.workers, launcher_config.batch_size
        jobs = compose_jobs(context, sweep_config, job_overrides, first_job_index, object_table)
        requeued_batches = _read_requeued_batches(sweep_directory, sweep_config, jobs)
        requeued_names = {job.directory_name for job_batch in requeued_batches for job in job_batch.jobs}
        new_jobs = [job for job in jobs if job.directory_name not in requeued_names]
        for job in new_jobs:
            RunDirectory(sweep_directory / job.directory_name).validate_unused()
        if cluster:
            new_batches = cluster.plan_batches(new_jobs, batch_size)
        else:
            new_batches = plan_batches(new_jobs, workers, batch_size, dataset_loader)
    sweep_directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(sweep_directory):
        if new_batches:
            _add_to_manifest(sweep_directory, sweep_config, new_batches, workers)
        job_batches = filter_unfinished(sweep_directory, requeued_batches) + new_batches
        if cluster:
            runs = cluster.run_batches(sweep_config, job_batches, jobs, object_table)
        else:
            runs = run_batches(sweep_directory, job_batches, workers, jobs, dataset_loader)
    returned_runs += runs.values()
    if launcher_config.report and any(run.status in TERMINAL_STATUSES for run in runs.values()):
        from deepvfa.report import write_report  # deferred, because matplotlib is slow to import

        print(f"\n{write_report([sweep_directory], metric=launcher_config.report_metric)}")
    return [
        _to_job_return(overrides, runs[job.directory_name]) for overrides, job in zip(job_overrides, jobs, strict=True)
    ]


def register_jobs(context: HydraContext, sweep_config: DictConfig, job_overrides: Sequence[Sequence[str]]) -> None:
    """Validate the configs of jobs that another launcher will run, and add the jobs to the manifest for resuming.

    Components are not built, because the jobs may run on a different machine.
    """
    setup_globals()
    sweep_directory = Path(sweep_config.hydra.sweep.dir)
    with _clean_up_on_input_error(sweep_directory):
        if PYTHON_CALL.get():
            reject_launcher()
        first_job_index = sum(len(record.jobs) for record in SweepManifest.read_batches(sweep_directory))
        jobs = compose_jobs(context, sweep_config, job_overrides, first_job_index, UserObjectTable())
    _add_to_manifest(sweep_directory, sweep_config, [JobBatch([job]) for job in jobs], workers=0)


def reject_launcher(*_: object) -> NoReturn:
    raise InputError("run_sweep needs hydra/launcher=batched or slurm; use `deepvfa train -m` for another launcher")


def _read_requeued_batches(sweep_directory: Path, sweep_config: DictConfig, jobs: Sequence[Job]) -> list[JobBatch]:
    """Return the job batches that a previous attempt of this Slurm job planned for `jobs`, if any."""
    if not is_requeued_sweep(sweep_directory, sweep_config):
        return []
    jobs_by_name = {job.directory_name: job for job in jobs}
    job_batches = []
    for batch_record in SweepManifest.read_batches(sweep_directory):
        batch_jobs = [
            job
            for record in batch_record.jobs
            if (job := jobs_by_name.get(record.directory_name)) and job.config.model_dump() == record.config
        ]
        if batch_jobs:
            job_batches.append(JobBatch(batch_jobs, batch_record.compile_gain_factor))
    return job_batches


def _add_to_manifest(
    sweep_directory: Path, sweep_config: DictConfig, job_batches: Sequence[JobBatch], workers: int
) -> None:
    """Append `job_batches` to the manifest. A hyperparameter search launches its jobs in several calls."""
    records = SweepManifest.read_batches(sweep_directory) + [job_batch.to_record() for job_batch in job_batches]
    manifest = SweepManifest(list(sweep_config.hydra.overrides.task), slurm.get_job_id(), workers, records)
    manifest.write_manifest(sweep_directory)


@contextmanager
def _clean_up_on_input_error(sweep_directory: Path) -> Iterator[None]:
    """On an `InputError`, remove `sweep_directory` if it has only Hydra's multirun.yaml, and raise `HydraAbort`."""
    try:
        yield
    except InputError as error:
        if not SweepManifest.get_path(sweep_directory).exists():
            with suppress(OSError):
                (sweep_directory / "multirun.yaml").unlink(missing_ok=True)
                sweep_directory.rmdir()
        raise HydraAbort(error) from None


class _FailedJobReturn(JobReturn):
    @property  # type: ignore[misc]
    def return_value(self) -> NoReturn:
        """Stop the sweeper, without the line that Hydra would print."""
        raise FailedJobExit(1)


def _to_job_return(overrides: Sequence[str], run: Run) -> JobReturn:
    if run.status not in TERMINAL_STATUSES:
        return _FailedJobReturn(overrides=list(overrides), working_dir=str(run.path), status=JobStatus.FAILED)
    job_return = JobReturn(overrides=list(overrides), working_dir=str(run.path), status=JobStatus.COMPLETED)
    job_return.return_value = run.objective
    return job_return
