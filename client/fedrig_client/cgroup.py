"""What the kernel says about this container's CPU quota. Docker's own answer only echoes the request."""

from dataclasses import dataclass
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class CpuLimit:
    quota_cpus: float | None
    throttled_s: float  # since the container started


def read_cpu_limit(root: Path = CGROUP_ROOT) -> CpuLimit:
    """A container sees its own cgroup at `root`. Where there is none, there is no quota."""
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


def _statistic(path: Path, name: str) -> int:
    return int(dict(line.split() for line in path.read_text().splitlines()).get(name, 0))
