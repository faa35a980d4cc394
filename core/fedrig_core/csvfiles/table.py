"""Finds the table in a CSV file as people save it, and yields its rows."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from fedrig_core.csvfiles.missing import is_missing, is_missing_category
from fedrig_core.errors import InputError, first_few, nearest

MAX_LINES_ABOVE_HEADER = 100
MAX_LINE_LENGTH = 1_000_000
_DELIMITERS = ",;\t|"
# Lines are cut one at a time: splitlines() or a StringIO would take several times the file's size.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
_POSTGRES_FRAME = re.compile(r"\(\d+ rows?\)|-+(\+-+)+|\\\.")  # psql's count and rule, and COPY's end
_DIGIT = re.compile(r"\d")
_LETTER = re.compile(r"[^\W\d_]")


def line_error(path: Path, line: int, message: str) -> InputError:
    return InputError(f"{path}, line {line}: {message}")


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")


def listed(names: Sequence[str], most: int = 12) -> str:
    return first_few([*map(quoted, names)], most)


def heading_key(heading: str) -> str:
    """Returns what is left of a heading without its letter case, spaces and punctuation."""
    return _NOT_ALPHANUMERIC.sub("", heading.casefold())


def _is_blank(cells: list[str]) -> bool:
    """Returns whether a row is blank. R and databases write such a row as NA,NA,NA or the like."""
    return not "".join(cells).strip() or (
        cells.count(cells[0]) == len(cells) > 1 and is_missing_category(cells[0])
    )


class CsvTable:
    """Reads a CSV table, whose header is the first line with a heading from each set of `wanted`.

    Failing that, it is the likeliest line, so that the caller can say what it lacks. Only a table whose
    header is complete can give its rows.
    """

    def __init__(self, path: Path, text: str, wanted: Sequence[Collection[str]]) -> None:
        self.path = path
        self._text = text
        self.header_line, self.delimiter, self.header = self._find_header(wanted)
        self.keys = [heading_key(heading) for heading in self.header]
        self.is_complete = all(not set(self.keys).isdisjoint(headings) for headings in wanted)

    def error(self, message: str) -> InputError:
        """Returns an error that points at the header's line."""
        return line_error(self.path, self.header_line, message)

    def list_columns(self) -> str:
        return f"The columns are {listed([heading.strip() for heading in self.header], 30)}."

    def columns_called(self, name: str) -> list[int]:
        """Returns the indices of the columns headed `name`, or else of those that differ in punctuation."""
        plain = [" ".join(heading.casefold().split()) for heading in self.header]
        found = [at for at, heading in enumerate(plain) if heading == " ".join(name.casefold().split())]
        return found or [at for at, each in enumerate(self.keys) if each and each == heading_key(name)]

    def named_column(self, key: str, name: str) -> int:
        """Returns the index of the column `name`, which the user gave in `key`, or in a flag."""
        found = self.columns_called(name)
        if len(found) > 1:
            raise self.error(f"{len(found)} columns are called {quoted(name)}. Rename or remove all but one.")
        if not found:
            meant = nearest(name, self.header)
            mend = f"Did you mean {quoted(meant)}?" if meant else self.list_columns()
            raise self.error(f"{key} names {quoted(name)}, but there is no such column. {mend}")
        return found[0]

    def rows(self, needed: int) -> Iterator[tuple[int, list[str]]]:
        """Yields each row's line number and cells. A row may stop short after `needed` cells."""
        width, lines = len(self.header), islice(self._lines(), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        next_line = self.header_line + 1
        try:
            for cells in reader:
                line, next_line = next_line, self.header_line + reader.line_num + 1
                if _is_blank(cells) or self._repeats_header(cells):
                    continue
                if len(cells) == 1 < width and _POSTGRES_FRAME.fullmatch(cells[0]):
                    continue
                if "#" in cells[0] and self._is_comment(line, cells):
                    continue
                yield line, cells if len(cells) == width else self._fitted(line, cells, needed)
        except csv.Error as error:
            message = f"this row is not valid CSV ({error}). Check its quotation marks."
            raise line_error(self.path, next_line, message) from error

    def has_more_rows_than(self, most: int, needed: int) -> bool:
        """Returns whether there are more than `most` rows, without holding them in memory."""
        line_ends = self._text.count("\n") + self._text.count("\r") - self._text.count("\r\n")
        return line_ends > most and next(islice(self.rows(needed), most, None), None) is not None

    def _lines(self) -> Iterator[str]:
        for line, found in enumerate(_LINE.finditer(self._text), start=1):
            if len(found[0]) > MAX_LINE_LENGTH:
                message = (
                    f"it is longer than the limit of {MAX_LINE_LENGTH:,} characters. Is this a CSV file?"
                )
                raise line_error(self.path, line, message)
            yield found[0]

    def _find_header(self, wanted: Sequence[Collection[str]]) -> tuple[int, str, list[str]]:
        best: tuple[int, str, list[str]] = (1, ",", [])
        best_score = (0, 0)
        for line, text in enumerate(islice(self._lines(), MAX_LINES_ABOVE_HEADER + 1), start=1):
            for delimiter in _DELIMITERS:
                start = text[: csv.field_size_limit()]
                cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
                worded = [cell for cell in cells if _LETTER.search(cell)]
                keys = {heading_key(cell) for cell in set(cells)}
                found = sum(not keys.isdisjoint(headings) for headings in wanted)
                if found == len(wanted):
                    return line, delimiter, cells
                if len(cells) == len(best[2]) and len(worded) <= best_score[1] and _DIGIT.search(text):
                    continue  # a row of that table, even if it holds a wanted word
                # A title may hold a wanted word too, but seldom among other cells.
                if (score := (found * (len(worded) > 1), len(worded))) > best_score:
                    best, best_score = (line, delimiter, cells), score
        return best

    def _repeats_header(self, cells: list[str]) -> bool:
        """Returns whether a row repeats the header in any letter case, as happens in joined files."""
        if self.keys[-1][:1] not in cells[-1].casefold():  # which rules out most rows at little cost
            return False
        return len(cells) == len(self.keys) and all(map(str.__eq__, map(heading_key, cells), self.keys))

    def _is_comment(self, line: int, cells: list[str]) -> bool:
        first = cells[0].strip()
        if not first.startswith("#") or (len(cells) > 1 and is_missing(first)):
            return False
        if first[1:2].isalnum() and any(cell.strip().lstrip("-")[:1].isdigit() for cell in cells[1:]):
            raise line_error(
                self.path,
                line,
                f"{quoted(first)} may start a comment or a row. Put a space after the # to make it a "
                "comment, or else remove the #.",
            )
        return True

    def _fitted(self, line: int, cells: list[str], needed: int) -> list[str]:
        width = len(self.header)
        if len(cells) < needed:
            mend = f"Separate its cells with {self.delimiter!r}, or start it with '# ' if it is a note."
        elif "".join(cells[width:]).strip():
            mend = f"Write numbers like 1234.5, and put text that holds a {self.delimiter!r} in quotes."
            if len(cells) == width + 1 and cells[0].isdecimal():
                mend += " If R saved it, save it again with row.names = FALSE."
        else:
            return cells[:width] + [""] * (width - len(cells))
        raise line_error(self.path, line, f"the header has {width} cells, and this row {len(cells)}. {mend}")
