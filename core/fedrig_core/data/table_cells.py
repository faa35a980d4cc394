"""Reads one column of a data table, as numbers or as names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.cells import INFINITE, decimal_mark, folded, read_number
from fedrig_core.csvfiles.missing import is_missing, is_missing_category
from fedrig_core.csvfiles.table import line_error, listed, quoted
from fedrig_core.errors import InputError

OR_LEAVE_OUT = "To leave a feature out, list the others in table.features."
# 12%, $5, 1.5kg and 3 ms, but not 4G.
_WITH_UNIT = re.compile(
    r"[-+(]?[$€£¥<>~']\s?-?\d[\d.,\s]*\)?|\(\d[\d.,]*\)|[-+]?\d[\d.,\s]*(?:[%$€£¥]|°\w?)"
    r"|[-+]?\d+(?:[.,]\d+)+\s?[^\W\d][\w/]{0,5}|[-+]?\d+\s[^\W\d][\w/]{0,3}"
)


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts 2 before 10, whatever the letter case and the punctuation."""
    parts = re.findall(r"(\d+)|([^\W\d_]+)", name.casefold())
    return [(word, len(digits.lstrip("0")), digits.lstrip("0")) for digits, word in parts], name


@dataclass(frozen=True)
class Numbers:
    """Holds a column's numbers. Until `settle_numbers` is called, 1,234 and 1.234 count as decimals."""

    values: NDArray[np.float64]
    shown: dict[str, int]  # the first row in which each mark is plainly the decimal one
    doubtful: dict[str, list[int]]  # the rows in which it may part thousands


@dataclass(eq=False)
class Column:
    """Holds one column's cells, parses them, and makes errors that point at a cell's line."""

    path: Path
    index: int  # among the file's columns
    heading: str
    cells: NDArray[Any]
    lines: NDArray[np.int64]
    is_category: bool = False  # whether table.categories lists it
    is_in_percent: bool = False  # whether its cells had percent signs

    def error(self, row: int, cause: str) -> InputError:
        cell = quoted(self.cells[row]) if self.cells[row] else "empty"
        return self.row_error(row, f"{quoted(self.heading)} is {cell}{cause}")

    def row_error(self, row: int, message: str) -> InputError:
        return line_error(self.path, int(self.lines[row]), message)

    def spellings(self) -> dict[str, int]:
        """Returns each different cell and its first row, in the file's order."""
        first_rows: dict[str, int] = {}
        for row, cell in enumerate(self.cells.tolist()):
            first_rows.setdefault(cell, row)
        return first_rows

    def rows(self, is_wanted: NDArray[np.bool_]) -> "Column":
        """Returns a column of some of the rows."""
        if is_wanted.all():
            return self
        return replace(self, cells=self.cells[is_wanted], lines=self.lines[is_wanted])

    def with_cells(self, is_replaced: NDArray[np.bool_], cell: str) -> "Column":
        cells = self.cells.copy()
        cells[is_replaced] = cell
        return replace(self, cells=cells)

    def without_percent_signs(self) -> "Column":
        """Returns the bare numbers of a column whose values are all percentages, or else the column."""
        has_sign = np.strings.endswith(self.cells, "%")
        if not has_sign.any() or not self.where(is_missing)[~has_sign].all():
            return self
        bare = self.cells.copy()
        bare[has_sign] = [cell.removesuffix("%").rstrip() for cell in bare[has_sign].tolist()]
        if not all(map(read_number, set(bare[has_sign].tolist()))):
            return self
        return replace(self, cells=bare, is_in_percent=True)

    def where(self, holds: Callable[[str], object]) -> NDArray[np.bool_]:
        """Marks the rows for whose cell `holds` is true."""
        cells = self.cells.tolist()
        found = set(filter(holds, set(cells)))
        return np.array([cell in found for cell in cells]) if found else np.zeros(len(cells), dtype=np.bool_)

    @cached_property
    def gaps(self) -> NDArray[np.bool_]:
        """Marks a feature's or a target's missing values. More spellings count among numbers than in text."""
        if self.is_category:
            return np.asarray(self.cells == "")
        gaps = self.where(is_missing)
        is_text = gaps.any() and not any(map(read_number, set(self.cells.tolist())))
        return self.where(is_missing_category) if is_text else gaps

    def without_missing(self) -> "Column":
        """Returns the column without its `gaps`."""
        return self.rows(~self.gaps)

    @cached_property
    def numbers(self) -> Numbers | None:
        """Parses a column without gaps as numbers, or gives None for text. A mixture is refused."""
        cells: list[str] = self.cells.tolist()
        readings = {cell: read_number(cell) for cell in set(cells)}
        values: list[float] = []
        shown: dict[str, int] = {}
        doubtful: dict[str, list[int]] = {}
        for row, cell in enumerate(cells):
            if (reading := readings[cell]) is None:
                self._refuse_unless_text([readings[cell] is not None for cell in cells])
                return None
            value, mark, is_doubtful = reading
            values.append(value)
            if mark and is_doubtful:
                doubtful.setdefault(mark, []).append(row)
            elif mark:
                shown.setdefault(mark, row)
        numbers = Numbers(np.array(values), shown, doubtful)
        if (too_large := np.abs(numbers.values) > np.finfo(np.float32).max).any():
            raise self.error(int(too_large.argmax()), ", too large for a 32-bit float. Rescale the column.")
        return numbers

    def _refuse_unless_text(self, is_number: list[bool]) -> None:
        mend = f"If the column holds categories, list it in table.categories. {OR_LEAVE_OUT}"
        for cell, row in self.spellings().items():
            if INFINITE.fullmatch(cell):
                raise self.error(row, ", which is not finite. Give a number, or remove the row.")
            if _WITH_UNIT.fullmatch(cell):
                raise self.error(row, f". Write the number alone, without any unit. {mend}")
        if any(is_number):
            most_are = sum(is_number) * 2 >= len(is_number)
            others = "numbers" if most_are else "text"
            correct = "Correct this cell."
            if most_are:
                correct += " If it stands for a missing value, add it to table.missing_words."
            raise self.error(
                is_number.index(not most_are), f", but other rows hold {others}. {correct} {mend}"
            )

    def names(self, notes: list[str]) -> tuple[list[str], NDArray[np.int64]]:
        """Returns the different names in natural order, and each row's index into them."""
        name_of: dict[str, str] = {}
        first_spelling: dict[str, str] = {}
        merged = None
        for cell in self.spellings():
            name = " ".join(cell.split())
            name_of[cell] = first_spelling.setdefault(folded(name), name)
            if name_of[cell] != name:
                merged = merged or f"{quoted(name)} and {quoted(name_of[cell])}"
        if merged:
            notes.append(f"In {quoted(self.heading)}, names such as {merged} count as one.")
        names = sorted(first_spelling.values(), key=natural_key)
        index_of = {name: index for index, name in enumerate(names)}
        codes = np.array([index_of[name_of[cell]] for cell in self.cells.tolist()], dtype=np.int64)
        for name in filter(is_missing, names):
            notes.append(
                f"In {quoted(self.heading)}, {quoted(name)} is read as a name, in "
                f"{(codes == index_of[name]).sum():,} of {len(codes):,} rows. If it stands for a missing "
                "value, add it to table.missing_words."
            )
        return names, codes


def headings(columns: Sequence[Column], most: int = 12) -> str:
    return listed([column.heading for column in columns], most)


def settle_numbers(columns: Sequence[Column], delimiter: str, stated: str | None, notes: list[str]) -> None:
    """Turns each 1,234 and 1.234 into thousands, in place, unless its mark is the file's decimal one."""
    numeric = [(column, column.numbers) for column in columns if column.numbers]
    shown = {mark for _, numbers in numeric for mark in numbers.shown}
    doubtful = {mark for _, numbers in numeric for mark in numbers.doubtful}
    decimal = stated or decimal_mark(shown, doubtful, delimiter)
    for column, numbers in numeric:
        for mark, row in numbers.shown.items():
            if stated and mark != stated:
                raise column.error(row, f', but table.decimal is "{stated}". Correct the one that is wrong.')
        for mark, rows in numbers.doubtful.items():
            if decimal is None:
                raise column.error(
                    rows[0],
                    f", and the file does not show whether '{mark}' marks decimals or thousands. "
                    'Set table.decimal to "." or ",".',
                )
            if mark != decimal:
                numbers.values[rows] = (numbers.values[rows] * 1000).round()
                example = f"{column.cells[rows[0]]} is read as {numbers.values[rows[0]]:.0f}"
                notes.append(f"In {quoted(column.heading)}, {example}: the decimal mark is '{decimal}'.")
