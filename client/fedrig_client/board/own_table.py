"""Reads a board's own CSV table into the columns and labels that the server's table has.

Nothing is guessed from it: one board may see a single class, or a column that never changes.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig_core import userfiles
from fedrig_core.boards.manifest import Manifest
from fedrig_core.csvfiles.cells import read_number
from fedrig_core.csvfiles.table import CsvTable, heading_key, listed, quoted
from fedrig_core.data import table_roles as roles
from fedrig_core.data.prepared import Prepared
from fedrig_core.data.table import MAX_TABLE_BYTES, read_columns, take_split
from fedrig_core.data.table_cells import Column, settle_numbers
from fedrig_core.user_code.samples import gather


def read_own_table(kit: Manifest, path: Path) -> Prepared:
    settings = kit.experiment.table
    wanted = [heading_key(settings.target_column)] if settings.target_column else roles.TARGET_HEADINGS
    table = CsvTable(path, userfiles.read_text(path, MAX_TABLE_BYTES), [wanted])
    features_at = _find_features(table, kit.feature_names)
    if settings.target_column:
        target_at = table.named_column("table.target_column", settings.target_column)
    else:
        target_at = roles.usual_column(table, "target", roles.TARGET_HEADINGS, features_at)
    columns = read_columns(table)
    target = columns[target_at]
    amounts = [columns[at] for at in features_at if columns[at].heading.casefold() in kit.feature_names]
    amounts += [] if kit.label_names else [target]
    for column in amounts:
        if column.numbers is None:
            raise column.error(0, ", and the server's table has numbers there. Make them alike.")
    settle_numbers(amounts, table.delimiter, settings.decimal, [])

    x = np.zeros((len(target.cells), len(kit.feature_names)), np.float32)
    for column in (columns[at] for at in features_at):
        if column in amounts:
            x[:, kit.feature_names.index(column.heading.casefold())] = _values(column)
        else:
            kinds = _kinds(column.heading, kit.feature_names)
            x[np.arange(len(x)), np.array(list(kinds.values()))[_codes(column, list(kinds))]] = 1
    y = _codes(target, kit.label_names) if kit.label_names else _values(target)

    rest = [column for at, column in enumerate(columns) if at not in (*features_at, target_at)]
    is_test = roles.read_split(split) if (split := take_split(table, rest)) else None
    is_ours = _own_rows(kit, rest, len(x))
    is_train = is_ours if is_test is None else is_ours & ~is_test
    if not is_train.any():
        raise table.error(f"no row is for {quoted(kit.name)} to train on. Add one.")
    test = None if is_test is None else {kit.name: (x[is_ours & is_test], y[is_ours & is_test])}
    return gather({kit.name: (x[is_train], y[is_train])}, test, settings.test_share)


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


def _values(column: Column) -> NDArray[np.float32]:
    assert column.numbers is not None
    return column.numbers.values.astype(np.float32)


def _codes(column: Column, known: Sequence[str]) -> NDArray[np.int64]:
    """Returns each row's index among the names that the server knows."""

    def as_text(name: str) -> str:
        name = " ".join(name.split())
        return name.casefold() if len(name) > 1 else name  # as `Column.names` has it

    def as_number(name: str) -> Any:
        return reading[0] if (reading := read_number(name)) else as_text(name)

    column.refuse_missing()
    by_text, by_number = ({key(name): at for at, name in enumerate(known)} for key in (as_text, as_number))
    code_of = {}
    for cell, row in column.spellings().items():
        if (code := by_text.get(as_text(cell), by_number.get(as_number(cell)))) is None:
            raise column.error(
                row, f", and the server's table knows only {listed(known)}. Give that table such a row."
            )
        code_of[cell] = code
    return np.array([code_of[cell] for cell in column.cells.tolist()], np.int64)


def _own_rows(kit: Manifest, rest: list[Column], rows: int) -> NDArray[np.bool_]:
    """Marks the rows that are this board's: all of them, unless a device column names several devices."""
    named = kit.experiment.table.device_column
    keys = [heading_key(named)] if named else roles.DEVICE_HEADINGS
    categories = [heading_key(heading) for heading in kit.experiment.table.categories or ()]
    for column in (each for each in rest if heading_key(each.heading) in keys):
        names, owners = column.devices([], heading_key(column.heading) in categories)
        if len(names) > 1:
            return np.array([name.casefold() == kit.name.casefold() for name in names])[owners]
    return np.ones(rows, bool)
