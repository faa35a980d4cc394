"""Draws runs' figures one column wide. Every colour comes with a second cue, so they also read in grey."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fedrig.api import Run
from fedrig.exports.style import COLOURS, HATCHES, look, save_figure, styled, time_unit
from fedrig.terminal import printable

_WIDTH_IN, _PLOT_HEIGHT_IN, _LINE_HEIGHT_IN = 3.5, 2.2, 0.16
_SCORES = {
    "accuracy": ("Mean device accuracy (%)", 100),
    "loss": ("Mean test loss", 1),
    "jain": ("Jain's index of accuracies", 1),
}
_DEFAULT_NAME = re.compile(r"\d{8}-\d{6}-.*")


def write_figures(runs: Mapping[str, Run], folder: Path) -> list[Path]:
    labelled, written = list(zip(_labels(runs), runs.values(), strict=True)), []
    with styled():
        figures = {
            f"{score}_by_{axis}": curves(labelled, score, by_time=axis == "time")
            for score, axis in product(_SCORES, ("round", "time"))
        }
        figures["lost_updates"] = lost_updates(labelled)
        for (name, figure), suffix in product(figures.items(), ("pdf", "png")):
            path = folder / f"{name}.{suffix}"
            if figure is None:
                path.unlink(missing_ok=True)  # an earlier export's would pass for this one's
            else:
                save_figure(figure, path)
                written.append(path)
    return written


def curves(runs: Sequence[tuple[str, Run]], score: str, by_time: bool) -> Figure | None:
    """Plots a score by round or by time. Returns None if no run has that score."""
    title, scale = _SCORES[score]
    scored = {
        number: rounds
        for number, (_, run) in enumerate(runs)
        if (rounds := run.rounds.dropna(subset="evaluated_devices"))[score].notna().any()
    }
    if not scored:
        return None
    unit, unit_s = time_unit(max(rounds["end_s"].max() for rounds in scored.values()))
    labels = [runs[number][0] for number in scored]
    figure = _figure(_PLOT_HEIGHT_IN, labels)
    axes = figure.subplots()
    for number, rounds in scored.items():
        places = rounds["end_s"] / unit_s if by_time else rounds["round"]
        axes.plot(places, rounds[score] * scale, markevery=max(1, len(rounds) // 10), **look(number, 3))
    axes.set(xlabel=f"Device time ({unit})" if by_time else "Round", ylabel=title, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=not by_time))
    axes.grid(axis="y")
    _legend(figure, axes.lines, labels)
    return figure


def lost_updates(runs: Sequence[tuple[str, Run]]) -> Figure | None:
    """Plots the lost updates, with a panel for each run, a bar for each class and a colour for each cause."""
    counts = [(label, _endings(run.tasks)) for label, run in runs if len(run.tasks)]
    if not counts:
        return None
    causes = sorted({cause for _, table in counts for cause in table} - {"accepted"}, key=str)
    fills: list[dict[str, Any]] = [
        {"facecolor": COLOURS[n % len(COLOURS)], "hatch": HATCHES[n % len(HATCHES)], "edgecolor": "white"}
        for n in range(len(causes))
    ]
    bars = [len(table) for _, table in counts]
    title_lines = sum(1.5 + label.count("\n") for label, _ in counts)
    figure = _figure(0.5 + 0.25 * sum(bars) + _LINE_HEIGHT_IN * title_lines, causes)
    panels = figure.subplots(len(counts), sharex=True, squeeze=False, height_ratios=bars)[:, 0]
    for axes, (label, table) in zip(panels, counts, strict=True):
        totals, places = table.sum(axis="columns"), range(len(table))
        percents = 100 * table.reindex(columns=causes, fill_value=0).div(totals, axis="index")
        lefts = percents.cumsum(axis="columns") - percents
        for cause, fill in zip(causes, fills, strict=True):
            axes.barh(places, percents[cause], 0.75, lefts[cause], linewidth=0.4, **fill)
        names = [_wrapped(f"{name} (n={total:,})", 24) for name, total in totals.items()]
        axes.use_sticky_edges = False  # or the longest bar looks cut off
        axes.set_yticks(places, names)
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.set_title(label, loc="left", fontsize=8)
        axes.grid(axis="x")
    panels[-1].set(xlabel="Lost updates (% of the class's tasks)", xlim=(0, None if causes else 100))
    _legend(figure, [Patch(**fill) for fill in fills], causes)
    return figure


def _endings(tasks: pd.DataFrame) -> pd.DataFrame:
    """Counts how many tasks of each class (rows) ended in each way (columns)."""
    endings = (tasks["outcome"] + ": " + tasks["cause"].str.replace("_", " ")).fillna(tasks["outcome"])
    return pd.crosstab(tasks["device_class"], endings)


def _labels(runs: Mapping[str, Run]) -> list[str]:
    """Labels runs with the names that the user gave, or else with their methods, if those all differ."""
    names, methods = list(runs), [run.summary["method"] for run in runs.values()]
    if len(set(methods)) == len(names) and all(map(_DEFAULT_NAME.fullmatch, names)):
        names = methods
    caveats = [run.summary["fidelity"]["trustworthy"] is False for run in runs.values()]
    return [
        _wrapped(name + " (not trustworthy)" * caveat, 36)
        for name, caveat in zip(names, caveats, strict=True)
    ]


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width)


def _columns(labels: Sequence[Any]) -> int:
    return max(1, min(len(labels), 3, 62 // (8 + max(map(len, labels), default=0))))


def _figure(height_in: float, legend: Sequence[Any]) -> Figure:
    lines = sum(1 + label.count("\n") for label in legend)
    legend_in = _LINE_HEIGHT_IN * -(-lines // _columns(legend))
    return Figure((_WIDTH_IN, height_in + legend_in), layout="constrained")


def _legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[Any]) -> None:
    """Puts the legend below the plot, where it can hide no data."""
    if labels:
        # Matplotlib leaves out a label that starts with an underscore.
        spaced = [f" {label}" if label.startswith("_") else label for label in labels]
        figure.legend(handles, spaced, loc="outside lower center", ncols=_columns(labels), handlelength=2.6)
