"""Reads a data table's file into columns, and cleans their cells up."""

from array import array
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from fedrig_core import userfiles
from fedrig_core.csvfiles.cells import read_number
from fedrig_core.csvfiles.table import CsvTable
from fedrig_core.data.table_cells import Column
from fedrig_core.errors import InputError

MAX_TABLE_BYTES = 250_000_000
MAX_CELLS = 50_000_000


def open_table(path: Path, *wanted: Collection[str]) -> CsvTable:
    """Returns the table whose header has a heading from each of `wanted`."""
    return CsvTable(path, userfiles.read_text(path, MAX_TABLE_BYTES), wanted)


def read_columns(table: CsvTable) -> list[Column]:
    width = len(table.header)
    needed = 1 + max(at for at, key in enumerate(table.keys) if key or not at)
    if table.has_more_rows_than(MAX_CELLS // width, needed):
        raise InputError(f"{table.path} has more than the limit of {MAX_CELLS:,} cells. Use a sample.")
    rows, lines, blocks = table.rows(needed), array("q"), []
    while block := list(islice(rows, 1 + 100_000 // width)):
        lines.extend(line for line, _ in block)
        text = np.array([cells for _, cells in block], dtype=np.dtypes.StringDType())
        blocks.append(np.strings.strip(text))
    if len(lines) < 2:
        raise table.error("fewer than two rows follow the header. Add one for each sample.")
    return [
        Column(table.path, at, heading, np.concatenate([block[:, at] for block in blocks]), np.asarray(lines))
        for at, heading in enumerate(" ".join(each.split()) for each in table.header)
    ]


def clean_columns(
    columns: list[Column],
    missing_words: Collection[str] | None,
    categories_at: Collection[int],
    devices_at: Collection[int],
) -> list[Column]:
    """Empties the cells that hold a missing word, marks the categories, and takes percent signs off."""
    words, cleaned = {*(missing_words or ())}, []
    for at, column in enumerate(columns):
        blanked = column.with_cells(column.where(words.__contains__), "") if words else column
        if at in categories_at:
            cleaned.append(replace(blanked, is_category=True))
        elif at in devices_at:
            cleaned.append(blanked)
        else:
            cleaned.append(_without_numbers(blanked, words).without_percent_signs())
    return cleaned


def _without_numbers(column: Column, words: Collection[str]) -> Column:
    """Empties the cells that spell one of the words' numbers in another way, as pandas writes -999.0."""
    if not (numbers := {reading[0] for word in words if (reading := read_number(word))}):
        return column

    def is_listed(cell: str) -> bool:
        reading = read_number(cell.removesuffix("%").rstrip())
        return reading is not None and reading[0] in numbers

    return column.with_cells(column.where(is_listed), "")
