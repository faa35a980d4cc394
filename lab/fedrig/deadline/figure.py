"""Plots the devices on time, the rounds that succeed and the device time against the deadline."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fedrig.deadline.finding import PLOTTED, Finding
from fedrig.exports.style import DASHES, look, save_figure, styled

_WIDTH_IN, _HEIGHT_IN = 3.5, 4.4
_TALLEST = 3  # times the least cost of a success: as successes vanish, their cost would flatten the rest


def write_figure(finding: Finding, paths: Sequence[Path]) -> None:
    with styled():
        figure = _drawn(finding)
        for path in paths:
            save_figure(figure, path)


def _look(number: int, label: str) -> dict[str, Any]:
    return look(number, 2.5) | {"linestyle": DASHES[number % 2], "label": label}


def _drawn(finding: Finding) -> Figure:
    critical_s, experiment = finding.critical.deadline_s, finding.experiment
    trials = [each for each in finding.trials if each.deadline_s <= 1.1 * PLOTTED[-1] * critical_s]
    deadlines_s = [each.deadline_s for each in trials]
    figure = Figure((_WIDTH_IN, _HEIGHT_IN), layout="constrained")
    shares, times = figure.subplots(2, sharex=True)

    shares.plot(deadlines_s, [100 * each.on_time_share for each in trials], **_look(0, "Devices on time"))
    successes = [100 * each.round_success_share for each in trials]
    shares.plot(deadlines_s, successes, **_look(1, "Rounds that succeed"))
    shares.axhline(100 * finding.update_fraction, color="grey", linestyle=":", label="Update fraction")
    shares.set(ylabel="Share (%)", ylim=(-3, 103))
    title = f"{experiment.population.scenario}, {experiment.rounds:,} rounds, seed {experiment.seed}"
    shares.set_title(f"Critical deadline: {critical_s:g} s ({title})", loc="left", fontsize=8)

    rounds_s = [each.device_time_s / experiment.rounds for each in trials]
    costs_s = [each.device_time_per_success_s or math.inf for each in trials]
    times.plot(deadlines_s, rounds_s, **_look(2, "Per round"))
    times.plot(deadlines_s, costs_s, **_look(3, "Per successful round"))
    highest_s = max([*rounds_s, *(min(each, _TALLEST * min(costs_s)) for each in costs_s if each < math.inf)])
    times.set(xlabel="Deadline (s)", ylabel="Device time (s)", ylim=(0, 1.05 * highest_s))

    found_s = [each for each in finding.critical_s_by_seed.values() if each]
    for axes in (shares, times):
        is_named = axes is times
        axes.axvline(
            critical_s, color="black", linewidth=0.6, label="Critical deadline" if is_named else None
        )
        if len(found_s) > 1:
            label = f"Its range over {len(found_s)} seeds" if is_named else None
            axes.axvspan(min(found_s), max(found_s), color="#dddddd", zorder=0, label=label)
        axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2, handlelength=2.6)
    return figure
