"""Refuses, drops or fills a data table's missing values, as `table.missing` says, and tells what it did."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.missing import is_missing
from fedrig_core.csvfiles.table import CsvTable, listed, quoted
from fedrig_core.data.table_cells import OR_LEAVE_OUT, Column
from fedrig_core.data.table_roles import UsedColumns
from fedrig_core.errors import first_few

Gaps = Mapping[Column, NDArray[np.bool_]]  # each column's rows that have no value
MISSING_CATEGORY = "(missing)"
_MOST_NAMED = 30


@dataclass(frozen=True)
class KeptColumn:
    """Holds a feature or the target in the rows that are kept."""

    column: Column
    is_gap: NDArray[np.bool_]
    numbers: NDArray[np.float64] | None  # of the rows that have a value, unless it holds names


def rows_to_keep(
    table: CsvTable, used: UsedColumns, policy: str | None, notes: list[str]
) -> NDArray[np.bool_]:
    """Returns the rows that stay."""
    gaps = _find_gaps(used)
    features = {*used.features} - {used.device and used.device.column}
    if empty := [column for column in gaps if gaps[column].all()]:
        mend = OR_LEAVE_OUT if empty[0] in features else "Fill it in."
        raise table.error(f"every value of {quoted(empty[0].heading)} is missing. {mend}")
    if policy not in ("drop", "fill"):
        _refuse(gaps)
    elif not _in_any(gaps).any():
        notes.append("No value is missing in the columns that are used.")
    needed = {column: rows for column, rows in gaps.items() if policy != "fill" or column not in features}
    if (is_dropped := _in_any(needed)).any():
        dropped = f"{is_dropped.sum():,} of {len(is_dropped):,} rows, which lack values: {_counts(needed)}."
        if (~is_dropped).sum() < 2:
            raise table.error(f"table.missing leaves too few rows. It drops {dropped} {OR_LEAVE_OUT}")
        notes.append(f"Dropped {dropped}")
    return ~is_dropped


def note_lost_classes(target: Column, kept: Column, notes: list[str]) -> None:
    if lost := sorted(target.spellings().keys() - kept.spellings() - {""}):
        notes.append(
            f"No row is left in which {quoted(target.heading)} is {listed(lost, 30)}, so the scores "
            "leave any such class out. If a class was read as a missing value, list the column in "
            "table.categories."
        )


def filled_numbers(
    table: CsvTable, feature: KeptColumn, is_training: NDArray[np.bool_], notes: list[str]
) -> tuple[NDArray[np.float64], float]:
    """Returns every row's number, and the median of the training rows, which stands in for a missing one."""
    assert feature.numbers is not None
    column, is_gap = feature.column, feature.is_gap
    name, known = quoted(column.heading), feature.numbers[is_training[~is_gap]]
    if not len(known):
        raise table.error(f"no training row has a value of {name} to fill the others with. {OR_LEAVE_OUT}")
    median = float(np.median(known))
    values = np.full(len(is_gap), median)
    values[~is_gap] = feature.numbers
    if is_gap.any():
        told = f"{_missing_in(column, is_gap)}, which get {median:g}, the median of the training rows."
        if known.min() == known.max():
            told += " They all have that value. If a blank means something, list it in table.categories."
        notes.append(told)
    return values, median


def filled_names(feature: KeptColumn, notes: list[str]) -> Column:
    """Returns the column with its missing values as a category of their own."""
    column, is_gap = feature.column, feature.is_gap
    if not is_gap.any():
        return column
    notes.append(f"{_missing_in(column, is_gap)}, which get the category {quoted(MISSING_CATEGORY)}.")
    return column.with_cells(is_gap, MISSING_CATEGORY)


def _find_gaps(used: UsedColumns) -> Gaps:
    gaps = {used.device.column: used.device.gaps} if used.device else {}
    if used.split:
        gaps[used.split] = used.split.where(is_missing)
    for column in (*used.features, used.target):
        gaps[column] = column.gaps | gaps.get(column, False)  # the device may be a feature too
    return gaps


def _refuse(gaps: Gaps) -> None:
    if not (has_gap := _in_any(gaps)).any():
        return
    row = int(has_gap.argmax())
    column = next(column for column in gaps if gaps[column][row])
    or_keep = " If it is a name, list the column in table.categories." if column.cells[row] else ""
    raise column.error(
        row,
        f", a missing value.{or_keep} In all, values are missing in {has_gap.sum():,} of {len(has_gap):,} "
        f'rows: {_counts(gaps)}. Set table.missing to "drop" to leave those rows out, or to "fill" to fill '
        f"in their features. {OR_LEAVE_OUT}",
    )


def _in_any(gaps: Gaps) -> NDArray[np.bool_]:
    return np.asarray(np.any(list(gaps.values()), axis=0))


def _counts(gaps: Gaps) -> str:
    most_first = sorted((column for column in gaps if gaps[column].any()), key=lambda each: -gaps[each].sum())
    return first_few([f"{gaps[each].sum():,} in {quoted(each.heading)}" for each in most_first], _MOST_NAMED)


def _missing_in(column: Column, is_gap: NDArray[np.bool_]) -> str:
    return f"{quoted(column.heading)} is missing in {is_gap.sum():,} of {len(is_gap):,} rows"
