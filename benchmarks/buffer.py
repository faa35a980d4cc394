"""Measures how much faster a pool of 8 local workers runs FedBuff than under the last release.

The release's code comes from git, and both versions run in turn. A pool can overlap only the tasks that are
in flight together, so the gain depends on `round.select`. The target is for the preset as it is shipped.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.release import compare_all
from benchmarks.report import Check
from benchmarks.simulator_runs import ROOT, simulate

LEAST_RATIO = 3
_FEDBUFF = "algorithm.name=fedbuff", "fleet.workers=8", "fleet.speed=auto"
SHIPPED = "50 places, buffer of 10"
WORKLOADS = {
    SHIPPED: ("rounds=30",),
    "10 places, buffer of 5": ("rounds=20", "round.select=10", "algorithm.buffer=5"),
    "100 places, buffer of 25": ("rounds=12", "round.select=100", "algorithm.buffer=25"),
}


def compare(name: str, scratch: Path, released_code: Path) -> Iterator[Check]:
    now, then = (
        simulate(scratch, "synthetic", *_FEDBUFF, *WORKLOADS[name], code=code, on="local").summary
        for code in (ROOT, released_code)
    )
    now_s, then_s = now["wall_time_s"], then["wall_time_s"]
    figure, ratio = f"{name}: times as fast, {now_s:.1f} s against {then_s:.1f}", then_s / now_s
    if name == SHIPPED:
        yield Check(figure, ratio, f"≥ {LEAST_RATIO}", ratio >= LEAST_RATIO)
    else:
        yield Check(figure, ratio)
    for version, summary in (("this code", now), ("the release", then)):
        found = summary["fidelity"]
        text = f"{found['trustworthy']}: {found['task_error_p50']:.2%}, {found['task_error_p95']:.2%}"
        figure = f"{name}, {version} at speed {summary['speed']}: trustworthy; p50, p95"
        yield Check(figure, text, "True", found["trustworthy"] is True)


if __name__ == "__main__":
    compare_all(WORKLOADS, compare)
