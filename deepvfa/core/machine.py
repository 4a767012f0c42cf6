"""The memory and cores that this process may use. Containers and Slurm limit both through cgroups, version 1 or 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By cgroup version: the files of the limit and of the usage, and the prefix of hierarchical keys in memory.stat.
MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
CPU_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}  # together, "QUOTA PERIOD"


def get_free_memory_bytes() -> int:
    """Return the number of bytes of host memory that this process can still allocate."""
    free_bytes = psutil.virtual_memory().available
    for version, directory in _iter_cgroups("memory"):
        limit_name, usage_name, key_prefix = MEMORY_FILES[version]
        if (limit := _read_tokens(directory / limit_name)) and limit != ["max"]:
            statistics = _read_tokens(directory / "memory.stat")
            # The usage includes the page cache, which the kernel reclaims on demand.
            cached_bytes = sum(
                int(value)
                for key, value in zip(statistics[::2], statistics[1::2], strict=True)
                if key in (f"{key_prefix}active_file", f"{key_prefix}inactive_file")
            )
            used_bytes = sum(map(int, _read_tokens(directory / usage_name))) - cached_bytes
            free_bytes = min(free_bytes, int(limit[0]) - max(0, used_bytes))
    return max(0, free_bytes)


def get_core_count() -> int:
    """Return the number of cores that this process may use. A fractional CPU quota is rounded up."""
    process = psutil.Process()
    core_count = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    for version, directory in _iter_cgroups("cpu"):
        match [token for name in CPU_QUOTA_FILES[version] for token in _read_tokens(directory / name)]:
            case [quota, period] if quota not in ("max", "-1"):
                core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def _iter_cgroups(controller: str) -> Iterator[tuple[int, Path]]:
    """Yield the version and directory of each cgroup whose `controller` limits this process, ancestors included.

    In a container, only the root may exist: it is then the container's own cgroup.
    """
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
            _, controllers, cgroup_name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                version, root = (1, CGROUP_ROOT / controller) if controllers else (2, CGROUP_ROOT)
                relative_path = Path(cgroup_name.lstrip("/"))
                yield from ((version, root / path) for path in (relative_path, *relative_path.parents))


def _read_tokens(path: Path) -> list[str]:
    """Return the whitespace-separated tokens in the file `path`, or none if it cannot be read."""
    try:
        return path.read_text().split()
    except OSError:
        return []
