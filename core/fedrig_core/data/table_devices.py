"""Reads the column that says which device each row of a data table belongs to."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.cells import device_name
from fedrig_core.csvfiles.missing import ERROR_VALUE, is_missing_device
from fedrig_core.csvfiles.table import listed, quoted
from fedrig_core.data.table_cells import Column


class DeviceColumn:
    """Holds the names of all the devices, and each row's index into them, which is -1 in its `gaps`."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.gaps = column.where(_is_blank_or_error if column.is_category else is_missing_device)
        self._parsed = _parse_names(column.rows(~self.gaps))
        self.owners = np.full(len(self.gaps), -1)
        self.names, self.owners[~self.gaps] = self._parsed.names([])

    def among(self, is_kept: NDArray[np.bool_], notes: list[str]) -> tuple[list[str], NDArray[np.int64]]:
        """Returns the names and owners of the rows that are kept, and notes the devices that have none."""
        # They are numbered again, since a device is spelt as in the first of its rows that is kept.
        names, owners = self._parsed.rows(is_kept[~self.gaps]).names(notes)
        if lost := sorted({*range(len(self.names))} - {*self.owners[is_kept].tolist()}):
            lost_names = listed([self.names[owner] for owner in lost], 30)
            notes.append(f"{len(lost):,} of the {len(self.names):,} devices lost every row: {lost_names}.")
        return names, owners


def _is_blank_or_error(cell: str) -> bool:
    return not cell or bool(ERROR_VALUE.fullmatch(cell))


def _parse_names(column: Column) -> Column:
    """Returns the column with each cell as the name of its device."""
    name_of = {}
    for cell, row in column.spellings().items():
        try:
            name = name_of[cell] = device_name(" ".join(cell.split()))
        except ValueError as error:
            raise column.row_error(row, str(error)) from None
        if is_missing_device(name) and not column.is_category:
            raise column.row_error(
                row,
                f"the device is missing ({quoted(name)}). Name it on every row, or remove this one. If "
                "that is its name, list the column in table.categories.",
            )
    names = [name_of[cell] for cell in column.cells.tolist()]
    return replace(column, cells=np.array(names, column.cells.dtype))
