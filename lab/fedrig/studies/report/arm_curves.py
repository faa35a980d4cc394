"""Plots every arm's learning curve against device time, beside its scenario's baseline."""

import math
from collections.abc import Iterator

from matplotlib.figure import Figure

from fedrig.studies.report import canvas
from fedrig.studies.report.cells import Cell
from fedrig.studies.report.differences import arms_by_scenario, compared_measures
from fedrig.studies.report.histories import plot_with_bands
from fedrig.studies.report.measures import possible_range, titled
from fedrig.studies.report.sections import Section

_ARMS_A_PANEL, _COLUMNS, _PANELS_A_FIGURE = 6, 3, 12
_WIDTH_IN, _HEIGHT_IN, _LEAST_WIDTH_IN = 3.6, 2.5, 5.4
_BASELINE: canvas.Look = {"color": "#000000", "linewidth": 1.5, "marker": ""}
Panel = tuple[str, Cell, list[Cell]]  # a title, the baseline, and the arms


def arm_curves(section: Section) -> Iterator[Figure]:
    """Yields as many figures as it takes to show every arm with few lines in a panel."""
    panels = list(_panels(section)) if compared_measures(section) else []
    for first in range(0, len(panels), _PANELS_A_FIGURE):
        yield _figure(section, panels[first : first + _PANELS_A_FIGURE])


def _panels(section: Section) -> Iterator[Panel]:
    for scenario, (baseline, *others) in arms_by_scenario(section).items():
        groups: dict[str, list[Cell]] = {}
        for cell in others:
            is_split = len(others) > _ARMS_A_PANEL and not section.is_crossed
            title = ", ".join([f"Scenario {scenario}", *(cell.levels if is_split else ())])
            groups.setdefault(title, []).append(cell)
        for title, cells in groups.items() if any(cell.counted for cell in (baseline, *others)) else ():
            size = math.ceil(len(cells) / math.ceil(len(cells) / _ARMS_A_PANEL))
            yield from ((title, baseline, cells[at : at + size]) for at in range(0, len(cells), size))


def _figure(section: Section, panels: list[Panel]) -> Figure:
    columns = min(_COLUMNS, len(panels))
    rows = math.ceil(len(panels) / columns)
    names = [
        [f" {canvas.shown(section.arm_name(cell), 48, 2)} {cell.marks}" for cell in (baseline, *cells)]
        for _, baseline, cells in panels
    ]
    legend_in = canvas.LINE_HEIGHT_IN * max(len(each) + "".join(each).count("\n") for each in names)
    size = max(_LEAST_WIDTH_IN, columns * _WIDTH_IN), rows * (_HEIGHT_IN + legend_in)
    figure = Figure(size, layout="constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[_HEIGHT_IN - 0.6, legend_in] * rows)
    (score_title, scale), (time_title, time_scale) = (
        titled(section, each) for each in (section.headline, "device_time_s")
    )
    for at, (title, baseline, cells) in enumerate(panels):
        row, column = divmod(at, columns)
        axes, below = (figure.add_subplot(grid[2 * row + part, column]) for part in (0, 1))
        lines = []
        for cell, look in zip(
            (baseline, *cells), (_BASELINE, *map(canvas.look, range(len(cells)))), strict=True
        ):
            points = cell.curve()
            scores = [point.scores[section.headline] for point in points]
            marked = look | {"marker": "o"} if len(points) == 1 and cell is baseline else look
            lines.append(([point.time_s * time_scale for point in points], scores, marked))
        plot_with_bands(axes, lines, scale, possible_range(section.headline))
        axes.set(title=canvas.shown(title, 44, 1), xlabel=time_title, ylabel=score_title, xlim=(0, None))
        below.set_axis_off()
        below.legend(
            axes.lines, names[at], loc="upper left", handlelength=2.6, borderaxespad=0
        ).set_in_layout(False)
    return figure
