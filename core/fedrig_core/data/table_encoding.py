"""Turns the kept rows of a data table's features and target into arrays."""

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.table import CsvTable, heading_key, listed, quoted
from fedrig_core.data.table_cells import headings, settle_numbers
from fedrig_core.data.table_gaps import KeptColumn, filled_names, filled_numbers
from fedrig_core.data.table_roles import CLASS_HEADINGS, UsedColumns

MAX_VALUES = 250_000_000  # in `x`, where each category is a column
MAX_CLASSES = 10_000
MAX_CATEGORIES = 1000


def parse_kept(
    table: CsvTable, used: UsedColumns, is_kept: NDArray[np.bool_], decimal: str | None, notes: list[str]
) -> tuple[list[KeptColumn], KeptColumn]:
    """Returns the features and the target in the kept rows. Every row helps to settle the decimal mark."""
    columns = [*used.features, used.target]
    if in_percent := [column for column in columns if column.is_in_percent]:
        in_percent.sort(key=lambda column: column.index)
        notes.append(f"Read in percent, so that 60% is 60: {headings(in_percent)}.")
    given = {column: column.without_missing() for column in columns if not column.is_category}
    settle_numbers(list(given.values()), table.delimiter, decimal, notes)
    numbers = {
        column: own.numbers.values[is_kept[~column.gaps]] for column, own in given.items() if own.numbers
    }
    *features, target = (
        KeptColumn(each.rows(is_kept), each.gaps[is_kept], numbers.get(each)) for each in columns
    )
    return features, target


def encode_target(
    table: CsvTable, kept: KeptColumn, problem: str | None, notes: list[str]
) -> tuple[NDArray[np.int64] | NDArray[np.float32], list[str]]:
    """Returns the targets and the names of their classes, of which a regression has none."""
    target, name = kept.column, quoted(kept.column.heading)
    if kept.numbers is None:
        if problem == "regression":
            raise target.error(0, ", read as text, and regression needs numbers. Check table.problem.")
        labels, y = target.names(notes)
    else:
        values, y = np.unique(kept.numbers + 0.0, return_inverse=True)  # -0 is 0
        is_whole = bool((values == values.round()).all())
        is_headed = heading_key(target.heading) in CLASS_HEADINGS and len(values) * 2 <= len(y)
        if problem == "regression" or (not problem and not is_whole and not is_headed and len(values) > 2):
            return kept.numbers.astype(np.float32), []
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


def encode_features(
    table: CsvTable, features: list[KeptColumn], is_training: NDArray[np.bool_] | None, notes: list[str]
) -> tuple[NDArray[np.float32], list[str], dict[str, float]]:
    """Returns the inputs, their names and their fill values. Without `is_training`, no number is filled."""
    rows = len(features[0].is_gap)
    names: list[str] = []
    fill_values: dict[str, float] = {}
    cells: list[tuple[int | NDArray[np.int64], int | NDArray[np.float64]]] = []  # places in x, and values
    for feature in features:
        heading = feature.column.heading.casefold()
        if (numbers := feature.numbers) is not None:
            if is_training is not None:
                numbers, fill_values[heading] = filled_numbers(table, feature, is_training, notes)
            cells.append((len(names), numbers))
            names.append(heading)
            continue
        column = filled_names(feature, notes)
        kinds, codes = column.names(notes)
        if len(kinds) > MAX_CATEGORIES:
            limit = f"the limit is {MAX_CATEGORIES:,}. Group them, or leave it out of table.features."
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
