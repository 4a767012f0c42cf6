"""Memory and core limits, from mocked cgroup files."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from deepvfa.core import machine
from deepvfa.core.arrays import read_npz
from deepvfa.core.errors import InputError
from deepvfa.training.components import build_components
from tests.support.configs import make_config

V1_MEMBERSHIP = "4:memory:/slurm/job\n2:cpu,cpuacct:/slurm/job\n1:name=systemd:/\n0::/"
V2_MEMBERSHIP = "0::/slurm/job"


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Return a function that writes the cgroup files of a host with 64 cores and 10,000 MB of free memory."""
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**10))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda process: range(64), raising=False)

    def write_files(membership, files):
        for name, content in ({"membership": membership} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected_bytes"),
    [
        (V2_MEMBERSHIP, {"slurm/job/memory.max": "max", "slurm/job/memory.current": 5}, 10**10),
        (V2_MEMBERSHIP, {"slurm/job/memory.max": 1000, "slurm/job/memory.current": 300}, 700),
        (V2_MEMBERSHIP, {"slurm/job/memory.max": 1000, "slurm/memory.max": 2000, "slurm/memory.current": 1900}, 100),
        (
            V2_MEMBERSHIP,
            {"memory.max": 1000, "memory.current": 900, "memory.stat": "anon 200\nactive_file 300\ninactive_file 400"},
            800,
        ),
        (V2_MEMBERSHIP, {"memory.max": 1000, "memory.current": 1200}, 0),
        (V1_MEMBERSHIP, {"memory/slurm/job/memory.limit_in_bytes": 2**63 - 4096}, 10**10),
        (V1_MEMBERSHIP, {"memory/slurm/memory.limit_in_bytes": 1000, "memory/slurm/memory.usage_in_bytes": 400}, 600),
        (
            V1_MEMBERSHIP,  # a container sees its own cgroup as the root
            {
                "memory/memory.limit_in_bytes": 1000,
                "memory/memory.usage_in_bytes": 900,
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500",
            },
            600,
        ),
    ],
)
def test_free_memory_is_limit_minus_unreclaimable_usage(membership, files, expected_bytes, write_cgroups):
    write_cgroups(membership, files)
    assert machine.get_free_memory_bytes() == expected_bytes


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        (V2_MEMBERSHIP, {"slurm/job/cpu.max": "max 100000"}, 64),
        (V2_MEMBERSHIP, {"slurm/job/cpu.max": "800000 100000", "slurm/cpu.max": "250000 100000"}, 3),
        (V2_MEMBERSHIP, {"cpu.max": "10000 100000"}, 1),
        (V1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        (V1_MEMBERSHIP, {"cpu/slurm/job/cpu.cfs_quota_us": 200000, "cpu/slurm/job/cpu.cfs_period_us": 50000}, 4),
    ],
)
def test_core_count_honors_cpu_quota(membership, files, expected_count, write_cgroups):
    write_cgroups(membership, files)
    assert machine.get_core_count() == expected_count


def test_thread_count_of_single_run_honors_cpu_quota(write_cgroups):
    write_cgroups(V2_MEMBERSHIP, {"cpu.max": "300000 100000"})
    assert build_components(make_config("network.hidden=[512,512]")).resources.get_thread_count(64) == 3


def test_data_file_larger_than_memory_limit_is_rejected(write_cgroups, tmp_path):
    write_cgroups(V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": 1000})
    np.savez(tmp_path / "data.npz", reward=np.zeros(1000))
    with pytest.raises(InputError, match="of memory are free"):
        read_npz(str(tmp_path / "data.npz"), "data")
