"""Reads a user's CSV data table: one row for each sample, with its device, features and target."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig_core import userfiles
from fedrig_core.csvfiles.missing import is_missing
from fedrig_core.csvfiles.table import CsvTable, heading_key, listed, quoted
from fedrig_core.data import table_roles as roles
from fedrig_core.data.partition import held_out
from fedrig_core.data.table_cells import Column, natural_key, settle_numbers
from fedrig_core.data.table_gaps import filled_names, filled_numbers, rows_to_keep
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings

MAX_TABLE_BYTES = 250_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
MAX_VALUES = 250_000_000  # in `x`, where each category is a column
MAX_CLASSES = 10_000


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


@dataclass(frozen=True)
class _Feature:
    """Holds a feature's column in the rows that are kept."""

    column: Column
    is_gap: NDArray[np.bool_]
    numbers: Column | None  # the rows that have a value, unless it is read as categories


def read_table(path: Path, settings: TableSettings) -> DeviceTable:
    wanted = [
        [heading_key(settings.device_column)] if settings.device_column else roles.DEVICE_HEADINGS,
        [heading_key(settings.target_column)] if settings.target_column else roles.TARGET_HEADINGS,
    ]
    table = CsvTable(path, userfiles.read_text(path, MAX_TABLE_BYTES), wanted)
    device_at, target_at, features_at = _find_columns(table, settings)
    categories_at = [table.named_column("table.categories", name) for name in settings.categories or ()]
    columns = read_columns(table)
    if words := {*(settings.missing_words or ())}:
        columns = [column.with_cells(column.where(words.__contains__), "") for column in columns]
    in_percent = {
        at: bare
        for at, column in enumerate(columns)
        if at not in (device_at, *categories_at) and (bare := column.without_percent_signs())
    }
    columns = [in_percent.get(at, column) for at, column in enumerate(columns)]
    device, target = columns[device_at], columns[target_at]
    categories = [columns[at] for at in categories_at]

    def gaps_in(column: Column) -> NDArray[np.bool_]:
        return column.cells == "" if column in categories else column.gaps

    gaps = {device: device.device_gaps(device in categories)}
    all_owners = np.full(len(device.cells), -1)
    all_devices, all_owners[~gaps[device]] = device.rows(~gaps[device]).devices([], device in categories)
    features = [columns[at] for at in features_at]
    rest = [column for column in columns if column not in (device, target, *features)]
    rest = [column for column in rest if column.heading or column.cells.any()]
    if split := take_split(table, rest):
        gaps[split] = split.where(is_missing)
    column_notes: list[str] = []
    # A row without a device or a target, such as a spreadsheet's totals, would hide what a column holds.
    is_sample = ~(gaps[device] | gaps_in(target))
    if settings.features is None and is_sample.any():
        features = _choose_features(table, rest, categories, is_sample, all_owners, column_notes)
    elif rest:
        column_notes.append(f"Left out, as table.features does not list them: {_headings(rest)}.")
    features.sort(key=lambda column: natural_key(column.heading.casefold()))
    gaps |= {each: gaps_in(each) for each in (*features, target)}

    notes: list[str] = []
    is_kept = rows_to_keep(table, gaps, {*features} - {device}, settings.missing, notes)
    device_names, owners = device.rows(is_kept).devices(notes, device in categories)
    if lost := sorted({*range(len(all_devices))} - {*all_owners[is_kept].tolist()}):
        names = listed([all_devices[owner] for owner in lost], 30)
        notes.append(f"{len(lost):,} of the {len(all_devices):,} devices lost every row: {names}.")
    is_test = None
    if split:
        is_test = roles.read_split(split.rows(is_kept))
        notes.append(f"{quoted(split.heading)} marks {is_test.sum():,} rows for testing.")
    notes += column_notes
    if percentages := [column for column in in_percent.values() if column in (*features, target)]:
        notes.append(f"Read in percent, so that 60% is 60: {_headings(percentages)}.")

    given = {column: column.without_missing() for column in (*features, target) if column not in categories}
    settle_numbers(list(given.values()), table.delimiter, settings.decimal, notes)
    numbers = {column: own.rows(is_kept[~gaps[column]]) for column, own in given.items() if own.numbers}
    kept_target = numbers.get(target) or target.rows(is_kept)
    y, label_names = _read_target(table, kept_target, target in categories, settings.problem, notes)
    if label_names and (lost_labels := sorted(target.spellings().keys() - kept_target.spellings() - {""})):
        notes.append(
            f"No row is left in which {quoted(target.heading)} is {listed(lost_labels, 30)}, so the scores "
            "leave any such class out. If a class was read as a missing value, list the column in "
            "table.categories."
        )
    is_training = None
    if settings.missing == "fill":
        is_training = ~(_held_out(device_names, owners, settings.test_share) if is_test is None else is_test)
    kept = [_Feature(each.rows(is_kept), gaps[each][is_kept], numbers.get(each)) for each in features]
    x, feature_names, fill_values = _read_features(table, kept, is_training, notes)
    problem = f"{len(label_names):,} classes: {listed(label_names)}" if label_names else "regression"
    summary = (
        f"{len(x):,} rows of {len(device_names):,} devices ({quoted(device.heading)}). "
        f"Target: {quoted(target.heading)} ({problem}). Features: {_headings(features, 30)}."
    )
    notes.insert(0, summary)
    return DeviceTable(x, y, owners, device_names, feature_names, label_names, is_test, notes, fill_values)


def rows_by_device(device_names: list[str], owners: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
    by_owner, ends = np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()
    return dict(zip(device_names, np.split(by_owner, ends[:-1]), strict=True))


def _held_out(device_names: list[str], owners: NDArray[np.int64], test_share: float) -> NDArray[np.bool_]:
    """Marks the rows that will be kept for testing, in a table that marks none itself."""
    is_test = np.zeros(len(owners), dtype=np.bool_)
    for name, rows in rows_by_device(device_names, owners).items():
        is_test[rows] = held_out(name, len(rows), test_share)
    return is_test


def _headings(columns: Sequence[Column], most: int = 12) -> str:
    return listed([column.heading for column in columns], most)


def _find_columns(table: CsvTable, settings: TableSettings) -> tuple[int, int, list[int]]:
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
        named[role] if role in named else roles.usual_column(table, role, headings, taken)
        for role, headings in (("device", roles.DEVICE_HEADINGS), ("target", roles.TARGET_HEADINGS))
    )
    if device == target or target in features:
        raise table.error(
            f"{quoted(table.header[target])} is the target. Do not name it in any other key of [table]."
        )
    return device, target, sorted(set(features))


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
        Column(table.path, heading, np.concatenate([block[:, at] for block in blocks]), np.asarray(lines))
        for at, heading in enumerate(table.header)
    ]


def take_split(table: CsvTable, rest: list[Column]) -> Column | None:
    """Removes the column that marks the test rows from `rest` and returns it, if there is one."""
    splits = [column for column in rest if roles.is_split(column)]
    if len(splits) > 1:
        raise table.error(f"each of {_headings(splits)} marks test rows. Keep only one.")
    return rest.pop(rest.index(splits[0])) if splits else None


def _choose_features(
    table: CsvTable,
    rest: list[Column],
    categories: list[Column],
    is_sample: NDArray[np.bool_],
    owners: NDArray[np.int64],
    notes: list[str],
) -> list[Column]:
    judged = {column: column.rows(is_sample) for column in rest if column not in categories}
    by_reason: dict[str | None, list[Column]] = {}
    for column in rest:
        reason = roles.why_left_out(judged[column], len(is_sample)) if column in judged else None
        by_reason.setdefault(reason, []).append(column)
    features = by_reason.pop(None, [])
    left_out = [f"{_headings(columns)} ({reason})" for reason, columns in by_reason.items()]
    told = f"Left out: {'; '.join(left_out)}. To choose yourself, list table.features." if left_out else ""
    if not features:
        raise table.error(f"no column is left to learn from. {told or 'Add one for each feature.'}")
    notes += [told] if told else []
    seen: set[str] = set()
    for column in features:
        if column.heading.casefold() in seen:
            raise table.error(f"two columns are called {quoted(column.heading)}. Rename or remove one.")
        seen.add(column.heading.casefold())
    roles.refuse_doubtful(
        table, [judged[column] for column in features if column in judged], owners[is_sample]
    )
    return features


def _read_target(
    table: CsvTable, target: Column, is_category: bool, problem: str | None, notes: list[str]
) -> tuple[NDArray[np.int64] | NDArray[np.float32], list[str]]:
    name = quoted(target.heading)
    if is_category or target.numbers is None:
        if problem == "regression":
            raise target.error(0, ", read as text, and regression needs numbers. Check table.problem.")
        labels, y = target.names(notes)
    else:
        values, y = np.unique(target.numbers.values + 0.0, return_inverse=True)  # -0 is 0
        is_whole = bool((values == values.round()).all())
        is_headed = heading_key(target.heading) in roles.CLASS_HEADINGS and len(values) * 2 <= len(y)
        if problem == "regression" or (not problem and not is_whole and not is_headed and len(values) > 2):
            return target.numbers.values.astype(np.float32), []
        if not problem and len(values) > 1 and not (is_whole and (is_headed or len(values) == 2)):
            raise table.error(
                f"{name} holds {len(values):,} different numbers from {values[0]:g} to {values[-1]:g}, which "
                'may be classes or amounts. Set table.problem to "classification" or "regression".'
            )
        labels = [repr(value).removesuffix(".0") for value in values.tolist()]
    if len(labels) == 1:
        raise target.error(0, " in every row, so there is nothing to learn. Check table.target_column.")
    if len(labels) > MAX_CLASSES:
        raise table.error(f"{name} has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}.")
    return y.astype(np.int64), labels


def _read_features(
    table: CsvTable, features: list[_Feature], is_training: NDArray[np.bool_] | None, notes: list[str]
) -> tuple[NDArray[np.float32], list[str], dict[str, float]]:
    """Returns the inputs, their names and their fill values. Without `is_training`, no number is filled."""
    rows = len(features[0].is_gap)
    names: list[str] = []
    fill_values: dict[str, float] = {}
    cells: list[tuple[int | NDArray[np.int64], int | NDArray[np.float64]]] = []  # places in x, and values
    for feature in features:
        heading = feature.column.heading.casefold()
        if (given := feature.numbers) and given.numbers:
            numbers = given.numbers.values
            if is_training is not None:
                numbers, fill_values[heading] = filled_numbers(
                    table, given, feature.is_gap, is_training, notes
                )
            cells.append((len(names), numbers))
            names.append(heading)
            continue
        column = filled_names(feature.column, feature.is_gap, notes)
        kinds, codes = column.names(notes)
        if len(kinds) > roles.MAX_CATEGORIES:
            limit = f"the limit is {roles.MAX_CATEGORIES:,}. Group them, or leave it out of table.features."
            raise table.error(f"{quoted(column.heading)} has {len(kinds):,} categories, and {limit}")
        notes.append(f"{quoted(column.heading)} is read as categories: {listed(kinds, 6)}.")
        cells.append((len(names) + codes, 1))
        names += [f"{heading}={kind}" for kind in kinds]
    if rows * len(names) > MAX_VALUES:
        raise table.error(
            f"{rows:,} rows of {len(names):,} features, with one for each category, pass the limit of "
            f"{MAX_VALUES:,} values. List fewer in table.features."
        )
    x = np.zeros((rows, len(names)), dtype=np.float32)
    for places, values in cells:
        x[np.arange(rows), places] = values
    return x, names, fill_values
