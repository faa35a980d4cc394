"""Gives a study's figures their common sizes, legends and labels."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedrig.exports.style import look as look
from fedrig.exports.style import styled as styled
from fedrig.studies.records import SCENARIOS
from fedrig.terminal import printable

Look = dict[str, Any]
PANEL_WIDTH_IN, LINE_HEIGHT_IN = 2.7, 0.16
RULE: Look = {"color": "#888888", "linewidth": 0.7, "zorder": 1}  # a line to compare with
_CHARACTER_IN = 0.062


def looks(names: Sequence[str]) -> dict[str, Look]:
    """Returns a look for each series. A scenario gets the same one in every figure."""
    are_scenarios = set(names) <= set(SCENARIOS)
    return {name: look(SCENARIOS.index(name) if are_scenarios else at) for at, name in enumerate(names)}


def shown(text: str, width: int, lines: int = 3) -> str:
    """Wraps a label, and cuts it where it would crowd out the plot. The tables have it whole."""
    wrapped = textwrap.wrap(printable(text), width)
    return "\n".join(wrapped[:lines]) + "…" * (len(wrapped) > lines)


def with_legend(width_in: float, height_in: float, entries: Mapping[str, Look]) -> Figure:
    """Returns a figure with its legend below the plots, where it can hide no data."""
    labels = [f" {shown(name, 60)}" for name in entries]  # Matplotlib drops one that starts with "_"
    longest = max((len(line) for label in labels for line in label.split("\n")), default=0)
    columns = max(1, min(len(labels), int(width_in / (0.6 + _CHARACTER_IN * longest))))
    lines = -(-sum(1 + label.count("\n") for label in labels) // columns)
    figure = Figure((width_in, height_in + LINE_HEIGHT_IN * lines), layout="constrained")
    if labels:
        handles = [Line2D([], [], **each) for each in entries.values()]
        figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, handlelength=2.6, fontsize=8
        )
    return figure


def fits(ticks: Sequence[str], width_in: float) -> bool:
    """Returns whether the tick labels fit side by side."""
    return len(ticks) * (max(map(len, ticks)) + 1) * _CHARACTER_IN <= width_in - 0.3
