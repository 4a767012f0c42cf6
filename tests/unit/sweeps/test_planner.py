import pytest
import torch

from deepvfa.engine import device as devices
from deepvfa.sweeps import planner
from deepvfa.sweeps.jobs import Job
from deepvfa.training.components import build_components
from tests.support.sweeps import make_jobs

BATCHABLE_OVERRIDES = [
    "",
    "seed=1",
    "algo.lr=0.1 algo.gamma=0.5",
    "algo.target_every=7 algo.epsilon_end=0.3",
    "optimizer.eps=1",
]
STATIC_OVERRIDES = ["steps=9", "algo.batch_size=3", "algo.target_every=0", "algo.radius=1", "env=acrobot", "algo=qrc"]


@pytest.mark.slow
def test_jobs_are_grouped_only_when_static_values_match():
    groups = planner.group_jobs(make_jobs(*BATCHABLE_OVERRIDES, *STATIC_OVERRIDES))
    assert list(map(len, groups)) == [len(BATCHABLE_OVERRIDES)] + [1] * len(STATIC_OVERRIDES)


def test_batches_are_balanced_over_workers_and_fit_in_memory(monkeypatch):
    (job,) = make_jobs("algo.replay_capacity=1e6")  # 46 MB
    jobs = [Job(str(seed), "", job.config.model_copy(update={"seed": seed})) for seed in range(70)]
    assert [len(batch.jobs) for batch in planner.plan_batches(jobs, workers=2, batch_size=0)] == [17, 18, 17, 18]
    monkeypatch.setattr(devices, "get_free_memory_bytes", lambda device: 10**9)
    assert max(len(batch.jobs) for batch in planner.plan_batches(jobs, workers=2, batch_size=0)) == 5


@pytest.mark.parametrize(("env_name", "expected_build_count"), [("cartpole", 1), ("boyan", 2)])
def test_jobs_share_network_but_keep_their_batchable_values(env_name, expected_build_count):
    """A finite MDP's true values depend on gamma, so it is built once for each gamma."""
    job_overrides = ["", "algo.lr=0.3 seed=1", "optimizer.eps=0.5", "algo.gamma=0.5", "algo.gamma=0.5 algo.lr=0.2"]
    jobs = make_jobs(*(f"algo=td env={env_name} optimizer=adam {overrides}" for overrides in job_overrides))
    job_components = list(planner.build_job_components(jobs, build_components))
    assert len({id(components.dependencies.network) for components in job_components}) == expected_build_count
    for job, components in zip(jobs, job_components, strict=True):
        expected = build_components(job.config)
        assert components.config == expected.config
        torch.testing.assert_close(components.agent.init_state(0), expected.agent.init_state(0), atol=0, rtol=0)
        if exact_solution := expected.dependencies.exact_solution:
            assert components.dependencies.exact_solution.gamma == exact_solution.gamma == job.config.algo.gamma
