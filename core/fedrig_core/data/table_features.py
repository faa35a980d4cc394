"""Chooses a data table's features, where the experiment does not list them."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.cells import read_number
from fedrig_core.csvfiles.dates import is_day_first, read_date
from fedrig_core.csvfiles.missing import is_missing, is_missing_category
from fedrig_core.csvfiles.table import CsvTable, heading_key, listed, quoted
from fedrig_core.data.table_cells import Column, headings
from fedrig_core.data.table_encoding import MAX_CATEGORIES
from fedrig_core.data.table_roles import SPLIT_WORDS, TARGET_HEADINGS

# Matched against the heading's words, in lower case and parted by single spaces.
_ASIDES = {
    "an id": re.compile(
        r"(.* )?(id|uuid|guid)|(row|record|sample|session|user|device|client|event) ?(id|no|nr|number)"
        r"|row|index|idx|nr|unnamed \d+"
    ),
    "a note": re.compile(r"(.* )?(notes?|comments?|remarks?|description|memo)"),
    "a date or time": re.compile(r"(.* )?(timestamp|time stamp|datetime|date|\w+ed at)( \w{1,3})?|time|ts"),
}
_SHORT_DATE_OR_TIME = re.compile(r"\d\d?/\d\d?/\d\d( .*)?|\d\d?:\d\d(:\d\d.*)?( ?[AP]M)?", re.IGNORECASE)
_ROWS_TO_JUDGE_BY = 20


def choose_features(
    table: CsvTable,
    rest: list[Column],
    is_sample: NDArray[np.bool_],
    owners: NDArray[np.int64],
    notes: list[str],
) -> list[Column]:
    """Returns the features among `rest`, as judged by the rows that are samples."""
    judged = {column: column.rows(is_sample) for column in rest if not column.is_category}
    by_reason: dict[str | None, list[Column]] = {}
    for column in rest:
        reason = _why_left_out(judged[column], len(is_sample)) if column in judged else None
        by_reason.setdefault(reason, []).append(column)
    features = by_reason.pop(None, [])
    left_out = [f"{headings(columns)} ({reason})" for reason, columns in by_reason.items()]
    told = f"Left out: {'; '.join(left_out)}. To choose yourself, list table.features." if left_out else ""
    if not features:
        raise table.error(f"no column is left to learn from. {told or 'Add one for each feature.'}")
    notes += [told] if told else []
    seen: set[str] = set()
    for column in features:
        if column.heading.casefold() in seen:
            raise table.error(f"two columns are called {quoted(column.heading)}. Rename or remove one.")
        seen.add(column.heading.casefold())
    _refuse_doubtful(table, [judged[column] for column in features if column in judged], owners[is_sample])
    return features


def _why_left_out(column: Column, rows_in_file: int) -> str | None:
    """Returns why a column that the experiment does not name is no feature, where that is beyond doubt."""
    cells = column.spellings()
    if all(map(is_missing_category, cells)):
        return "empty"
    if len(cells) == 1:
        return "the same in every row"
    words = " ".join(re.findall(r"[^\W_]+", column.heading.casefold()))
    for kind, pattern in _ASIDES.items():
        if pattern.fullmatch(words):
            return f"headed like {kind}"
    if all(is_missing(cell) or _is_date_or_time(cell) for cell in cells) and not all(map(is_missing, cells)):
        return "dates or times"
    given = column.without_missing()
    rows, distinct = len(given.cells), given.spellings()
    counts = len(distinct) == rows > rows_in_file / 2 and any(
        distinct.keys() <= {*map(str, range(first, first + rows_in_file))} for first in (0, 1)
    )
    if (counts and (rows >= _ROWS_TO_JUDGE_BY or not words)) or _has_row_names(given, r"\.\.\.\d+"):
        return "row numbers"
    return "text that seldom repeats" if _is_free_text(column) else None


def _has_row_names(column: Column, heading: str) -> bool:
    """Returns whether the column holds row numbers that R saved, under R's own `heading`."""
    if not re.fullmatch(heading, column.heading):
        return False
    cells = column.spellings()
    return len(cells) == len(column.cells) and all(map(str.isdecimal, cells))


def _is_free_text(column: Column) -> bool:
    if read_number(column.cells[0]):
        return False
    given = column.without_missing()
    most_categories = min(MAX_CATEGORIES, max(len(given.cells), _ROWS_TO_JUDGE_BY) // 2)
    return given.numbers is None and len(given.spellings()) > most_categories


def _is_date_or_time(cell: str) -> bool:
    try:
        return 1900 < read_date(cell, bool(is_day_first(cell))).year < 2100
    except ValueError:
        return bool(_SHORT_DATE_OR_TIME.fullmatch(cell))


def _steps_within_devices(values: NDArray[np.float64], owners: NDArray[np.int64]) -> NDArray[np.float64]:
    order = np.argsort(owners, kind="stable")
    steps: NDArray[np.float64] = np.diff(values[order])[np.diff(owners[order]) == 0]
    return steps


def _refuse_doubtful(table: CsvTable, columns: Sequence[Column], owners: NDArray[np.int64]) -> None:
    """Stops at a column that may be a feature, or may give the answer away."""
    for column in columns:
        key, doubt, given = heading_key(column.heading), None, column.without_missing()
        if not column.heading:
            raise table.error("a column has values but no heading. Give it one, or remove it.")
        if key in TARGET_HEADINGS and key != "y":
            doubt = "has a heading that suggests a second target"
        elif len(given.cells) >= _ROWS_TO_JUDGE_BY and _has_row_names(given, r"X(\.\d+)?|V1"):
            doubt = "may hold R's row numbers"
        elif given is not column and all(cell.casefold() in SPLIT_WORDS for cell in given.spellings()):
            doubt = "may mark the test rows, but has blanks"
        elif given.numbers:
            values = given.numbers.values
            steps = _steps_within_devices(values, owners[~column.gaps])
            if any(((values > 1e9 * unit) & (values < 2.2e9 * unit)).all() for unit in (1, 1e3, 1e6, 1e9)):
                doubt = "may hold Unix timestamps"
            elif len(steps) >= _ROWS_TO_JUDGE_BY and (steps > 0).all():
                doubt = "rises from row to row, like an id or a clock"
        if doubt:
            others = [each.heading for each in columns if each is not column]
            raise table.error(
                f"{quoted(column.heading)} {doubt}. List the columns to learn from in table.features, with "
                f"it or without. The others are: {listed(others, 30) or 'none'}."
            )
