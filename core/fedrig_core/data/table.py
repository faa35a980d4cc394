"""Reads a user's CSV data table: one row for each sample, with its device, features and target."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.table import CsvTable, listed, quoted
from fedrig_core.data import table_roles as roles
from fedrig_core.data.partition import held_out
from fedrig_core.data.table_cells import headings, natural_key
from fedrig_core.data.table_columns import clean_columns, open_table, read_columns
from fedrig_core.data.table_devices import DeviceColumn
from fedrig_core.data.table_encoding import encode_features, encode_target, parse_kept
from fedrig_core.data.table_features import choose_features
from fedrig_core.data.table_gaps import note_lost_classes, rows_to_keep
from fedrig_core.experiment.table import TableSettings


@dataclass(frozen=True)
class DeviceTable:
    """Holds a parsed table. Rows keep the file's order, and features, devices and labels are sorted."""

    x: NDArray[np.float32]
    y: NDArray[np.int64] | NDArray[np.float32]
    owners: NDArray[np.int64]
    device_names: list[str]
    feature_names: list[str]
    label_names: list[str]  # empty for regression
    is_test: NDArray[np.bool_] | None
    notes: list[str]  # what was decided for the user, who should be shown them all
    fill_values: dict[str, float]  # for each feature that is a number, under table.missing = "fill"


def read_table(path: Path, settings: TableSettings) -> DeviceTable:
    table = open_table(
        path,
        roles.heading_keys(settings.device_column, roles.DEVICE_HEADINGS),
        roles.heading_keys(settings.target_column, roles.TARGET_HEADINGS),
    )
    used, left_out = _used_columns(table, settings)
    assert used.device is not None
    notes: list[str] = []
    is_kept = rows_to_keep(table, used, settings.missing, notes)
    device_names, owners = used.device.among(is_kept, notes)
    is_test = None
    if used.split:
        is_test = roles.read_split(used.split.rows(is_kept))
        notes.append(f"{quoted(used.split.heading)} marks {is_test.sum():,} rows for testing.")
    notes += left_out

    features, target = parse_kept(table, used, is_kept, settings.decimal, notes)
    y, label_names = encode_target(table, target, settings.problem, notes)
    if label_names:
        note_lost_classes(used.target, target.column, notes)
    is_training = None
    if settings.missing == "fill":
        is_training = ~(_held_out(device_names, owners, settings.test_share) if is_test is None else is_test)
    x, feature_names, fill_values = encode_features(table, features, is_training, notes)
    notes.insert(0, _summary(used, len(x), len(device_names), label_names))
    return DeviceTable(x, y, owners, device_names, feature_names, label_names, is_test, notes, fill_values)


def rows_by_device(device_names: list[str], owners: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
    by_owner, ends = np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()
    return dict(zip(device_names, np.split(by_owner, ends[:-1]), strict=True))


def _used_columns(table: CsvTable, settings: TableSettings) -> tuple[roles.UsedColumns, list[str]]:
    """Returns the columns by their roles, and notes on those that are left out."""
    device_at, target_at, features_at = roles.find_columns(table, settings)
    categories_at = [table.named_column("table.categories", name) for name in settings.categories or ()]
    columns = clean_columns(read_columns(table), settings, categories_at, [device_at])
    device, target = DeviceColumn(columns[device_at]), columns[target_at]
    features = [columns[at] for at in features_at]
    rest = [column for column in columns if column not in (device.column, target, *features)]
    rest = [column for column in rest if column.heading or column.cells.any()]
    split = roles.take_split(table, rest)
    notes: list[str] = []
    # A row without a device or a target, such as a spreadsheet's totals, would hide what a column holds.
    is_sample = ~(device.gaps | target.gaps)
    if settings.features is None and is_sample.any():
        features = choose_features(table, rest, is_sample, device.owners, notes)
    elif rest:
        notes.append(f"Left out, as table.features does not list them: {headings(rest)}.")
    features.sort(key=lambda column: natural_key(column.heading.casefold()))
    return roles.UsedColumns(device, split, features, target), notes


def _held_out(device_names: list[str], owners: NDArray[np.int64], test_share: float) -> NDArray[np.bool_]:
    """Marks the rows that will be kept for testing, in a table that marks none itself."""
    is_test = np.zeros(len(owners), dtype=np.bool_)
    for name, rows in rows_by_device(device_names, owners).items():
        is_test[rows] = held_out(name, len(rows), test_share)
    return is_test


def _summary(used: roles.UsedColumns, rows: int, devices: int, label_names: list[str]) -> str:
    assert used.device is not None
    problem = f"{len(label_names):,} classes: {listed(label_names)}" if label_names else "regression"
    return (
        f"{rows:,} rows of {devices:,} devices ({quoted(used.device.column.heading)}). "
        f"Target: {quoted(used.target.heading)} ({problem}). Features: {headings(used.features, 30)}."
    )
