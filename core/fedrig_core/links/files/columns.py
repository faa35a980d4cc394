"""Turns the cells of a trace's columns into numbers, and names the line of any that cannot be read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrig_core.csvfiles.cells import decimal_mark, read_number
from fedrig_core.csvfiles.dates import is_day_first, needs_order, read_date
from fedrig_core.csvfiles.missing import is_missing
from fedrig_core.csvfiles.table import line_error, quoted
from fedrig_core.errors import InputError
from fedrig_core.links.files.recording import Floats

Row = tuple[int, Sequence[str]]  # a line's number, and its cells

_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")


@dataclass(frozen=True)
class Column:
    """Holds the cells of one column, each with its line."""

    path: Path
    name: str
    lines: list[int]
    cells: list[str]

    @classmethod
    def of(cls, path: Path, name: str, rows: Sequence[Row], at: int) -> "Column":
        return cls(path, name, [line for line, _ in rows], [cells[at].strip() for _, cells in rows])

    def error(self, row: int, cause: str) -> InputError:
        cell = quoted(self.cells[row]) if self.cells[row] else "empty"
        return line_error(self.path, self.lines[row], f"{self.name} is {cell}{cause}")

    def refuse(self, is_wrong: Iterable[object], cause: str) -> None:
        """Raises an error for the first row that is wrong."""
        for row, wrong in enumerate(is_wrong):
            if wrong:
                raise self.error(row, cause)


def read_numbers(columns: Sequence[Column], delimiter: str = ",") -> list[Floats]:
    """Reads columns of numbers together, since one may show the decimal mark that another leaves open."""
    readings = [[_number(column, row) for row in range(len(column.cells))] for column in columns]
    marks = {(mark, is_doubtful) for each in readings for _, mark, is_doubtful in each if mark}
    shown, doubtful = ({mark for mark, is_doubtful in marks if is_doubtful == kind} for kind in (False, True))
    decimal = decimal_mark(shown, doubtful, delimiter)
    found = []
    for column, each in zip(columns, readings, strict=True):
        if decimal is None:
            cause = ", and the file does not show whether that mark stands for decimals or thousands."
            mend = "Write thousands without a mark, and decimals with a fourth digit."
            column.refuse((is_doubtful for _, _, is_doubtful in each), f"{cause} {mend}")
        values = [round(value * 1000) if doubt and mark != decimal else value for value, mark, doubt in each]
        found.append(np.array(values, dtype=np.float64))
        column.refuse(~np.isfinite(found[-1]), ", which is too large.")
    return found


def read_rates(column: Column, delimiter: str = ",") -> Floats:
    return refuse_negative(column, read_numbers([column], delimiter)[0])


def refuse_negative(column: Column, rates: Floats) -> Floats:
    column.refuse(rates < 0, ", which is negative. Write 0 for an outage, or remove the row.")
    return rates


def read_moments(column: Column) -> Floats:
    """Returns dates with times, or times of day, as seconds since the first."""
    clocks = [_CLOCK.fullmatch(cell) for cell in column.cells]
    if clocks[0]:
        column.refuse((not clock for clock in clocks), ". Write every time like the first, as 18:30:00.")
        parts = [[float(part.replace(",", ".")) for part in clock.groups()] for clock in clocks if clock]
        return np.array([3600 * hours + 60 * minutes + seconds for hours, minutes, seconds in parts])
    day_first = next((order for order in map(is_day_first, column.cells) if order is not None), None)
    if day_first is None and len({re.split("[ ,T]", cell)[0] for cell in column.cells}) > 1:
        cause = ", and no date in the file shows whether days or months come first. Write the year first."
        column.refuse(map(needs_order, column.cells), cause)
    moments = []
    for row, cell in enumerate(column.cells):
        try:
            moments.append(read_date(cell, bool(day_first)))
        except ValueError:
            raise column.error(
                row, ". Write seconds, like 12.5, or dates like 2024-01-31 18:30:00."
            ) from None
    differs = (bool(each.tzinfo) != bool(moments[0].tzinfo) for each in moments)
    column.refuse(differs, ". Give every time a time zone, or none.")
    return np.array([(each - moments[0]).total_seconds() for each in moments])


def _number(column: Column, row: int) -> tuple[float, str | None, bool]:
    if reading := read_number(column.cells[row]):
        return reading
    if is_missing(column.cells[row]):
        raise column.error(
            row, ". Fill it in, or remove the row, so that the row before it holds for longer."
        )
    raise column.error(row, ". Write a number, like 12.5, without a unit.")
