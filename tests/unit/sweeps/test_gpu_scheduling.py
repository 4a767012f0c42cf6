"""Device selection and scheduling on a mocked machine with 16 cores and two GPUs."""

from dataclasses import replace

import pytest
import torch

from deepvfa.core import machine
from deepvfa.engine import device as devices
from deepvfa.sweeps.jobs import Job
from deepvfa.sweeps.messages import ProgressMessage
from deepvfa.sweeps.planner import plan_batches, plan_cluster_batches, validate_batches
from deepvfa.sweeps.pool import ActiveWorker, WorkerPool
from deepvfa.training import components, device_selection
from tests.support.configs import make_config

LARGE_HOST_RUN = ["env=gymnasium", "env.id=CartPole-v1", "network.hidden=[512,512]", "algo.replay_capacity=1e8"]  # 5 GB


@pytest.fixture(autouse=True)
def _mock_gpus(monkeypatch):
    def build_components(config, *arguments):
        """Build on the CPU, and only report the device."""
        built = components.build_components(config.model_copy(update={"device": "cpu"}), *arguments)
        return replace(built, resources=replace(built.resources, device=devices.resolve_device(config.device)))

    monkeypatch.setattr(device_selection, "build_components", build_components)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(machine, "get_core_count", lambda: 16)
    monkeypatch.setattr(devices, "get_free_memory_bytes", lambda device: 10**11)


def make_seed_jobs(job_count, *overrides):
    config = make_config("device=auto", "num_envs=16", *overrides)
    return [Job(str(seed), "", config.model_copy(update={"seed": seed})) for seed in range(job_count)]


@pytest.mark.parametrize(
    ("overrides", "run_count", "expected_device_type"),
    [
        ([], 1, "cpu"),
        ([], 1024, "cuda"),
        (["network.hidden=[4]"], 1024, "cuda"),
        (["network.hidden=[512,512]"], 1, "cuda"),
        (["num_envs=8192"], 1, "cuda"),
        (["device=cuda"], 1, "cuda"),
        (["algo=lstd", "env=boyan", "steps=1000"], 100, "cpu"),
    ],
)
def test_auto_device_depends_on_work_of_batch(overrides, run_count, expected_device_type):
    config = make_config("device=auto", "num_envs=16", *overrides)
    built = device_selection.build_on_fastest_device(config, run_count=run_count)
    assert built.resources.device.type == expected_device_type
    assert expected_device_type == "cuda" or built.config.device == "auto"


def test_vectorized_sweep_has_one_batch_per_gpu_and_resumes_on_same_device():
    job_batches = plan_batches(make_seed_jobs(1024), workers=0, batch_size=0)
    resumed_batches = validate_batches([replace(batch, requirements=None) for batch in job_batches], None)
    for batches in (job_batches, resumed_batches):
        assert [(len(batch.jobs), batch.requirements.device.type) for batch in batches] == [(512, "cuda")] * 2


@pytest.mark.parametrize(
    ("gpu_gigabytes", "expected_gpu_indices", "expected_thread_count"),
    [([100, 100], [0, 1] * 4, 2), ([16, 16], [0, 1, 0, 1], 4), ([1, 30], [1] * 4, 4)],
    ids=["limited_by_cores", "limited_by_memory", "one_gpu_in_use"],
)
def test_host_environment_runs_share_gpus(
    gpu_gigabytes, expected_gpu_indices, expected_thread_count, tmp_path, monkeypatch
):
    def record_worker(pool, pending_batch, task):
        pool._active_workers[object()] = ActiveWorker(pending_batch, task, None, ProgressMessage(0, 0))

    job_batches = plan_batches(make_seed_jobs(8, *LARGE_HOST_RUN), workers=0, batch_size=0)
    free_gigabytes = dict(enumerate(gpu_gigabytes))
    monkeypatch.setattr(devices, "get_free_memory_bytes", lambda device: free_gigabytes.get(device.index, 100) * 10**9)
    monkeypatch.setattr(WorkerPool, "_start_worker", record_worker)
    pool = WorkerPool(tmp_path, job_batches, workers=0)
    pool._schedule_pending_batches()
    tasks = [worker.task for worker in pool._active_workers.values()]
    assert [task.gpu_index for task in tasks] == expected_gpu_indices
    assert {task.threads for task in tasks} == {expected_thread_count}


@pytest.mark.parametrize(
    ("overrides", "device_type", "expected_sizes"),
    [([], "cpu", [20, 20]), ([], "cuda", [40]), (LARGE_HOST_RUN, "cuda", [1] * 40), (["data=absent"], "cpu", [1] * 40)],
)
def test_cluster_task_gets_whole_batch(overrides, device_type, expected_sizes):
    job_batches = plan_cluster_batches(make_seed_jobs(40, *overrides), 0, device_type, memory_bytes=10**11)
    assert [len(batch.jobs) for batch in job_batches] == expected_sizes
