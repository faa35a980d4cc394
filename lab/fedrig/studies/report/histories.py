"""Plots what happened within the featured cells' runs: scores and counts by round, and label shares."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrig.studies.report import canvas
from fedrig.studies.report.cells import Cell
from fedrig.studies.report.estimates import Estimate
from fedrig.studies.report.measures import possible_range, titled
from fedrig.studies.report.runs import COUNTED
from fedrig.studies.report.sections import Section

_WIDTH_IN, _HEIGHT_IN = 4 * canvas.PANEL_WIDTH_IN, 2.4
_MOST_POINTS, _MOST_LABELS, _MOST_TICKS = 50, 100, 20
_MOST_BAND_REACH = 2  # beyond the lines, as a multiple of the range that they cover
Series = list[tuple[Cell, canvas.Look]]


def curves(section: Section, cells: Sequence[Cell]) -> Figure | None:
    if section.headline not in ("accuracy", "loss") or not any(cell.counted for cell in cells):
        return None
    plots = [(section.headline, False), ("jain", False), (section.headline, True)]
    plots = [plot for plot in plots if plot[0] in section.measures]
    figure, series = _figure(section, cells)
    time_title, time_scale = titled(section, "device_time_s")
    for axes, (measure, by_time) in zip(figure.subplots(1, len(plots)), plots, strict=True):
        title, scale = titled(section, measure)
        lines = []
        for cell, look in series:
            points = cell.curve()
            places = [point.time_s * time_scale if by_time else point.round for point in points]
            lines.append((places, [point.scores[measure] for point in points], look))
        plot_with_bands(axes, lines, scale, possible_range(measure))
        if by_time and section.target_accuracy is not None:
            axes.axhline(section.target_accuracy * scale, **canvas.RULE)
        axes.set(xlabel=time_title if by_time else "Round", ylabel=title, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=not by_time))
    return figure


def counts(section: Section, cells: Sequence[Cell]) -> Figure | None:
    if not (rounds := max(len(cell.counts().get("online", ())) for cell in cells)):
        return None
    block = math.ceil(rounds / _MOST_POINTS)
    figure, series = _figure(section, cells)
    for axes, kind in zip(figure.subplots(1, len(COUNTED)), COUNTED, strict=True):
        most = 1.0
        for cell, look in series:
            if len(means := cell.counts().get(kind, np.empty(0))):
                blocks = np.split(np.arange(len(means)), range(block, len(means), block))
                heights = [means[each].mean() for each in blocks]
                middles = [each.mean() + 1 for each in blocks]
                axes.plot(middles, heights, markevery=_marked(axes, blocks), **look)
                most = max(most, *heights)
        xlabel = "Round" if block == 1 else f"Round (means of {block})"
        axes.set(xlabel=xlabel, ylabel=f"Devices {kind}", xlim=(0, None), ylim=(-0.04 * most, 1.06 * most))
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        axes.grid(axis="y")
    return figure


def labels(section: Section, cells: Sequence[Cell]) -> Figure | None:
    shares = [cell.labels() for cell in cells]
    if not any(share.accepted for each in shares for share in each.values()):
        return None
    held = {
        name: share.population.mean for each in shares for name, share in each.items() if share.population
    }
    names, xlabel = list(held), "Label"
    if len(names) > _MOST_LABELS:
        names = sorted(names, key=lambda name: -held[name])[:_MOST_LABELS]
        xlabel = f"Label (the commonest {_MOST_LABELS} of {len(held):,})"
    figure, series = _figure(section, cells)
    plots = [("accepted", "Share of accepted samples (%)", 100), ("ratio", "÷ share in the population", 1)]
    every = math.ceil(len(names) / _MOST_TICKS)
    ticks = [canvas.shown(name, 14, 1) for name in names[::every]]
    for axes, (part, title, scale) in zip(figure.subplots(1, 2), plots, strict=True):
        lines = [
            (range(len(names)), [getattr(each.get(name), part, None) for name in names], look)
            for each, (_, look) in zip(shares, series, strict=True)
        ]
        plot_with_bands(axes, lines, scale, (0, math.inf if part == "ratio" else 1))
        axes.set_xticks(range(0, len(names), every), ticks, rotation=0 if canvas.fits(ticks, 5) else 90)
        axes.set(xlabel=xlabel, ylabel=title)
        if part == "ratio":
            axes.axhline(1, **canvas.RULE)
            low, high = axes.get_ylim()
            axes.set_ylim(min(low, 0.9), max(high, 1.1))  # or rounding would look like bias
        else:
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return figure


def _figure(section: Section, cells: Sequence[Cell]) -> tuple[Figure, Series]:
    names = [section.name_of(cell) for cell in cells]
    has_levels = section.is_crossed or any(cell.levels for cell in cells)
    looks = [canvas.look(at) for at in range(len(cells))] if has_levels else canvas.looks(names).values()
    series = list(zip(cells, looks, strict=True))
    entries: Mapping[str, canvas.Look] = {
        f"{name} {cell.marks}": look for name, (cell, look) in zip(names, series, strict=True)
    }
    return canvas.with_legend(_WIDTH_IN, _HEIGHT_IN, entries), series


def plot_with_bands(
    axes: Axes,
    lines: Sequence[tuple[Sequence[float], Sequence[Estimate | None], canvas.Look]],
    scale: float,
    possible: tuple[float, float] = (-math.inf, math.inf),
) -> None:
    """Draws lines with their intervals, as far as the values are possible before scaling.

    A vast interval, as two seeds can give, is cut off.
    """
    bands, (least, most) = [], (scale * each for each in possible)
    for places, found, look in lines:
        means = scale * np.array([each.mean if each else None for each in found], dtype=float)
        margins = scale * np.array([each.margin if each else None for each in found], dtype=float)
        axes.plot(places, means, markevery=_marked(axes, places), **look)
        lows, highs = np.maximum(means - margins, least), np.minimum(means + margins, most)
        bands.append((places, lows, highs, look["color"]))
    axes.margins(y=_MOST_BAND_REACH)
    lowest, highest = axes.get_ylim()
    opacity = min(0.12, 0.36 / len(bands))  # many bands on top of each other would hide the lines
    for places, lows, highs, colour in bands:
        axes.fill_between(places, lows, highs, color=colour, alpha=opacity, linewidth=0)
    axes.margins(y=0.05)
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, lowest), min(high, highest))
    axes.grid(axis="y")


def _marked(axes: Axes, points: Sequence[object]) -> tuple[int, int]:
    """Returns a line's first marked point and the step. Lines take turns, so that none hides another."""
    step = max(1, len(points) // 6) if len(points) > 12 else 1
    return len(axes.lines) * max(1, step // 4) % step, step
