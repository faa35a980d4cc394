"""Reads this container's CPU and memory limits from the kernel, since Docker only echoes the request."""

from dataclasses import dataclass
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class CpuLimit:
    """Holds a container's CPU quota, and how long the quota has held it back."""

    quota_cpus: float | None
    throttled_s: float  # since the container started


def read_cpu_limit(root: Path = CGROUP_ROOT) -> CpuLimit:
    """Reads the cgroup at `root`, which in a container is its own. Without a cgroup there is no quota."""
    if (root / "cpu.max").exists():  # cgroup v2
        quota, period = (root / "cpu.max").read_text().split()
        throttled_s = _statistic(root / "cpu.stat", "throttled_usec") / 1e6
    elif (root / "cpu" / "cpu.cfs_quota_us").exists():
        quota, period = (
            (root / "cpu" / f"cpu.cfs_{name}_us").read_text().strip() for name in ("quota", "period")
        )
        throttled_s = _statistic(root / "cpu" / "cpu.stat", "throttled_time") / 1e9
    else:
        return CpuLimit(None, 0.0)
    return CpuLimit(None if quota in ("max", "-1") else int(quota) / int(period), throttled_s)


@dataclass(frozen=True)
class Memory:
    """Holds a container's memory limit, the memory in use, and the count of processes killed."""

    limit_bytes: int | None  # None too if swap could get round it
    held_bytes: int  # without cached files, which the kernel takes back when it must
    kills: int  # for lack of memory, since the container started


def read_memory(root: Path = CGROUP_ROOT) -> Memory:
    if (root / "memory.max").exists():  # cgroup v2
        limit, stat = _number(root / "memory.max"), root / "memory.stat"
        bars_swap = _number(root / "memory.swap.max") == 0
        used, kills = _number(root / "memory.current"), _statistic(root / "memory.events", "oom_kill")
    elif (root / "memory" / "memory.limit_in_bytes").exists():
        root = root / "memory"
        limit, stat = _number(root / "memory.limit_in_bytes"), root / "memory.stat"
        bars_swap = _number(root / "memory.memsw.limit_in_bytes") == limit
        used = _number(root / "memory.usage_in_bytes")
        kills = _statistic(root / "memory.oom_control", "oom_kill")
    else:
        return Memory(None, 0, 0)
    cached = _statistic(stat, "active_file") + _statistic(stat, "inactive_file")
    holds = bars_swap or psutil.swap_memory().total == 0
    return Memory(limit if holds else None, max(0, (used or 0) - cached), kills)


def _number(path: Path) -> int | None:
    """Reads a number. Returns None for a missing file or for no limit, which v1 writes as a huge number."""
    text = path.read_text().strip() if path.exists() else "max"
    return None if text == "max" or int(text) > 2**60 else int(text)


def _statistic(path: Path, name: str) -> int:
    return int(dict(line.split() for line in path.read_text().splitlines()).get(name, 0))
