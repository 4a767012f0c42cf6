"""Runs the job batches of a new or resumed sweep."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from natsort import natsorted

from deepvfa.config.overrides import build_resume_config
from deepvfa.config.schema import validate_config
from deepvfa.config.unused_keys import validate_keys_used
from deepvfa.core.errors import InputError
from deepvfa.data.loading import DatasetLoader
from deepvfa.runs.atomic_io import lock_directory
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.manifest import JobRecord, SweepManifest
from deepvfa.sweeps.jobs import Job, JobBatch, wrap_job_error
from deepvfa.sweeps.object_table import UserObjectTable
from deepvfa.sweeps.planner import group_jobs, validate_batches
from deepvfa.sweeps.pool import WorkerPool
from deepvfa.sweeps.summary import format_summary_table
from deepvfa.training.logging_setup import ConsoleHandler, use_log_handlers
from deepvfa.training.resume import is_run_complete
from deepvfa.training.run import Run

logger = logging.getLogger(__name__)


def run_batches(
    sweep_directory: Path,
    job_batches: Sequence[JobBatch],
    workers: int,
    jobs: Sequence[Job],
    dataset_loader: DatasetLoader,
    failure_messages: dict[Path, str] | None = None,
) -> dict[str, Run]:
    """Run `job_batches`, and return the run of each of `jobs` by directory name.

    `jobs` may include complete jobs that are in no batch. Their summary table is printed even after an interruption.
    The reason of each failure is added to `failure_messages`, by run path.
    """
    show_progress = jobs[0].config.progress
    with use_log_handlers(ConsoleHandler(show_progress)):
        pool = WorkerPool(sweep_directory, job_batches, workers, dataset_loader)
        pending_count = sum(len(job_batch.jobs) for job_batch in job_batches)
        logger.info(
            "Sweep in %s. Jobs to run: %s of %s. Batches: %s.",
            sweep_directory,
            f"{pending_count:,}",
            f"{len(jobs):,}",
            len(job_batches),
        )
        try:
            pool.run_batches(show_progress)
        finally:
            runs = print_summary(sweep_directory, jobs, pool.failure_messages)
    if failure_messages is not None:
        failure_messages |= pool.failure_messages
    return runs


def print_summary(sweep_directory: Path, jobs: Sequence[Job], failure_messages: Mapping[Path, str]) -> dict[str, Run]:
    """Print the summary table of `jobs`, and return their runs by directory name."""
    runs = {job.directory_name: _load_run(sweep_directory / job.directory_name, failure_messages) for job in jobs}
    print(format_summary_table(sweep_directory, jobs, runs, failure_messages))
    return runs


def resume_sweep(
    sweep_directory: Path, overrides: dict[str, Any], trust: bool, object_table: UserObjectTable
) -> list[Run]:
    """Apply `overrides` to every job, run the unfinished jobs, and return all runs sorted by directory name."""
    with lock_directory(sweep_directory):
        manifest, dataset_loader = SweepManifest.from_directory(sweep_directory), DatasetLoader()
        job_batches = [
            JobBatch(
                [_build_resumed_job(sweep_directory, record, overrides, trust, object_table) for record in batch.jobs],
                batch.compile_gain_factor,
            )
            for batch in manifest.batches
        ]
        jobs = natsorted(
            (job for job_batch in job_batches for job in job_batch.jobs), key=lambda job: job.directory_name
        )
        if unused_keywords := object_table.keywords.difference(*(job.user_objects for job in jobs)):
            raise InputError(f"no job of this sweep was given its {min(unused_keywords)} from Python; omit it")
        validate_keys_used([job.config for job in jobs], overrides)
        unfinished_batches = validate_batches(filter_unfinished(sweep_directory, job_batches), dataset_loader)
        replace(manifest, batches=[job_batch.to_record() for job_batch in job_batches]).write_manifest(sweep_directory)
        return list(run_batches(sweep_directory, unfinished_batches, manifest.workers, jobs, dataset_loader).values())


def filter_unfinished(sweep_directory: Path, job_batches: Sequence[JobBatch]) -> list[JobBatch]:
    """Return `job_batches` without their complete jobs, splitting any whose jobs cannot be vectorized together."""

    def is_unfinished(job: Job) -> bool:
        return not is_run_complete(RunDirectory(sweep_directory / job.directory_name), job.config)

    return [
        replace(job_batch, jobs=group)
        for job_batch in job_batches
        for group in group_jobs(filter(is_unfinished, job_batch.jobs))
    ]


def _build_resumed_job(
    sweep_directory: Path, record: JobRecord, overrides: dict[str, Any], trust: bool, object_table: UserObjectTable
) -> Job:
    """Return the job of `record` with `overrides` applied.

    Of the job's config.yaml and `record.config`, the one with more `steps` is used: the job may have been extended on
    its own, or the sweep may have been extended and then interrupted before this job resumed.
    """
    run_directory = RunDirectory(sweep_directory / record.directory_name)
    try:
        config_dicts = [run_directory.read_config(), record.config] if run_directory.contains_run else [record.config]
        saved_config = max(map(validate_config, config_dicts), key=lambda config: config.steps)
        user_objects = object_table.find_objects(saved_config)
        config = build_resume_config(saved_config, overrides, trust, user_objects)
    except InputError as error:
        raise wrap_job_error(record.directory_name, record.label, error) from None
    return Job(record.directory_name, record.label, config, user_objects)


def _load_run(run_path: Path, failure_messages: Mapping[Path, str]) -> Run:
    """Return the run in `run_path`. One in `failure_messages` is failed even if it could not write its summary."""
    run = Run.from_directory(run_path)
    return replace(run, summary=run.summary | {"status": "failed"}) if run_path in failure_messages else run
