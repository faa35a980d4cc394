"""Plots a measure against the factors, and the factors' importances."""

import math
from collections.abc import Callable, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedrig.studies.report import canvas
from fedrig.studies.report.cells import MARKS, Cell
from fedrig.studies.report.estimates import Estimate, estimate
from fedrig.studies.report.importances import Importances
from fedrig.studies.report.measures import NAMES, titled
from fedrig.studies.report.sections import Section
from fedrig.studies.report.views import Panel, View

UNREACHED = "×"
_COLUMNS, _ROW_HEIGHT_IN, _TICK_CHARACTERS = 4, 2.0, 26
Point = tuple[Estimate | None, str]  # with its marks
Points = dict[str, dict[str, Point]]  # by legend entry, then by tick


def effect(section: Section, view: View, measure: str, normalised: bool) -> Figure | None:
    """Plots one measure in each of the view's panels. Returns None if no cell has that measure."""
    point = _point_maker(section, view, measure, normalised)
    plots = [
        {name: {tick: point(cells) for tick, cells in ticks.items()} for name, ticks in panel.series.items()}
        for panel in view.panels
    ]
    estimates = [found for plot in plots for found in _estimates(plot)]
    if not estimates:
        return None
    title, scale = titled(section, measure, normalised)
    looks = canvas.looks(list(dict.fromkeys(name for plot in plots for name in plot)))
    figure, panels = _laid_out(view.panels, looks)
    baseline, _ = point([section.baseline])
    anchor = [Estimate(baseline.mean, None, baseline.count)] if baseline else []
    for (axes, starts_row), panel, plot in zip(panels, view.panels, plots, strict=True):
        in_view = estimates if shares_scale(section) else _estimates(plot) or estimates
        low, high = _limits([*in_view, *anchor], scale)
        axes.set_ylim(low, high)
        _draw(axes, panel, plot, looks, scale)
        if low < 0 <= min(each.mean for each in in_view):  # only the marks' strip lies below zero
            axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= high])
        if baseline:
            axes.axhline(baseline.mean * scale, **canvas.RULE)
        if starts_row:
            axes.set_ylabel(title)
    return figure


def shares_scale(section: Section) -> bool:
    """Returns whether all panels get one scale. A factor that ruins runs alone would flatten the others."""
    return section.is_crossed or len(section.factors) < 2


def _point_maker(
    section: Section, view: View, measure: str, normalised: bool
) -> Callable[[Sequence[Cell]], Point]:
    is_time_to_target = measure == "time_to_target_s"

    def point(cells: Sequence[Cell]) -> Point:
        marks = "".join(mark for mark in MARKS.values() if any(mark in cell.marks for cell in cells))
        if any(cell.tries for cell in cells):  # seeds are run in turn, so nearly every point lacks some
            marks = marks.replace(MARKS["missing"], "")
        if is_time_to_target:
            means = [cell.time_to(section.target_accuracy) for cell in cells if cell.tries]
            if None in means:
                return None, UNREACHED + marks
        else:
            means = [cell.mean(measure, normalised) for cell in cells]
        if view.is_marginal:
            return estimate(each.mean for each in means if each), marks
        return next(iter(means), None), marks

    return point


def _estimates(plot: Points) -> list[Estimate]:
    return [found for ticks in plot.values() for found, _ in ticks.values() if found]


def _limits(estimates: Sequence[Estimate], scale: float) -> tuple[float, float]:
    """Returns the y-limits, with room for marks below. Two seeds' interval can be vast, so it may be cut."""
    least, most = min(each.mean for each in estimates), max(each.mean for each in estimates)
    reach = max(0.5 * (most - least), 0.1 * abs(most)) or 1
    low = max(min(each.mean - (each.margin or 0) for each in estimates), least - reach, min(0, least))
    high = min(max(each.mean + (each.margin or 0) for each in estimates), most + reach)
    span = max(high - low, 0.08 * abs(high)) or 1  # or a trifle would fill the panel
    middle = (low + high) / 2
    return (middle - 0.68 * span) * scale, (middle + 0.56 * span) * scale


def _laid_out(
    panels: Sequence[Panel], looks: Mapping[str, canvas.Look]
) -> tuple[Figure, list[tuple[Axes, bool]]]:
    """Places panels in rows, wider if they have many levels. Each comes with whether it starts a row."""
    rows: list[list[Panel]] = [[]]
    for panel in panels:
        room = (row for row in rows if sum(map(_span, row)) + _span(panel) <= _COLUMNS)
        if (row := next(room, None)) is None:
            rows.append(row := [])
        row.append(panel)
    columns = max(sum(map(_span, row)) for row in rows)
    column_in = max(canvas.PANEL_WIDTH_IN, 5.2 / columns)
    slanted = [[tick for panel in row if not _fits(panel, column_in) for tick in panel.ticks] for row in rows]
    height_in = sum(
        _ROW_HEIGHT_IN + 0.03 * min(_TICK_CHARACTERS, max(map(len, ticks), default=0)) for ticks in slanted
    )
    figure = canvas.with_legend(columns * column_in, height_in + 0.6 * (len(rows) == 1), looks)
    grid, placed = figure.add_gridspec(len(rows), columns), {}
    for number, row in enumerate(rows):
        column = 0
        for panel in row:
            axes = figure.add_subplot(grid[number, column : column + _span(panel)])
            _label(axes, panel, _fits(panel, column_in))
            placed[id(panel)] = axes, column == 0
            column += _span(panel)
    return figure, [placed[id(panel)] for panel in panels]


def _span(panel: Panel) -> int:
    return min(_COLUMNS, math.ceil(len(panel.ticks) / 7))


def _fits(panel: Panel, column_in: float) -> bool:
    return canvas.fits(panel.ticks, _span(panel) * column_in)


def _label(axes: Axes, panel: Panel, fits: bool) -> None:
    labels = [canvas.shown(tick, _TICK_CHARACTERS, 2) for tick in panel.ticks]
    axes.set_xticks(range(len(labels)), labels)
    for tick, text in zip(panel.ticks, axes.get_xticklabels(), strict=True):
        text.set_fontweight("bold" if tick in panel.usual else "normal")
        if not fits:
            text.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    axes.set_title(canvas.shown(panel.title, 36), loc="left", fontsize=8, fontweight="bold")
    axes.set(xlabel=canvas.shown(panel.axis, 40), xlim=(-0.5, len(panel.ticks) - 0.5))
    axes.grid(axis="y")


def _draw(axes: Axes, panel: Panel, plot: Points, looks: Mapping[str, canvas.Look], scale: float) -> None:
    shares_ticks = any(len(ticks) > 1 for ticks in plot.values())
    step = min(0.15, 0.7 / len(plot)) * shares_ticks
    for number, (name, points) in enumerate(plot.items()):
        look: canvas.Look = looks[name] if panel.is_numeric else {**looks[name], "linestyle": "none"}
        places = [at + step * (number - (len(plot) - 1) / 2) for at in range(len(panel.ticks))]
        found, marks = zip(*(points.get(tick, (None, "")) for tick in panel.ticks), strict=True)
        means = [each.mean * scale if each else math.nan for each in found]
        margins = [each.margin * scale if each and each.margin is not None else math.nan for each in found]
        axes.errorbar(places, means, margins, elinewidth=0.7, **look)
        _mark_cut_intervals(axes, places, means, margins, look)
        foot = axes.get_xaxis_transform()
        for place, mark in zip(places, marks, strict=True):
            if mark:
                style = {"ha": "center", "va": "bottom", "size": 10, "weight": "bold", "linespacing": 0.8}
                axes.text(
                    place, 0.01, "\n".join(mark), style, color=look["color"], transform=foot, in_layout=False
                )


def _mark_cut_intervals(
    axes: Axes, places: Sequence[float], means: Sequence[float], margins: Sequence[float], look: canvas.Look
) -> None:
    low, high = axes.get_ylim()
    for place, mean, margin in zip(places, means, margins, strict=True):
        for edge, arrow, is_cut in ((low, "v", mean - margin < low), (high, "^", mean + margin > high)):
            if is_cut:
                axes.plot(
                    place, edge, arrow, color=look["color"], markersize=4, clip_on=False, in_layout=False
                )


def importances(found: Sequence[Importances]) -> Figure | None:
    if not found:
        return None
    bars = max(len(each.shares) for each in found)
    figure = canvas.with_legend(2.2 + canvas.PANEL_WIDTH_IN * len(found), 0.8 + 0.3 * bars, {})
    for axes, of in zip(figure.subplots(1, len(found), squeeze=False)[0], found, strict=True):
        places, percents = range(len(of.shares)), [100 * each.share for each in of.shares]
        below = [100 * (each.share - each.low) for each in of.shares]
        above = [100 * max(0, each.high - each.share) for each in of.shares]
        colour = canvas.look(0)["color"]
        axes.barh(places, percents, 0.65, xerr=[below, above], color=colour, error_kw={"linewidth": 0.9})
        axes.set_yticks(places, [canvas.shown(each.factor, 26, 2) for each in of.shares])
        axes.set(xlim=(0, 100), ylim=(bars - 0.5, -0.5), xlabel="Share of the variance (%)")
        axes.set_title(NAMES[of.measure], loc="left", fontsize=8, fontweight="bold")
        axes.grid(axis="x")
    return figure
