"""Groups the jobs that can be vectorized together with `vmap`, and splits each group into job batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch

from deepvfa.config.schema import RunConfig
from deepvfa.config.user_objects import ignore_run_time_state
from deepvfa.core.errors import InputError
from deepvfa.core.grouping import group_by
from deepvfa.core.user_code import UserObjects, bind_user_object
from deepvfa.data.loading import DatasetLoader
from deepvfa.engine import device as devices
from deepvfa.sweeps.jobs import Job, JobBatch, wrap_job_error
from deepvfa.training.components import RunComponents
from deepvfa.training.device_selection import build_on_cpu, build_on_fastest_device
from deepvfa.training.resources import MIN_CALLS_TO_TRACE, ResourceRequirements

# By device type. The CPU limit keeps the parameters of small networks in the CPU cache.
MAX_JOBS_PER_BATCH = {"cpu": 32, "cuda": 1024}
MAX_SHORT_JOBS_PER_BATCH = 128  # a short job costs mostly calls and process startup, which a batch shares
VMAP_COMPILE_GAIN_FACTOR = 3  # compiling saves a job batch this many times more per call than a single run
CORES_PER_GPU_WORKER = 2  # at least: one launches kernels, while another steps environments or writes files

ComponentBuilder = Callable[[RunConfig, UserObjects], RunComponents]


def get_batch_key(config: RunConfig) -> str:
    """Return a key that is equal for configs that differ only in batchable values.

    The seed is batchable unless the run collects its own dataset, because a job batch shares one dataset.
    """
    static_values: dict[str, Any] = dict(config) | {
        "seed": config.collects_dataset and config.seed,
        "algo": config.algo.get_static_values(),
        "optimizer": config.optimizer.get_static_values(),
    }
    return repr(static_values)


def group_jobs(jobs: Iterable[Job]) -> list[list[Job]]:
    """Return the groups of `jobs` that can be vectorized together."""
    return group_by(jobs, lambda job: get_batch_key(job.config))


def build_job_components(jobs: Iterable[Job], build_fn: ComponentBuilder) -> Iterator[RunComponents]:
    """Yield the components of each of `jobs`, which must be from one group.

    The jobs share the environment, network and dataset that `build_fn` builds for the first. Jobs of an incremental
    algorithm that differ only in their seed also share their agent.
    """
    components_by_values: dict[str, RunComponents] = {}
    components_by_gamma: dict[float, RunComponents] = {}  # the results of `build_fn`
    for job in jobs:
        config = job.config
        cache_key = repr((dict(config.algo), dict(config.optimizer), config.is_full_batch and config.seed))
        try:
            if not components_by_gamma:
                first_components = build_fn(config, job.user_objects)
                components_by_gamma[config.algo.gamma] = components_by_values[cache_key] = first_components
            elif first_components.dependencies.exact_solution and config.algo.gamma not in components_by_gamma:
                components_by_gamma[config.algo.gamma] = build_fn(config, job.user_objects)  # the true values differ
            if cache_key not in components_by_values:
                template = components_by_gamma.get(config.algo.gamma, first_components)
                components_by_values[cache_key] = _rebuild_agent(template, job, first_components)
        except InputError as error:
            raise wrap_job_error(job.directory_name, job.label, error) from None
        components = components_by_values[cache_key]
        yield replace(components, config=components.config.model_copy(update={"seed": config.seed}))


def _rebuild_agent(template: RunComponents, job: Job, first_components: RunComponents) -> RunComponents:
    """Return `template` with the batchable values of `job`, and the dataset of `first_components`."""
    algo, optimizer = bind_user_object(job.config.algo, job.user_objects), job.config.optimizer
    dependencies = replace(template.dependencies, optimizer=optimizer, dataset=first_components.dependencies.dataset)
    config = template.config.model_copy(update={"algo": algo, "optimizer": optimizer})
    return replace(template, config=config).rebuild_agent(dependencies)


def validate_jobs(jobs: Sequence[Job], build_fn: ComponentBuilder) -> RunComponents:
    """Build all `jobs` of a group, to raise any `InputError` before training. Return the last job's components."""
    with devices.configure_torch_runtime(1), ignore_run_time_state(jobs[0].user_objects):
        for components in build_job_components(jobs, build_fn):
            last_components = components
    return last_components


def validate_batches(job_batches: Sequence[JobBatch], dataset_loader: DatasetLoader) -> list[JobBatch]:
    """Return `job_batches` with their requirements, building the components of each group once."""
    validated_batches = []
    for batches in group_by(job_batches, lambda job_batch: get_batch_key(job_batch.jobs[0].config)):
        group = [job for job_batch in batches for job in job_batch.jobs]
        requirements = validate_jobs(group, _get_builder(dataset_loader, len(group))).resources
        validated_batches += _add_requirements(batches, requirements, dataset_loader)
    return validated_batches


def plan_batches(
    jobs: Sequence[Job], workers: int, batch_size: int, dataset_loader: DatasetLoader | None = None
) -> list[JobBatch]:
    """Return the fewest job batches that fit in memory and occupy every worker, of nearly equal size within a group.

    `workers` and `batch_size` are the `hydra.launcher` values, where 0 selects the device's default.
    """
    job_batches, dataset_loader = [], dataset_loader or DatasetLoader()
    for group in group_jobs(jobs):
        components = validate_jobs(group, _get_builder(dataset_loader, len(group)))
        components.validate_initial_policy()
        requirements, device = components.resources, components.resources.device
        device_count = devices.get_device_count(device)
        # One batch fills a GPU, unless it waits for environments on the host.
        worker_count = workers or (get_default_worker_count(device) if requirements.has_host_env else device_count)
        workers_per_device = worker_count if device.type == "cpu" else math.ceil(worker_count / device_count)
        memory_bytes = devices.get_free_memory_bytes(device) // workers_per_device
        max_batch_size = _compute_max_batch_size(components, batch_size, device.type, memory_bytes)
        group_worker_count = max(1, round(worker_count * len(group) / len(jobs)))
        batch_count = min(len(group), group_worker_count * math.ceil(len(group) / max_batch_size / group_worker_count))
        job_batches += _add_requirements(_split_group(group, batch_count, worker_count), requirements, dataset_loader)
    return job_batches


def plan_cluster_batches(jobs: Sequence[Job], batch_size: int, device_type: str, memory_bytes: int) -> list[JobBatch]:
    """Return the fewest job batches that each fit a cluster task with `device_type` and `memory_bytes`.

    The jobs are built on this machine's CPU. If they cannot be, perhaps because only the compute nodes have their
    files, they are not batched, and their tasks report any error.
    """
    job_batches, build_fn = [], partial(build_on_cpu, dataset_loader=DatasetLoader())
    for group in group_jobs(jobs):
        max_batch_size, group_device_type = 1, "cpu" if group[0].config.device == "cpu" else device_type
        with suppress(InputError):
            components = validate_jobs(group, build_fn)
            is_large_host_run = components.resources.has_host_env and components.resources.is_faster_on_gpu(1)
            if batch_size or not is_large_host_run:  # its environments need all of a task's cores
                max_batch_size = _compute_max_batch_size(components, batch_size, group_device_type, memory_bytes)
        batch_count = math.ceil(len(group) / max_batch_size)
        job_batches += _split_group(group, batch_count, worker_count=batch_count)
    return job_batches


def get_default_worker_count(device: torch.device) -> int:
    """Return the maximum number of concurrent workers on `device`: one per core, or enough to share every GPU."""
    core_count = devices.get_device_count(torch.device("cpu"))
    if device.type == "cpu":
        return core_count
    return max(devices.get_device_count(device), core_count // CORES_PER_GPU_WORKER)


def _get_builder(dataset_loader: DatasetLoader, run_count: int) -> ComponentBuilder:
    return partial(build_on_fastest_device, dataset_loader=dataset_loader, run_count=run_count)


def _split_group(group: list[Job], batch_count: int, worker_count: int) -> list[JobBatch]:
    batches_per_worker = math.ceil(batch_count / worker_count)
    return [
        JobBatch(group[start:stop], batches_per_worker * (VMAP_COMPILE_GAIN_FACTOR if stop - start > 1 else 1))
        for start, stop in pairwise(len(group) * index // batch_count for index in range(batch_count + 1))
    ]


def _add_requirements(
    job_batches: Sequence[JobBatch], group_requirements: ResourceRequirements, dataset_loader: DatasetLoader
) -> list[JobBatch]:
    """Return the batches of one group with their requirements. With `device=auto`, a small one stays on the CPU."""
    first_jobs = job_batches[0].jobs[:1]

    @cache
    def get_requirements(run_count: int) -> ResourceRequirements:
        if group_requirements.device.type == "cpu" or group_requirements.is_faster_on_gpu(run_count):
            return group_requirements
        return validate_jobs(first_jobs, _get_builder(dataset_loader, run_count)).resources

    return [replace(job_batch, requirements=get_requirements(len(job_batch.jobs))) for job_batch in job_batches]


def _compute_max_batch_size(components: RunComponents, batch_size: int, device_type: str, memory_bytes: int) -> int:
    """Return the maximum job count of a batch that uses at most half of `memory_bytes`."""
    if not components.agent.is_traceable or (device_type == "cpu" and components.resources.max_useful_threads >= 1):
        return 1  # vmap requires traceable code, and gains nothing if a single run saturates a CPU core
    default_size = MAX_JOBS_PER_BATCH[device_type]
    if components.call_count < MIN_CALLS_TO_TRACE:
        default_size = max(default_size, MAX_SHORT_JOBS_PER_BATCH)
    return max(1, min(batch_size or default_size, memory_bytes // (2 * components.resources.nbytes)))
