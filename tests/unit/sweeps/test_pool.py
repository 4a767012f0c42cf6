import pytest

from deepvfa.engine import device as devices
from deepvfa.sweeps.planner import plan_batches
from deepvfa.sweeps.pool import WorkerPool
from tests.support.sweeps import make_jobs


@pytest.mark.slow
@pytest.mark.parametrize(("job_count", "expected_thread_counts"), [(2, [2, 2]), (4, [1, 1, 1, 1])])
def test_pool_divides_cores_among_jobs_with_large_networks(job_count, expected_thread_counts, tmp_path, monkeypatch):
    thread_counts = []
    monkeypatch.setattr(devices, "get_device_count", lambda device: 4)
    monkeypatch.setattr(WorkerPool, "_start_worker", lambda pool, batch, task: thread_counts.append(task.threads))
    jobs = make_jobs(*(f"network.hidden=[512,512] seed={seed}" for seed in range(job_count)))
    WorkerPool(tmp_path, plan_batches(jobs, workers=0, batch_size=0), workers=0)._schedule_pending_batches()
    assert thread_counts == expected_thread_counts
