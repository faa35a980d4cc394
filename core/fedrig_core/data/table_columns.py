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
from fedrig_core.experiment.table import TableSettings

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
    settings: TableSettings,
    categories_at: Collection[int],
    devices_at: Collection[int],
) -> list[Column]:
    """Empties the cells that hold a missing word, marks the categories, and takes percent signs off."""
    words, cleaned = {*(settings.missing_words or ())}, []
    for at, column in enumerate(columns):
        blanked = column.with_cells(column.where(words.__contains__), "") if words else column
        if at in categories_at:
            cleaned.append(replace(blanked, is_category=True))
        elif at in devices_at:
            cleaned.append(blanked)
        else:
            cleaned.append(_without_numbers(blanked, words, settings.decimal).without_percent_signs())
    return cleaned


def _without_numbers(column: Column, words: Collection[str], decimal: str | None) -> Column:
    """Empties the cells that spell one of the words' numbers in another way, as pandas writes -999.0."""
    numbers = {values[0] for word in words if len(values := _possible_values(word, decimal)) == 1}
    if not numbers:
        return column
    missing_cells = set()
    for cell, row in column.spellings().items():
        if numbers.intersection(values := _possible_values(cell, decimal)):
            if len(values) > 1:
                raise column.error(
                    row,
                    ", which is one of table.missing_words or not, depending on the decimal mark. "
                    'Set table.decimal to "." or ",".',
                )
            missing_cells.add(cell)
    return column.with_cells(column.where(missing_cells.__contains__), "")


def _possible_values(cell: str, decimal: str | None) -> list[float]:
    """Returns no value for text, and two for a cell such as 9,999 while the decimal mark is unknown."""
    if (reading := read_number(cell.removesuffix("%").rstrip())) is None:
        return []
    value, mark, may_part_thousands = reading
    if not may_part_thousands or mark == decimal:
        return [value]
    return [round(value * 1000)] if decimal else [value, round(value * 1000)]
