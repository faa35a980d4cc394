"""Compares the `phones` recipe with the real trace that it was fitted to.

python -m benchmarks.phones flash_availability_30min.npy [docs/images/phones.png]

The real sample has 723 of FLASH's phones, every 30 minutes for five days. The recipe is sampled in the same
way, for seeds 1 to 20.

That sampling shows nothing shorter than 30 minutes. So tests/traces/test_generator.py checks that the
recipe's shares of short and long sessions lie between those of two finer traces: the charging log of FLASH's
predecessor, and a smartphone trace of 2014.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.report import Check, finish
from fedrig_core.traces.catalog import load_trace
from tests.traces.sampling import HALF_HOURS_S, hourly_shares, persistence, sample

SEEDS = range(1, 21)


def plot(grids: dict[str, np.ndarray], out: Path) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    days, hours, devices = figure.subplots(1, 3, width_ratios=(2, 1.2, 1.2))
    for name, grid in grids.items():
        days.plot(HALF_HOURS_S / 86_400, np.nanmean(grid, axis=1), label=name)
        hours.plot(np.arange(24) + 0.25, hourly_shares(grid), marker="o", markersize=3)
        devices.plot(np.linspace(0, 100, grid.shape[1]), np.sort(np.nanmean(grid, axis=0)))
    days.set(title="Share online", xlabel="Day", ylim=(0, 0.16), xlim=(0, 5))
    hours.set(title="By hour", xlabel="Hour of the day", ylim=(0, 0.16), xticks=range(0, 25, 6))
    devices.set(title="By device", xlabel="Percentile of devices")
    for axes in (days, hours, devices):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(alpha=0.3)
    days.set_yticks(np.arange(0, 0.17, 0.04))
    hours.set_yticks(np.arange(0, 0.17, 0.04))
    days.legend(loc="lower center", ncols=2, frameon=False)
    figure.savefig(out, dpi=100)


def main(source: Path, out: Path | None = None) -> None:
    real = np.load(source)
    drawn = [sample(load_trace("phones", seed), HALF_HOURS_S) for seed in SEEDS]
    if out:
        plot({"FLASH's phones": real, "phones, seed 1": drawn[0]}, out)
    points = 100 * max(abs(grid.mean() - np.nanmean(real)) for grid in drawn)
    correlation = min(np.corrcoef(hourly_shares(grid), hourly_shares(real))[0, 1] for grid in drawn)
    gap = max(abs(persistence(grid) - persistence(real)) for grid in drawn)
    worst = f"worst of {len(SEEDS)} seeds"
    finish(
        [
            Check(f"Points off the mean share, {worst}", points, "at most 1", points <= 1),
            Check(f"Correlation of hourly shares, {worst}", correlation, "at least 0.9", correlation >= 0.9),
            Check(f"Off the 30-minute persistence, {worst}", gap, "at most 0.05", gap <= 0.05),
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
