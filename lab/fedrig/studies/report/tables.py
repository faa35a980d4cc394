"""Builds the HTML tables of a study's page."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from fedrig.exports.latex import TextTable
from fedrig.studies.report.cells import MARKS, Cell
from fedrig.studies.report.estimates import Estimate
from fedrig.studies.report.importances import Importances
from fedrig.studies.report.markup import Html, note, table, tag
from fedrig.studies.report.measures import NAMES, mean_format, number_format, titled
from fedrig.studies.report.runs import Run
from fedrig.studies.report.sections import Section

_MOST_ROWS = 500
_NONE = "–"
_COLUMNS = (  # measures, each with whether it is normalised
    *((name, normalised) for name in ("accuracy", "jain") for normalised in (False, True)),
    *((name, False) for name in ("weighted_accuracy", "loss", "device_time_s")),
    *((name, False) for name in ("rounds_succeeded", "uploaded_bytes")),
)
_MAIN_KEYS = ("task", "model", "data.devices", "rounds", "max_device_time_s")
_UNSHOWN_KEYS = ("format", "seed", "population.scenario", "fleet.gpu")  # a sweep sets these for each run
_COUNTS = ("online", "accepted", "failed")


def cells_table(section: Section, cells: Sequence[Cell], factors: Sequence[str]) -> Html:
    columns = [column for column in _COLUMNS if column[0] in section.measures]
    if section.headline != "accuracy" and section.headline in section.measures:
        columns.insert(columns.index((section.headline, False)) + 1, (section.headline, True))
    totals_at = columns.index(("device_time_s", False))
    columns[totals_at:totals_at] = [(name, False) for name in section.own_metrics]
    titles = [titled(section, *column) for column in columns]
    has_target = section.target_accuracy is not None
    header = [*factors, "Scenario", "Seeds", *(title for title, _ in titles)]
    has_epsilon = any(cell.epsilon is not None for cell in cells)
    header += ["Epsilon"] * has_epsilon
    header += [titled(section, "time_to_target_s")[0]] * has_target + ["Online / accepted / failed"]

    def row(cell: Cell) -> list[str]:
        levels = [cell.levels.get(factor, "" if at else "Baseline") for at, factor in enumerate(factors)]
        means = [
            _mean(cell, measure, normalised, scale)
            for (measure, normalised), (_, scale) in zip(columns, titles, strict=True)
        ]
        means += [_epsilon(cell)] * has_epsilon
        counts = [cell.mean(f"{kind}_per_round") for kind in _COUNTS]
        per_round = " / ".join(f"{each.mean:,.{int(each.mean < 100)}f}" for each in counts if each) or _NONE
        return [*levels, cell.scenario, _seeds(cell), *means, *[_time(section, cell)] * has_target, per_round]

    rows = [row(cell) for cell in cells[:_MOST_ROWS]]
    return _capped(header, rows, len(factors) + 2, len(cells), "cells.csv")


def _seeds(cell: Cell) -> Html:
    counted, planned = len(cell.counted), len(cell.runs)
    marks = [f" {MARKS[caveat]}{count}" for caveat, count in cell.caveats.items() if count]
    return tag("span", f"{counted}" + f" of {planned}" * (counted < planned), tag("b", *marks, css="warning"))


def _mean(cell: Cell, measure: str, normalised: bool, scale: float) -> str:
    if (found := cell.mean(measure, normalised)) is None:
        return MARKS["diverged"] if cell.caveats["diverged"] and not cell.counted else _NONE
    return _number(found, scale, mean_format(measure, found.mean, normalised), cell.count_remark(found))


def _epsilon(cell: Cell) -> str:
    if cell.epsilon is None:
        return _NONE
    if cell.epsilon == math.inf:
        return "unbounded"
    return tag("span", f"{cell.epsilon:,.4g} ", tag("small", f"δ = {cell.delta:g}"))


def _time(section: Section, cell: Cell) -> str:
    if not cell.tries:
        return _NONE
    found = cell.time_of_those_reaching(section.target_accuracy)
    _, scale = titled(section, "time_to_target_s")
    reached = f"{found.count if found else 0} of {cell.tries}"
    if found and found.count == cell.tries:
        return _number(found, scale, None, f" ({reached})")
    lucky = f", in {found.mean * scale:{number_format(found.mean * scale)}}" if found else ""
    return tag("span", f"{'only ' * bool(found)}{reached}{lucky}", css="warning")


def _number(found: Estimate, scale: float, form: str | None, remark: str) -> Html:
    mean = found.mean * scale
    form = form or number_format(mean)
    margin = "" if found.margin is None else f" ±{found.margin * scale:{form}}"
    small = (part for text in (margin, remark) if text for part in (" ", tag("small", text.strip())))
    return tag("span", f"{mean:{form}}", *small)


def settings_table(settings: Mapping[str, Any]) -> Html:
    """Builds the folded table of settings. The main keys stay in view, since --set may have changed them."""
    shown = {}
    for name, value in settings.items():
        for key, each in value.items() if isinstance(value, dict) else [("", value)]:
            text = each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)
            shown[f"{name}.{key}".rstrip(".")] = text
    main = ", ".join(f"{key} = {shown[key]}" for key in _MAIN_KEYS if key in shown)
    rows = [row for row in shown.items() if row[0] not in _UNSHOWN_KEYS]
    unused = note("Defaults are listed even where they have no effect, such as a momentum under plain SGD.")
    return tag("details", tag("summary", main), table(["Key", "Value"], rows, 2), unused)


def failures_table(failed: Sequence[Run]) -> Html:
    rows = [
        [
            "; ".join(f"{factor} = {label}" for factor, label in run.trial.levels.items()) or "defaults",
            *(run.trial.scenario, str(run.trial.seed), run.trial.run_id),
            tag("div", *(tag("p", line) for line in (run.result.error or "").splitlines()), css="error"),
        ]
        for run in failed[:_MOST_ROWS]
        if run.result
    ]
    return _capped(["Levels", "Scenario", "Seed", "Run", "Error"], rows, 5, len(failed), "runs.csv")


def importances_table(found: Sequence[Importances]) -> Html:
    rows = []
    for of in found:
        name = NAMES[of.measure]
        for s in of.shares:
            rank = " to ".join(map(str, sorted({s.best_rank, s.worst_rank})))
            rows.append([name, s.factor, f"{s.share:.1%}", f"{s.low:.1%} to {s.high:.1%}", rank])
        rest = max(0.0, 1 - sum(each.share for each in of.shares))
        rows.append([name, tag("i", "Interactions and noise"), f"{rest:.1%}", "", ""])
    return table(["Measure", "Factor", "Share", "95% interval", "Rank"], rows, 2)


def text_table(found: TextTable, sheet: str) -> Html:
    return _capped(found.header, found.rows[:_MOST_ROWS], found.text_columns, len(found.rows), sheet)


def _capped(header: Sequence[str], rows: Sequence[Sequence[str]], words: int, total: int, sheet: str) -> Html:
    more = [note(f"These are the first {len(rows):,} of {total:,}. {sheet} has all.")] * (total > len(rows))
    return tag("div", table(header, rows, words), *more)
