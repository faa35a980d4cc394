"""Chooses which cells each of a study's figures sets side by side."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

from fedrig.studies.report.cells import Cell
from fedrig.studies.report.sections import Section

_MOST_COLOURS, _MOST_PANELS, _MOST_FEATURED = 7, 12, 13


@dataclass(frozen=True)
class Panel:
    """Describes one plot of a figure: the ticks on its axis, and the cells behind each point."""

    title: str
    axis: str
    ticks: list[str]
    is_numeric: bool
    series: dict[str, dict[str, list[Cell]]]  # by legend entry, then by tick
    usual: frozenset[str] = field(default=frozenset())  # the ticks that are the experiment's own setting


@dataclass(frozen=True)
class View:
    """Holds the panels of an experiment's figures, and the cells whose rounds are drawn in full."""

    panels: list[Panel]
    featured: list[Cell]  # those whose rounds and labels are drawn
    why_featured: str
    is_marginal: bool = False  # a point then stands for many cells


def of_section(section: Section) -> View:
    if not section.is_crossed:
        defaults = [cell for cell in section.cells if not cell.levels]
        panels = [_scenarios(section, defaults), *(_factor(section, name) for name in section.factors)]
        if section.factors and len(section.cells) <= _MOST_FEATURED:
            return View(panels, section.cells, "Every arm.")
        which = "its tuned" if section.tuning else "the experiment's own"
        return View(panels, defaults, f"Each scenario's baseline, at {which} settings.")
    if section.plan.design == "grid" and (view := _grid(section)):
        return view
    panels = [_factor(section, name) for name in section.factors]
    return View(panels, *_featured(section), is_marginal=True)


def _scenarios(section: Section, defaults: Sequence[Cell]) -> Panel:
    series = {cell.scenario: {cell.scenario: [cell]} for cell in defaults}
    return Panel("Scenario", "", [s for s in section.scenarios if s in series], False, series)


def _factor(section: Section, factor: str) -> Panel:
    series: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    default_ids = {run.trial.run_id for cell in section.cells if not cell.levels for run in cell.runs}
    moved = set()
    for cell in section.design:
        if (label := cell.levels.get(factor)) is not None:
            series[cell.scenario][label].append(cell)
            if section.is_crossed or cell.runs[0].trial.run_id not in default_ids:
                moved.add(label)
    ticks = [label for label in section.levels(factor) if any(label in each for each in series.values())]
    return Panel(factor, "", ticks, section.is_numeric(factor), series, frozenset(ticks) - moved)


def _grid(section: Section) -> View | None:
    """Puts one factor on the axis, one in colours and the rest in panels. Too many panels give None."""
    sizes = {factor: len(labels) for factor, labels in section.factors.items()}
    along = max(sizes, key=lambda name: (sizes[name] > 1, section.is_numeric(name), sizes[name]))
    rest = [name for name in sizes if name != along and sizes[name] > 1]
    few = [name for name in rest if sizes[name] <= _MOST_COLOURS and len(section.scenarios) == 1]
    coloured = max(few, key=sizes.__getitem__, default=None)
    rest = [name for name in rest if name != coloured]
    if math.prod(sizes[name] for name in rest) > _MOST_PANELS:
        return None

    def colour(cell: Cell) -> str:
        return cell.scenario if coloured is None else section.level_name(coloured, cell.levels[coloured])

    panels, ticks = [], section.levels(along)
    for labels in product(*map(section.levels, rest)):
        series: dict[str, dict[str, list[Cell]]] = defaultdict(dict)
        for cell in section.design:
            if tuple(cell.levels[name] for name in rest) == labels:
                series[colour(cell)][cell.levels[along]] = [cell]
        title = ", ".join(map(section.level_name, rest, labels))
        panels.append(Panel(title, along, ticks, section.is_numeric(along), series))
    corner = [cells[ticks[-1]][0] for cells in panels[-1].series.values()]
    if len(section.cells) <= _MOST_FEATURED or len(corner) == 1:
        return View(panels, *_featured(section))
    return View(panels, [*corner, section.baseline], "One corner of the grid, and the baseline under U.")


def _featured(section: Section) -> tuple[list[Cell], str]:
    if len(section.cells) <= _MOST_FEATURED:
        return [*section.design, section.baseline], "Every arm."
    means = [(found.mean, cell) for cell in section.design if (found := cell.mean(section.headline))]
    ranked = [cell for _, cell in sorted(means, key=lambda pair: pair[0])]
    chosen = [ranked[at] for at in sorted({0, len(ranked) // 2, len(ranked) - 1})] if ranked else []
    name = section.headline.removesuffix("_s").replace("_", " ")
    why = f"The arms with the lowest, median and highest {name}, and the baseline under U."
    return [*chosen, section.baseline], why
