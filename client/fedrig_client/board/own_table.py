"""Reads a board's own CSV table into the columns and labels that the server's table has.

Its cells are read as the server's are. No role or type is guessed from it, because one board may see a single
class, or a column that never changes.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig_core.boards.manifest import Manifest
from fedrig_core.csvfiles.cells import folded, read_number
from fedrig_core.csvfiles.table import CsvTable, listed, quoted
from fedrig_core.data import table_roles as roles
from fedrig_core.data.prepared import Prepared
from fedrig_core.data.table_cells import Column
from fedrig_core.data.table_columns import clean_columns, open_table, read_columns
from fedrig_core.data.table_devices import DeviceColumn
from fedrig_core.data.table_encoding import parse_kept
from fedrig_core.data.table_gaps import MISSING_CATEGORY, KeptColumn, filled_names, rows_to_keep
from fedrig_core.errors import InputError
from fedrig_core.user_code.samples import gather

_SET_UP_AGAIN = "After you change a key of [table], run 'fedrig pi setup' again."  # the kit holds those keys
_OR_DROP = f'Or remove the row, or set table.missing to "drop". {_SET_UP_AGAIN}'


def read_own_table(kit: Manifest, path: Path) -> Prepared:
    """Returns the board's samples, and writes what was decided for the user to the board's own log."""
    settings = kit.experiment.table
    table = open_table(path, roles.heading_keys(settings.target_column, roles.TARGET_HEADINGS))
    used = _used_columns(kit, table)
    notes: list[str] = []
    try:
        is_kept = rows_to_keep(table, used, settings.missing, notes)
    except InputError as error:
        raise InputError(f"{error} {_SET_UP_AGAIN}") from error
    is_test = np.zeros_like(is_kept)
    if used.split:
        is_test[is_kept] = roles.read_split(used.split.rows(is_kept))
    is_kept &= _own_rows(kit.name, used)
    is_test = is_test[is_kept]
    if is_test.all():
        raise table.error(" ".join([f"no row is for {quoted(kit.name)} to train on. Add one.", *notes]))

    features, target = parse_kept(table, used, is_kept, settings.decimal, notes)
    x = _inputs(features, kit.feature_names, notes)
    y = _codes(target.column, kit.label_names, target.numbers) if kit.label_names else _amounts(target)
    for note in notes:
        print(f"{path}: {note}", file=sys.stderr)
    test = {kit.name: (x[is_test], y[is_test])} if used.split else None
    return gather({kit.name: (x[~is_test], y[~is_test])}, test, settings.test_share)


def _used_columns(kit: Manifest, table: CsvTable) -> roles.UsedColumns:
    settings = kit.experiment.table
    features_at = _find_features(table, kit.feature_names)
    if settings.target_column:
        target_at = table.named_column("table.target_column", settings.target_column)
    else:
        target_at = roles.usual_column(table, "target", roles.TARGET_HEADINGS, features_at)
    rest_at = [at for at in range(len(table.header)) if at not in (*features_at, target_at)]
    device_keys = roles.heading_keys(settings.device_column, roles.DEVICE_HEADINGS)
    devices_at = [at for at in rest_at if table.keys[at] in device_keys]
    categories_at = [at for name in settings.categories or () for at in table.columns_called(name)]
    columns = clean_columns(read_columns(table), settings, categories_at, devices_at)
    device = None
    for at in devices_at:
        if len((device := DeviceColumn(columns[at])).names) > 1:
            break
    split = roles.take_split(table, [columns[at] for at in rest_at])
    return roles.UsedColumns(device, split, [columns[at] for at in features_at], columns[target_at])


def _kinds(heading: str, feature_names: Sequence[str]) -> dict[str, int]:
    """Returns a column's categories, with each one's index among the features."""
    prefix = f"{heading.casefold()}="
    return {name.removeprefix(prefix): at for at, name in enumerate(feature_names) if name.startswith(prefix)}


def _find_features(table: CsvTable, feature_names: list[str]) -> list[int]:
    found, missing = [], dict(enumerate(feature_names))
    for at, heading in enumerate(" ".join(each.casefold().split()) for each in table.header):
        places = [feature_names.index(heading)] if heading in feature_names else []
        if places := places or list(_kinds(heading, feature_names).values()):
            if not all([missing.pop(place, None) for place in places]):  # noqa: C419 (every one has to go)
                raise table.error(f"two columns are called {quoted(heading)}. Rename or remove one.")
            found.append(at)
    if missing:
        headings = list(dict.fromkeys(name.partition("=")[0] for name in missing.values()))
        raise table.error(f"the server's table also has {listed(headings)}. Give this one the same columns.")
    return found


def _own_rows(name: str, used: roles.UsedColumns) -> NDArray[np.bool_]:
    """Marks the rows that are this board's: all of them, unless a device column names several devices."""
    if used.device is None or len(used.device.names) == 1:
        return np.ones(len(used.target.cells), np.bool_)
    keys = np.array([folded(each).casefold() for each in used.device.names])
    return np.isin(used.device.owners, np.flatnonzero(keys == folded(name).casefold()))


def _inputs(features: list[KeptColumn], feature_names: list[str], notes: list[str]) -> NDArray[np.float32]:
    x = np.zeros((len(features[0].is_gap), len(feature_names)), np.float32)
    for feature in features:
        if (heading := feature.column.heading.casefold()) in feature_names:
            x[:, feature_names.index(heading)] = _amounts(feature)
            continue
        kinds = _kinds(heading, feature_names)
        if MISSING_CATEGORY not in kinds:
            _refuse_gaps(
                feature, "The server's table has none there, so the model has no category for it. Fill it in."
            )
        codes = _codes(filled_names(feature, notes), list(kinds))
        x[np.arange(len(x)), np.array(list(kinds.values()))[codes]] = 1
    return x


def _amounts(kept: KeptColumn) -> NDArray[np.float32]:
    if kept.numbers is None:
        raise kept.column.error(0, ", and the server's table has numbers there. Make them alike.")
    # The board's own median would stand for another value than the server's does.
    _refuse_gaps(
        kept,
        "A board does not have the server's median to fill it with. Fill it in, for example from "
        "fill_values in a run's inputs/task/fedrig-data.json.",
    )
    return kept.numbers.astype(np.float32)


def _refuse_gaps(kept: KeptColumn, advice: str) -> None:
    if kept.is_gap.any():
        raise kept.column.error(int(kept.is_gap.argmax()), f", a missing value. {advice} {_OR_DROP}")


def _codes(
    column: Column, known: Sequence[str], numbers: NDArray[np.float64] | None = None
) -> NDArray[np.int64]:
    """Returns each row's index among the server's names. Given `numbers`, it matches those instead."""
    by_text = {folded(name): at for at, name in enumerate(known)}
    by_number = {reading[0]: at for at, name in enumerate(known) if (reading := read_number(name))}
    code_of = {}
    for cell, row in column.spellings().items():
        if numbers is not None:
            code = by_number.get(numbers[row])
        elif (code := by_text.get(folded(" ".join(cell.split())))) is None and (reading := read_number(cell)):
            code = by_number.get(reading[0])  # as when a spreadsheet has saved 07 as 7
        if code is None:
            raise column.error(
                row, f", and the server's table knows only {listed(known)}. Give that table such a row."
            )
        code_of[cell] = code
    return np.array([code_of[cell] for cell in column.cells.tolist()], np.int64)
