"""Measures what nested bottlenecks add to a simulated round, and how that grows with its transfers.

A task is two transfers. Every device takes part in every round, and no deadline stops any. Ten devices share
an access point, a hundred a cell, and all the server's link, which grows with them. Each is full at times.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.release import undisturbed_round_s
from benchmarks.report import Check, finish
from benchmarks.simulator_runs import simulate

MOST_TIMES_UNSHARED, MOST_GROWTH = 3, 15
REPEATS = 3
_EVERYONE = "population.scenario=DH", "round.select=none", "round.partial_work=wait", "evaluate_every=1000"
WORKLOADS = {
    "Synthetic": ("synthetic",),
    "26 MB, timing only": ("mnist", "model=femnist_cnn", "training.max_samples=10", "fleet.timing_only=true"),
}


def nested(devices: int) -> str:
    access_point = "devices = 10, downlink_mbps = 50, uplink_mbps = 30"
    cell = "devices = 100, downlink_mbps = 450, uplink_mbps = 200"
    server = f"downlink_mbps = {4 * devices}, uplink_mbps = {1.5 * devices}"
    return f"bottlenecks={{ wifi = {{ {access_point} }}, cell = {{ {cell} }}, server = {{ {server} }} }}"


def compare(name: str, scratch: Path) -> Iterator[Check]:
    def settings(transfers: int, is_shared: bool) -> list[str]:
        devices = transfers // 2
        sizes = f"data.devices={devices}", f"rounds={20 if transfers <= 1000 else 5}"
        return [*WORKLOADS[name], *_EVERYONE, *sizes, *[nested(devices)] * is_shared]

    kinds = (1000, False), (1000, True), (10_000, True)
    repeats = [[simulate(scratch, *settings(*kind)) for kind in kinds] for _ in range(REPEATS)]
    alone_s, shared_s, tenfold_s = (undisturbed_round_s(runs) for runs in zip(*repeats, strict=True))
    for figure, ratio, most in (
        (
            f"1,000 transfers, {shared_s * 1e3:.0f} ms against {alone_s * 1e3:.0f}",
            shared_s / alone_s,
            MOST_TIMES_UNSHARED,
        ),
        (f"ten times as many, {tenfold_s * 1e3:.0f} ms", tenfold_s / shared_s, MOST_GROWTH),
    ):
        yield Check(f"{name}: {figure}", ratio, f"at most {most}", ratio <= most)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        finish([check for name in WORKLOADS for check in compare(name, Path(scratch))])


if __name__ == "__main__":
    main()
