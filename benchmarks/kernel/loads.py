"""Uses CPU time or memory inside a container, and prints what fedrig's reader of cgroups makes of it."""

import json
import os
import sys
import time

from fedrig_client.cgroup import read_cpu_limit, read_memory

_SPIN_S = 6


def spin() -> dict[str, float | None]:
    before, began_s, cpu_s = read_cpu_limit(), time.monotonic(), time.process_time()
    while time.monotonic() - began_s < _SPIN_S:
        sum(range(10_000))
    after, wall_s = read_cpu_limit(), time.monotonic() - began_s
    return {
        "quota_cpus": after.quota_cpus,
        "share of the CPU": (time.process_time() - cpu_s) / wall_s,
        "share throttled": (after.throttled_s - before.throttled_s) / wall_s,
    }


def allocate(size_bytes: int) -> dict[str, int | None]:
    """Fills that much memory in a child, since a worker's training also runs in one."""
    before, (from_child, to_parent) = read_memory(), os.pipe()
    if not os.fork():
        filled = b"x" * size_bytes
        os.write(to_parent, str(read_memory().held_bytes - before.held_bytes).encode())
        os._exit(not filled)
    os.close(to_parent)
    os.wait()
    held, after = os.read(from_child, 100), read_memory()
    return {
        "limit_bytes": after.limit_bytes,
        "kills": after.kills - before.kills,
        "held_bytes": int(held or 0),
    }


if __name__ == "__main__":
    print(json.dumps(spin() if sys.argv[1] == "spin" else allocate(int(sys.argv[2]))))
