"""The simulator's speed beside its peers, its scaling, and Synthetic's accuracy.

    python -m benchmarks.simulator [synthetic] [cnn] [scaling] [accuracy]

Each peer repeats a fedrig run: the same module, weights, cohorts and batches, on the same cores. It must end
with the same model. Where a peer can use the cores in two ways, the faster one counts.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.report import Check, finish
from benchmarks.simulator_runs import Run, repeat_on_peer, simulate
from fedrig_core.data.prepared import data_root

CORES = len(os.sched_getaffinity(0))
EVERYONE_TRAINS = "population.scenario=U"
ONLY_ROUNDS = (EVERYONE_TRAINS, "evaluate_every=1000000")
MAX_MODEL_DISTANCE = 1e-3

_PFL = ("-m", "benchmarks.peers.pfl_research")
_TORCHRUN = ("-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={CORES}")
# For each peer, its ways to use the cores: the arguments, and the threads of each process.
PEERS = {
    "a plain PyTorch loop": [(("-m", "benchmarks.peers.plain"), threads) for threads in (CORES, 1)],
    "pfl-research": [(_PFL, CORES), ((*_TORCHRUN, *_PFL), 1)],
    "Flower's engine": [(("-m", "benchmarks.peers.flower"), 1)],
}


def beside(peer: str, run: Run, title: str, checks: list[Check]) -> float:
    """The peer's seconds for one of the run's rounds."""
    results = [repeat_on_peer(run, arguments, CORES, threads) for arguments, threads in PEERS[peer]]
    distance = max(distance for _, distance in results)
    times = " or ".join(f"{round_s * 1000:,.1f}" for round_s, _ in results)
    checks.append(Check(f"{title}: ms a round, {peer}", times))
    checks.append(
        Check(
            "  its model's distance from ours",
            distance,
            f"≤ {MAX_MODEL_DISTANCE}",
            distance <= MAX_MODEL_DISTANCE,
        )
    )
    return min(round_s for round_s, _ in results)


def at_least(name: str, value: float, target: float) -> Check:
    return Check(name, value, f"≥ {target:g}", value >= target)


def at_most(name: str, value: float, target: float) -> Check:
    return Check(name, value, f"≤ {target:g}", value <= target)


def synthetic(scratch: Path) -> Iterator[Check]:
    run = simulate(scratch, "synthetic", *ONLY_ROUNDS, "rounds=40")
    ours_s = run.round_s()
    checks = [Check("Synthetic: ms a round, fedrig", ours_s * 1000)]
    plain_s, pfl_s = (
        beside(peer, run, "Synthetic", checks) for peer in ("a plain PyTorch loop", "pfl-research")
    )
    # Flower's time hardly depends on the cohort, and forty rounds would take it minutes.
    flower_s = beside(
        "Flower's engine", simulate(scratch, "synthetic", *ONLY_ROUNDS, "rounds=4"), "Synthetic", checks
    )
    yield from checks
    yield Check("Synthetic: times faster than a plain loop", plain_s / ours_s)
    yield at_least("Synthetic: times faster than pfl-research", pfl_s / ours_s, 10)
    yield at_least("Synthetic: times faster than Flower's engine", flower_s / ours_s, 100)
    whole = simulate(scratch, "synthetic", EVERYONE_TRAINS)
    wall_s = whole.summary["wall_time_s"]
    yield Check("500 rounds and 100 evaluations: s", wall_s)
    yield at_most("  in pfl-research's rounds", wall_s / pfl_s, 70)
    yield Check("  with Python's start and imports: s", whole.process_s)
    yield Check("  that, in pfl-research's rounds", whole.process_s / pfl_s)


def cnn(scratch: Path) -> Iterator[Check]:
    run = simulate(scratch, "mnist", *ONLY_ROUNDS, "rounds=3", "training.epochs=1")
    checks = [Check("MNIST CNN: ms a round, fedrig", run.round_s() * 1000)]
    fastest_s = min(beside(peer, run, "MNIST CNN", checks) for peer in PEERS)
    yield from checks
    yield at_least("MNIST CNN: times faster than the fastest peer", fastest_s / run.round_s(), 1.3)


def scaling(scratch: Path) -> Iterator[Check]:
    sizes, data_bytes = (10_000, 100_000), []
    for devices in sizes:
        simulate(scratch, "synthetic", f"data.devices={devices}", "rounds=1")  # prepares the data
        data_bytes.append(
            sum(file.stat().st_size for file in (data_root() / f"synthetic-{devices}").iterdir())
        )
    for scenario in "UH":
        settings = "evaluate_every=1000000", f"population.scenario={scenario}"
        small, large = (simulate(scratch, "synthetic", *settings, f"data.devices={size}") for size in sizes)
        for size, run in zip(sizes, (small, large), strict=True):
            figures = f"{run.round_s() * 1000:.2f} ms, {run.peak_bytes / 1e6:,.0f} MB"
            yield Check(f"{scenario}, {size:,} devices: a round, peak memory", figures)
        yield at_most(
            f"{scenario}: a round at 100,000 over one at 10,000", large.round_s() / small.round_s(), 2
        )
        growth = (large.peak_bytes - small.peak_bytes) / (data_bytes[1] - data_bytes[0])
        yield at_most(f"{scenario}: memory added for each byte of data added", growth, 1)


def accuracy(scratch: Path) -> Iterator[Check]:
    def percent(model: str) -> float:
        runs = (
            simulate(scratch, "synthetic", EVERYONE_TRAINS, f"model={model}", f"seed={seed}")
            for seed in (1, 2, 3)
        )
        return statistics.fmean(100 * run.summary["accuracy"] for run in runs)

    logistic = percent("logistic")
    yield Check(
        "Synthetic under U, three seeds: % accuracy, logistic", logistic, "83 ± 3", abs(logistic - 83) <= 3
    )
    yield Check("Synthetic under U, three seeds: % accuracy, flash", percent("flash"))


PARTS: dict[str, Callable[[Path], Iterator[Check]]] = {
    part.__name__: part for part in (synthetic, cnn, scaling, accuracy)
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"There is no part called {', '.join(sorted(unknown))}. Choose from: {', '.join(PARTS)}.")
    with tempfile.TemporaryDirectory() as scratch:
        checks = [check for name in names or PARTS for check in PARTS[name](Path(scratch))]
    finish(checks)


if __name__ == "__main__":
    main(sys.argv[1:])
