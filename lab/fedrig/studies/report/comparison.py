"""Builds the tables of arms, differences, gaps closed and tuned settings, for the page, CSV and LaTeX."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedrig.exports.latex import TextTable, write_latex
from fedrig.exports.sheets import write_csv
from fedrig.studies import settings
from fedrig.studies.records import Plan, Tuning
from fedrig.studies.report.cells import CAVEAT_NAMES, MARKS, Cell
from fedrig.studies.report.differences import (
    Difference,
    arms_by_scenario,
    baseline_name,
    compared_measures,
    differences,
)
from fedrig.studies.report.estimates import Ratio, as_columns
from fedrig.studies.report.gaps import gap_closed
from fedrig.studies.report.measures import NAMES, mean_format, number_format, titled
from fedrig.studies.report.runs import OWN_METRIC
from fedrig.studies.report.sections import Section
from fedrig.studies.tuning_warnings import edges_of

LIKE_FOR_LIKE = "Like for like (%)"
_NONE = "–"
_TEST_COLUMNS = ("95% interval", "Adjusted p", "Verdict")
_OWN_FILE = re.compile(r"\d+-[\w-]*-(cells|tuned|\w+_(differences|gap))\.tex")


def cells_table(section: Section) -> TextTable:
    measures = [*compared_measures(section), *section.own_metrics, "device_time_s", "rounds_succeeded"]
    titles = [titled(section, measure) for measure in measures]
    has_epsilon = any(cell.epsilon is not None for cell in section.cells)
    rows = [
        [
            *(section.arm_name(cell), cell.scenario, f"{len(cell.counted)}{cell.marks}"),
            *(_mean(cell, name, scale) for name, (_, scale) in zip(measures, titles, strict=True)),
            *[_NONE if cell.epsilon is None else f"{cell.epsilon:.4g}"] * has_epsilon,
        ]
        for cell in section.cells
    ]
    header = ["Arm", "Scenario", "Seeds", *(title for title, _ in titles), *["Epsilon"] * has_epsilon]
    has_intervals = any(len(cell.counted) > 1 for cell in section.cells)
    notes = ["± gives the 95% interval over seeds."] * has_intervals
    has_scores = section.score_measures or section.own_metrics
    if has_scores and (last_rounds := section.plan.last_rounds) > 1:
        notes.append(f"A run's score is the mean over its last {last_rounds} rounds.")
    return _table(header, rows, notes)


def differences_table(section: Section, measure: str) -> TextTable:
    rows = [_difference_row(section, each) for each in differences(section, measure)]
    title = f"{NAMES[measure]} difference" + " (points)" * (measure == "accuracy")
    return _table(["Arm", "Scenario", "Pairs", title, *_TEST_COLUMNS], rows, _baseline_note(section))


def own_metrics_table(section: Section) -> TextTable:
    """Returns the differences in all the workload's own metrics as one table, since there may be many."""
    rows = [
        [titled(section, measure)[0], *_difference_row(section, each)]
        for measure in section.own_metrics
        for each in differences(section, measure)
    ]
    header = ["Metric", "Arm", "Scenario", "Pairs", "Metric's difference", *_TEST_COLUMNS]
    return _table(header, rows, _baseline_note(section), text_columns=3)


def _baseline_note(section: Section) -> list[str]:
    """Names the baseline of a grid or a random design, which the reader of a lone table could not guess."""
    has_baseline = section.is_crossed and arms_by_scenario(section)
    return [f"The baseline is {baseline_name(section)}."] if has_baseline else []


def _difference_row(section: Section, each: Difference) -> list[str]:
    return [
        *(section.arm_name(each.cell), each.cell.scenario, _pairs(each)),
        *(*_interval(each, titled(section, each.measure)[1]), _p_value(each.adjusted_p_value), each.verdict),
    ]


def gap_table(section: Section, measure: str) -> TextTable:
    found = [(each.cell, gap) for each in differences(section, measure) if (gap := gap_closed(section, each))]
    has_controls = any(gap.like_for_like for _, gap in found)
    rows = [
        [
            *(section.arm_name(cell), cell.scenario, f"{gap.seeds}{_marks(gap.cells)}"),
            *(*_percents(gap.share, gap.seeds), *_percents(gap.like_for_like, gap.seeds) * has_controls),
        ]
        for cell, gap in found
    ]
    header = ["Arm", "Scenario", "Seeds", f"{NAMES[measure]}: gap closed (%)", "95% interval"]
    return _table([*header, *[LIKE_FOR_LIKE, "95% interval"] * has_controls], rows, _baseline_note(section))


def tuned_table(section: Section) -> TextTable:
    arms = [arm for arm in section.tuning if arm.chosen is not None]
    keys = _keys(arms)

    def value(arm: Tuning, key: str) -> str:
        if not arm.chosen or key not in arm.chosen:
            return _NONE
        return settings.label(arm.chosen[key]) + " (edge)" * (key in edges_of(arm))

    rows = [
        [
            *(section.name_of_levels(arm.levels), arm.scenario, *(value(arm, key) for key in keys)),
            *(str(len(arm.tried)), str(sum(bool(each.dropped) for each in arm.tried))),
        ]
        for arm in arms
    ]
    return TextTable(["Arm", "Scenario", *keys, "Tried", "Dropped"], rows, 2)


def write_latex_tables(sections: Sequence[Section], folder: Path) -> list[Path]:
    for path in list(folder.iterdir()):
        if _OWN_FILE.fullmatch(path.name):
            path.unlink()  # an earlier report's would pass for this one's
    written = []
    for number, section in enumerate(sections, start=1):
        tables = {"cells": cells_table(section), "tuned": tuned_table(section)}
        for name in compared_measures(section):
            tables[f"{name}_differences"] = differences_table(section, name)
            tables[f"{name}_gap"] = gap_table(section, name)
        tables["metrics_differences"] = own_metrics_table(section)
        written += [
            write_latex(folder / f"{number}-{section.slug}-{kind}.tex", table)
            for kind, table in tables.items()
            if table.rows
        ]
    return written


def write_comparison_sheets(plan: Plan, sections: Sequence[Section], folder: Path) -> list[Path]:
    """Writes the CSV files that compare arms. The manual's reference shows the rest of this docstring.

    The remaining files name an arm by `experiment`, `factor`, `level` and `scenario`. The baseline has the
    level `baseline` and no factor, and several factors are joined by a vertical bar.

    `differences.csv` has a row for each arm and measure.

    - `baseline`, `measure`: What the arm is compared with, and on which measure.
    - `mean`, `low`, `high`, `n`: The mean paired difference, its 95% interval, and the number of pairs.
    - `p_value`, `adjusted_p_value`: The paired test's p-value, before and after Holm's adjustment.
    - `verdict`: `better`, `worse`, `no clear difference` or `not tested`. In one of the workload's own
      metrics, a clear difference is `higher` or `lower`.
    - `gap_closed`, `gap_closed_low`, `gap_closed_high`: The fraction of the gap to U that the arm closes, and
      its 95% interval. Without an interval the gap may be chance, and the fraction says little.
    - `like_for_like`, `like_for_like_low`, `like_for_like_high`: The same, after the arm's gain under U is
      taken off.

    `tuned.csv` has a row for each arm, with its chosen value of each tuned key. A cell is empty where the arm
    did not tune that key. `tuning.csv` has a row for each setting that an arm tried, with its keys and these
    columns.

    - `measure`: What the settings were scored on: `accuracy`, or else `loss`.
    - `short_score`: The score of the short first run.
    - `score`, `seeds`: The mean score of the runs at full length, and how many there were.
    - `dropped`: `hopeless`, `diverged` or `failed`, if the setting was dropped.
    """
    header = ["experiment", "factor", "level", "scenario", "baseline", "measure"]
    header += ["mean", "low", "high", "n", "p_value", "adjusted_p_value", "verdict"]
    header += [name + end for name in ("gap_closed", "like_for_like") for end in ("", "_low", "_high")]
    written = [write_csv(folder / "differences.csv", header, _difference_rows(sections))]
    if not (arms := [arm for arm in plan.tuning if arm.chosen is not None]):
        for name in ("tuned.csv", "tuning.csv"):
            (folder / name).unlink(missing_ok=True)
        return written
    keys = _keys(arms)

    def row(arm: Tuning, values: settings.Settings) -> list[object]:
        cells = (settings.label(v) if isinstance(v := values.get(key), list | dict) else v for key in keys)
        return [arm.experiment, *_factor_and_level(arm.levels), arm.scenario, *cells]

    header = ["experiment", "factor", "level", "scenario", *keys]
    tried = (
        [*row(arm, each.settings), arm.measure, each.short_score, each.score, len(each.scores), each.dropped]
        for arm in arms
        for each in arm.tried
    )
    return [
        *written,
        write_csv(folder / "tuned.csv", header, (row(arm, arm.chosen or {}) for arm in arms)),
        write_csv(
            folder / "tuning.csv", [*header, "measure", "short_score", "score", "seeds", "dropped"], tried
        ),
    ]


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = (), text_columns: int = 2
) -> TextTable:
    """Returns a table of arms, with a note for each mark in its first column of numbers, the seeds' count."""
    marks = "".join(row[text_columns] for row in rows)
    meanings = [
        f"{mark} {CAVEAT_NAMES[caveat]} in at least one seed."
        for caveat, mark in MARKS.items()
        if mark in marks
    ]
    return TextTable(header, rows, text_columns, [*notes, *meanings])


def _difference_rows(sections: Sequence[Section]) -> Iterator[list[object]]:
    for section in sections:
        for measure in (*compared_measures(section), *section.own_metrics):
            for each in differences(section, measure):
                gap = gap_closed(section, each)
                yield [
                    *(section.name, *_factor_and_level(each.cell.levels), each.cell.scenario),
                    *(section.arm_name(each.baseline), measure),
                    *as_columns(each.found),
                    *(each.p_value, each.adjusted_p_value, each.verdict),
                    *(*_ratio(gap.share if gap else None), *_ratio(gap.like_for_like if gap else None)),
                ]


def _ratio(found: Ratio | None) -> tuple[float | None, ...]:
    return (found.value, found.low, found.high) if found else (None, None, None)


def _percents(found: Ratio | None, seeds: int) -> tuple[str, str]:
    if found is None:
        return _NONE, _NONE
    if found.low is None or found.high is None:  # a share of a gap that may be zero could be anything
        return _NONE, "no clear gap" if seeds > 1 else "one seed"
    value, low, high = (
        str(round(100 * each)).replace("-", "−") for each in (found.value, found.low, found.high)
    )
    return value, f"{low} to {high}"


def _factor_and_level(levels: dict[str, str]) -> tuple[str, object]:
    return " | ".join(levels), settings.as_cell(" | ".join(levels.values()) or "baseline")


def _keys(arms: Sequence[Tuning]) -> list[str]:
    return list(dict.fromkeys(key for arm in arms for key in (*arm.grid, *arm.idle)))


def _mean(cell: Cell, measure: str, scale: float) -> str:
    if (found := cell.mean(measure)) is None:
        return _NONE
    form = mean_format(measure, found.mean) or ",.1f"
    margin = "" if found.margin is None else f" ± {found.margin * scale:{form}}"
    return f"{found.mean * scale:{form}}{margin}{cell.count_remark(found)}".replace("-", "−")


def _pairs(difference: Difference) -> str:
    count = difference.found.count if difference.found else 0
    return f"{count}{_marks([difference.cell, difference.baseline])}"


def _marks(cells: Sequence[Cell]) -> str:
    return "".join(dict.fromkeys(mark for cell in cells for mark in cell.marks))


def _interval(difference: Difference, scale: float) -> tuple[str, str]:
    if (found := difference.found) is None:
        return _NONE, _NONE
    form = ".2f" if scale > 1 else ".4f"
    reach = abs(found.mean) + (found.margin or 0)
    # The unit of a user's metric or loss may be of any size.
    if difference.measure.startswith(OWN_METRIC) or (difference.measure == "loss" and 0 < reach < 0.01):
        form = number_format(reach)

    def signed(value: float) -> str:
        return f"{value * scale:+{form}}".replace("-", "−")

    if found.low is None or found.high is None:
        return signed(found.mean), _NONE
    return signed(found.mean), f"{signed(found.low)} to {signed(found.high)}"


def _p_value(value: float | None) -> str:
    return _NONE if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"
