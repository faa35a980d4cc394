"""Measures what nested bottlenecks add to a simulated round, and how that grows with its transfers.

A task is two transfers. Every device takes part in every round, and no deadline stops any. Ten devices share
an access point, a hundred a cell, and all the server's link, which grows with them. Each is full at times.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.release import undisturbed_round_s
from benchmarks.report import Check, finish
from benchmarks.simulator_runs import simulate

MOST_TIMES_UNSHARED, MOST_GROWTH = 3, 15
REPEATS = 3
_EVERYONE = "population.scenario=DH", "round.select=none", "round.partial_work=wait", "evaluate_every=1000"


class Workload(NamedTuple):
    name: str
    settings: tuple[str, ...]
    rate_scale: float  # of the bottlenecks, so that a small model's transfers compete too
    has_targets: bool


WORKLOADS = (
    Workload("Synthetic", ("synthetic",), 1e-4, True),
    # Without training, a round is little but its transfers. This is the most that sharing can add.
    Workload(
        "26 MB, timing only",
        ("mnist", "model=femnist_cnn", "training.max_samples=10", "fleet.timing_only=true"),
        1,
        False,
    ),
)


def nested(devices: int, scale: float) -> list[str]:
    links = {"wifi": (10, 50, 30), "cell": (100, 450, 200), "server": (devices, 4 * devices, 1.5 * devices)}
    return [
        f"bottlenecks.{name}={{ devices={count}, downlink_mbps={down * scale}, uplink_mbps={up * scale} }}"
        for name, (count, down, up) in links.items()
    ]


def compare(workload: Workload, scratch: Path) -> Iterator[Check]:
    def settings(transfers: int, is_shared: bool) -> list[str]:
        devices = transfers // 2
        sizes = f"data.devices={devices}", f"rounds={20 if transfers <= 1000 else 5}"
        return [*workload.settings, *_EVERYONE, *sizes, *nested(devices, workload.rate_scale) * is_shared]

    kinds = (1000, False), (1000, True), (10_000, True)
    repeats = [[simulate(scratch, *settings(*kind)) for kind in kinds] for _ in range(REPEATS)]
    alone_s, shared_s, tenfold_s = (undisturbed_round_s(runs) for runs in zip(*repeats, strict=True))
    thousand = f"1,000 transfers, {shared_s * 1e3:.0f} ms against {alone_s * 1e3:.0f}"
    for figure, ratio, most in (
        (thousand, shared_s / alone_s, MOST_TIMES_UNSHARED),
        (f"ten times as many, {tenfold_s * 1e3:.0f} ms", tenfold_s / shared_s, MOST_GROWTH),
    ):
        target = (f"at most {most}", ratio <= most) if workload.has_targets else ()
        yield Check(f"{workload.name}: {figure}", ratio, *target)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        finish([check for workload in WORKLOADS for check in compare(workload, Path(scratch))])


if __name__ == "__main__":
    main()
