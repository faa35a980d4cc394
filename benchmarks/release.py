"""Measures the simulator's speed and peak memory, as ratios to those of the last release.

The release's code comes from git. Both versions run in turn, on the same environment and data.

Each stretch of rounds counts with its fastest repeat. Two such measurements can still differ by 6%.
"""

import io
import statistics
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.report import Check, finish
from benchmarks.simulator_runs import ROOT, Run, simulate

RELEASE = "5f204a8"
REPEATS = 5
STRETCHES = 20  # a shared machine's speed changes within a run
MOST_RATIO = 1.05  # above 1 by what two measurements of the same code differ
_CNN = "model=cnn", "rounds=6", "population.scenario=U", "training.max_samples=60"
WORKLOADS = {
    "Synthetic, 9,367 devices": ("synthetic", "rounds=500"),
    "Synthetic, training alone": ("synthetic", "rounds=200", "population.scenario=U", "evaluate_every=200"),
    "Synthetic under SCAFFOLD": ("synthetic", "rounds=200", "algorithm.name=scaffold"),
    "Synthetic under FedBuff": ("synthetic", "rounds=300", "algorithm.name=fedbuff"),
    "the CNN on digits": ("demo", *_CNN),
    "a task in Python": ("examples/own_task/experiment.toml", "rounds=40"),
    "a table": ("examples/table/experiment.toml", "rounds=150"),
}


def undisturbed_round_s(repeats: Sequence[Run]) -> float:
    """The mean time of a round, taking each stretch of rounds from the repeat that played it fastest."""
    ends_s = np.array([run.round_ends_s() for run in repeats])
    places = np.unique(np.linspace(0, ends_s.shape[1] - 1, STRETCHES + 1).astype(int))
    return float(np.diff(ends_s[:, places]).min(0).sum() / places[-1])


def compare(name: str, scratch: Path, released_code: Path) -> list[Check]:
    pairs: list[tuple[Run, Run]] = [
        (simulate(scratch, *WORKLOADS[name]), simulate(scratch, *WORKLOADS[name], code=released_code))
        for _ in range(REPEATS)
    ]
    now, then = zip(*pairs, strict=True)
    now_s, then_s = undisturbed_round_s(now), undisturbed_round_s(then)
    now_mb, then_mb = (statistics.median(run.peak_bytes for run in runs) / 1e6 for runs in (now, then))
    return [
        Check(f"{name}: {what}", ratio, f"at most {MOST_RATIO}", ratio <= MOST_RATIO)
        for what, ratio in (
            (f"a round, {now_s * 1e3:.2f} ms against {then_s * 1e3:.2f}", now_s / then_s),
            (f"peak memory, {now_mb:.0f} MB against {then_mb:.0f}", now_mb / then_mb),
        )
    ]


def extract_release(scratch: Path) -> Path:
    """Returns a new folder with the release's code."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "release", filter="data")
    return scratch / "release"


def compare_all(workloads: Iterable[str], compare: Callable[[str, Path, Path], Iterable[Check]]) -> None:
    """Calls `compare` with each workload, a scratch folder and the release's code, and prints the checks."""
    with tempfile.TemporaryDirectory() as scratch:
        released_code = extract_release(Path(scratch))
        finish([check for name in workloads for check in compare(name, Path(scratch), released_code)])


if __name__ == "__main__":
    compare_all(WORKLOADS, compare)
