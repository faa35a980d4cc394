"""Decides which columns of a data table hold the device, the target, the split and the features."""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.cells import read_number
from fedrig_core.csvfiles.dates import is_day_first, read_date
from fedrig_core.csvfiles.missing import is_missing, is_missing_category
from fedrig_core.csvfiles.table import CsvTable, heading_key, listed, quoted
from fedrig_core.data.table_cells import Column

MAX_CATEGORIES = 1000
DEVICE_HEADINGS = tuple(
    word + ending for word in ("device", "client", "user") for ending in ("", "id", "name")
)
CLASS_HEADINGS = ("label", "labels", "class")
TARGET_HEADINGS = (*CLASS_HEADINGS, "target", "y")
_SPLIT_WORDS = {"train": False, "training": False, "test": True, "testing": True}
_IS_TEST_WORDS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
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


def usual_column(table: CsvTable, role: str, headings: Collection[str], taken: Collection[int]) -> int:
    found = [at for at, key in enumerate(table.keys) if key in headings and at not in taken]
    if "z" in table.keys or ("x" in table.keys and len(found) > 1):  # then y is a coordinate
        found = [at for at in found if table.keys[at] != "y"]
    if len(found) == 1:
        return found[0]
    if found:
        cause = f"each of {listed([table.header[at] for at in found])} may be the {role}."
    else:
        cause = f"it is not clear which column is the {role}. {table.list_columns()}"
    raise table.error(f"{cause} Name the right one in table.{role}_column.")


def is_split(column: Column) -> bool:
    """Returns whether this is the column that marks the test rows."""
    seen = {_SPLIT_WORDS.get(cell.casefold()) for cell in column.spellings()}
    return heading_key(column.heading) in ("split", "istest") or {False, True} <= seen


def read_split(column: Column) -> NDArray[np.bool_]:
    """Returns the rows that such a column marks for testing."""
    key, spellings = heading_key(column.heading), column.spellings()
    words = _IS_TEST_WORDS if key == "istest" else _SPLIT_WORDS
    for cell, row in spellings.items():
        if cell.casefold() not in words:
            allowed = "true or false" if key == "istest" else "train or test"
            raise column.error(row, f". This column splits the rows, so write {allowed}, or else remove it.")
    is_test = np.array([words[cell.casefold()] for cell in column.cells.tolist()])
    if is_test.all() or not is_test.any():
        raise column.error(
            0,
            ", and so is every row. Mark some rows for training and some for testing, or remove the column.",
        )
    return is_test


def why_left_out(column: Column, rows_in_file: int) -> str | None:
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


def refuse_doubtful(table: CsvTable, columns: Sequence[Column], owners: NDArray[np.int64]) -> None:
    """Stops at a column that may be a feature, or may give the answer away."""
    for column in columns:
        key, doubt, given = heading_key(column.heading), None, column.without_missing()
        if not column.heading:
            raise table.error("a column has values but no heading. Give it one, or remove it.")
        if key in TARGET_HEADINGS and key != "y":
            doubt = "has a heading that suggests a second target"
        elif len(given.cells) >= _ROWS_TO_JUDGE_BY and _has_row_names(given, r"X(\.\d+)?|V1"):
            doubt = "may hold R's row numbers"
        elif given is not column and all(cell.casefold() in _SPLIT_WORDS for cell in given.spellings()):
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
