"""Reads one column of a data table, as numbers or as names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.cells import INFINITE, decimal_mark, device_name, folded, read_number
from fedrig_core.csvfiles.missing import ERROR_VALUE, is_missing, is_missing_category, is_missing_device
from fedrig_core.csvfiles.table import line_error, quoted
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


class Column:
    """Holds one column's cells, parses them, and makes errors that point at a cell's line."""

    def __init__(self, path: Path, heading: str, cells: NDArray[Any], lines: NDArray[np.int64]) -> None:
        self.heading = " ".join(heading.split())
        self.cells = cells
        self._path = path
        self._lines = lines

    def error(self, row: int, cause: str) -> InputError:
        cell = quoted(self.cells[row]) if self.cells[row] else "empty"
        return self.row_error(row, f"{quoted(self.heading)} is {cell}{cause}")

    def row_error(self, row: int, message: str) -> InputError:
        return line_error(self._path, int(self._lines[row]), message)

    def spellings(self) -> dict[str, int]:
        """Returns each different cell and its first row, in the file's order."""
        first_rows: dict[str, int] = {}
        for row, cell in enumerate(self.cells.tolist()):
            first_rows.setdefault(cell, row)
        return first_rows

    def rows(self, is_wanted: NDArray[np.bool_]) -> "Column":
        """Returns a column of some of the rows. Numbers that were read and settled stay as they are."""
        if is_wanted.all():
            return self
        part = Column(self._path, self.heading, self.cells[is_wanted], self._lines[is_wanted])
        if numbers := vars(self).get("numbers"):
            part.numbers = Numbers(numbers.values[is_wanted], {}, {})
        return part

    def with_cells(self, is_replaced: NDArray[np.bool_], cell: str) -> "Column":
        cells = self.cells.copy()
        cells[is_replaced] = cell
        return Column(self._path, self.heading, cells, self._lines)

    def without_percent_signs(self) -> "Column | None":
        """Returns the bare numbers of a column whose values are all percentages, or else None."""
        has_sign = np.strings.endswith(self.cells, "%")
        if not has_sign.any() or not self.where(is_missing)[~has_sign].all():
            return None
        bare = self.cells.copy()
        bare[has_sign] = [cell.removesuffix("%").rstrip() for cell in bare[has_sign].tolist()]
        if not all(map(read_number, set(bare[has_sign].tolist()))):
            return None
        return Column(self._path, self.heading, bare, self._lines)

    def where(self, holds: Callable[[str], object]) -> NDArray[np.bool_]:
        """Marks the rows for whose cell `holds` is true."""
        cells = self.cells.tolist()
        found = set(filter(holds, set(cells)))
        return np.array([cell in found for cell in cells]) if found else np.zeros(len(cells), dtype=np.bool_)

    @cached_property
    def gaps(self) -> NDArray[np.bool_]:
        """Marks a feature's or a target's missing values. More spellings count among numbers than in text."""
        gaps = self.where(is_missing)
        is_text = gaps.any() and not any(map(read_number, set(self.cells.tolist())))
        return self.where(is_missing_category) if is_text else gaps

    def device_gaps(self, is_category: bool) -> NDArray[np.bool_]:
        """Marks the rows that name no device. `is_category` is whether table.categories lists the column."""
        if is_category:
            return self.where(lambda cell: not cell or ERROR_VALUE.fullmatch(cell))
        return self.where(is_missing_device)

    def without_missing(self) -> "Column":
        """Returns the column without its `gaps`."""
        return self.rows(~self.gaps)

    def refuse_missing(self, is_refused: Callable[[str], bool] | None = None) -> None:
        """Raises InputError at the first cell of a board's table that is empty, or that `is_refused`."""
        for cell, row in self.spellings().items():
            if not cell or (is_refused and is_refused(cell)):
                mend = "Fill it in, or remove the row. table.missing does not apply to a board's own table."
                raise self.error(row, f", a missing value. {mend}")

    @cached_property
    def numbers(self) -> Numbers | None:
        """Parses the cells as numbers, or gives None for a column of text. A mixture is refused."""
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
        self.refuse_missing(is_missing if any(is_number) else is_missing_category)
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

    def names(
        self, notes: list[str], tidy: Callable[[str], str] = str
    ) -> tuple[list[str], NDArray[np.int64]]:
        """Returns the different names in natural order, and each row's index into them."""
        name_of: dict[str, str] = {}
        first_spelling: dict[str, str] = {}
        merged = None
        for cell, row in self.spellings().items():
            try:
                name = tidy(" ".join(cell.split()))
            except ValueError as error:
                raise self.row_error(row, str(error)) from None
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

    def devices(self, notes: list[str], is_category: bool) -> tuple[list[str], NDArray[np.int64]]:
        """Returns `names` for the device column. `is_category` is whether table.categories lists it."""

        def tidy(cell: str) -> str:
            name = device_name(cell)
            if is_missing_device(name) and not is_category:
                raise ValueError(
                    f"the device is missing ({quoted(name)}). Name it on every row, or remove this one. If "
                    "that is its name, list the column in table.categories."
                )
            return name

        return self.names(notes, tidy)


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
