"""Finds the table in a CSV file as people save it, and yields the wanted columns of its rows."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from fedrig_core import userfiles
from fedrig_core.errors import InputError

MAX_LINES_ABOVE_HEADER = 100
_DELIMITERS = ",;\t|"
# Lines are cut one at a time: splitlines() or a StringIO would take several times the file's size.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def line_error(path: Path, line: int, message: str) -> InputError:
    return InputError(f"{path}, line {line}: {message}")


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")


class CsvTable:
    """`columns` maps each wanted column to the headings that mean it, in lower-case letters and digits."""

    def __init__(
        self, path: Path, max_bytes: int, columns: Mapping[str, Sequence[str]], required: Sequence[str]
    ) -> None:
        self._path = path
        self._required = required
        self._column_of = {heading: name for name, headings in columns.items() for heading in headings}
        self._lines = (found[0] for found in _LINE.finditer(userfiles.read_text(path, max_bytes)))
        self.header_line, self.delimiter, self.header = self._find_header()
        names = self._names(self.header)
        for name in columns:
            if names.count(name) > 1:
                raise line_error(path, self.header_line, f"two columns mean {name}. Remove or rename one.")
        self.positions = {name: names.index(name) if name in names else None for name in columns}

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and its cells, in the order of `columns`. A column that is absent reads as ""."""
        width = len(self.header)
        positions = [width if position is None else position for position in self.positions.values()]
        needed = 1 + max(self.positions[name] or 0 for name in self._required)
        reader = csv.reader(self._lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        next_line = self.header_line + 1
        try:
            for cells in reader:
                line, next_line = next_line, self.header_line + reader.line_num + 1
                if not "".join(cells).strip() or cells == self.header or self._is_comment(line, cells):
                    continue
                if len(cells) != width:
                    self._check_width(line, cells, needed)
                    cells += [""] * (width - len(cells))  # noqa: PLW2901
                cells.append("")
                yield line, [cells[position].strip() for position in positions]
        except csv.Error as error:
            message = f"this row is not valid CSV ({error}). Check its quotation marks."
            raise line_error(self._path, next_line, message) from error

    def _names(self, cells: list[str]) -> list[str | None]:
        return [self._column_of.get(re.sub(r"[\W_]", "", cell.lower())) for cell in cells]

    def _find_header(self) -> tuple[int, str, list[str]]:
        """The first line that names every required column under some delimiter."""
        nearest_line, fewest_missing = 0, list(self._required)
        for line, text in enumerate(islice(self._lines, MAX_LINES_ABOVE_HEADER + 1), start=1):
            for delimiter in _DELIMITERS:
                start = text[: csv.field_size_limit()]
                cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
                names = self._names(cells)
                missing = [name for name in self._required if name not in names]
                if not missing:
                    return line, delimiter, cells
                if len(missing) < len(fewest_missing):
                    nearest_line, fewest_missing = line, missing
        mend = f"The table should start with the line: {','.join(self._required)}"
        if nearest_line:
            raise line_error(self._path, nearest_line, f"no column is called {fewest_missing[0]}. {mend}")
        raise InputError(f"{self._path} has no header in its first {MAX_LINES_ABOVE_HEADER} lines. {mend}")

    def _is_comment(self, line: int, cells: list[str]) -> bool:
        first = cells[0].strip()
        if not first.startswith("#"):
            return False
        if first[1:2].isalnum() and any(cell.strip()[:1].isdigit() for cell in cells[1:]):
            raise line_error(
                self._path,
                line,
                f"{quoted(first)} may start a comment or a row. Put a space after the # to make it a "
                "comment, or else remove the #.",
            )
        return True

    def _check_width(self, line: int, cells: list[str], needed: int) -> None:
        if len(cells) < needed:
            mend = f"Separate its cells with {self.delimiter!r}, or start it with '# ' if it is a note."
        elif "".join(cells[len(self.header) :]).strip():
            mend = f"Write numbers like 1234.5, and put text that holds a {self.delimiter!r} in quotes."
        else:
            return
        message = f"the header has {len(self.header)} cells, and this row {len(cells)}. {mend}"
        raise line_error(self._path, line, message)
