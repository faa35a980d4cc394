"""Finds the columns of a data table that hold the device, the target, the split and the listed features."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.table import CsvTable, heading_key, listed, quoted
from fedrig_core.data.table_cells import Column, headings
from fedrig_core.data.table_devices import DeviceColumn
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings

MAX_COLUMNS = 10_000
DEVICE_HEADINGS = tuple(
    word + ending for word in ("device", "client", "user") for ending in ("", "id", "name")
)
CLASS_HEADINGS = ("label", "labels", "class")
TARGET_HEADINGS = (*CLASS_HEADINGS, "target", "y")
SPLIT_WORDS = {"train": False, "training": False, "test": True, "testing": True}
_IS_TEST_WORDS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


@dataclass(frozen=True)
class UsedColumns:
    """Holds the columns that are read, by their roles."""

    device: DeviceColumn | None  # which a board's own table may lack
    split: Column | None
    features: list[Column]
    target: Column


def heading_keys(named: str | None, usual: Collection[str]) -> Collection[str]:
    """Returns the keys of the headings that a role's column may have."""
    return [heading_key(named)] if named else usual


def find_columns(table: CsvTable, settings: TableSettings) -> tuple[int, int, list[int]]:
    """Returns the indices of the device, the target and the features that table.features lists."""
    if not table.header:
        raise InputError(f"{table.path} has no header. Start it with a line like: device,feature,label")
    if len(table.header) > MAX_COLUMNS:
        raise table.error(f"there are {len(table.header):,} columns, and the limit is {MAX_COLUMNS:,}.")
    features = [table.named_column("table.features", name) for name in settings.features or ()]
    named = {
        role: table.named_column(f"table.{role}_column", name)
        for role, name in (("device", settings.device_column), ("target", settings.target_column))
        if name
    }
    taken = [*features, *named.values()]
    device, target = (
        named[role] if role in named else usual_column(table, role, keys, taken)
        for role, keys in (("device", DEVICE_HEADINGS), ("target", TARGET_HEADINGS))
    )
    if device == target or target in features:
        raise table.error(
            f"{quoted(table.header[target])} is the target. Do not name it in any other key of [table]."
        )
    return device, target, sorted(set(features))


def usual_column(table: CsvTable, role: str, keys: Collection[str], taken: Collection[int]) -> int:
    found = [at for at, key in enumerate(table.keys) if key in keys and at not in taken]
    if "z" in table.keys or ("x" in table.keys and len(found) > 1):  # then y is a coordinate
        found = [at for at in found if table.keys[at] != "y"]
    if len(found) == 1:
        return found[0]
    if found:
        cause = f"each of {listed([table.header[at] for at in found])} may be the {role}."
    else:
        cause = f"it is not clear which column is the {role}. {table.list_columns()}"
    raise table.error(f"{cause} Name the right one in table.{role}_column.")


def take_split(table: CsvTable, rest: list[Column]) -> Column | None:
    """Removes the column that marks the test rows from `rest` and returns it, if there is one."""
    splits = [column for column in rest if _is_split(column)]
    if len(splits) > 1:
        raise table.error(f"each of {headings(splits)} marks test rows. Keep only one.")
    return rest.pop(rest.index(splits[0])) if splits else None


def _is_split(column: Column) -> bool:
    """Returns whether this is the column that marks the test rows."""
    seen = {SPLIT_WORDS.get(cell.casefold()) for cell in column.spellings()}
    return heading_key(column.heading) in ("split", "istest") or {False, True} <= seen


def read_split(column: Column) -> NDArray[np.bool_]:
    """Returns the rows that such a column marks for testing."""
    key, spellings = heading_key(column.heading), column.spellings()
    words = _IS_TEST_WORDS if key == "istest" else SPLIT_WORDS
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
