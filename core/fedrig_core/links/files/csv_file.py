"""Reads a rate trace from a plain CSV file, with a column of times and a column of rates.

```csv
time_s,mbps
0,12.5
10,0
13,4
20,4
```

Each rate holds until the next row's time. The last rate holds for the file's median step, or for the step
before it if that is shorter, so this trace repeats after 27 s. Times may start anywhere, and must rise. Rates
count payload. Some may be 0, but not all, and none may be negative or missing.

A link can name such a file directly, as a spreadsheet or a logger saved it:

- The file may have commas, semicolons or tabs, and decimal points or commas. It may be in UTF-8, UTF-16 or
  Windows-1252, and have a title, comments and other columns. It may have up to 100 MB and 2 million rows.
- The heading of the rates gives their unit, as in `kbps`, `Throughput (Mbit/s)` or `MB/s`. `mb/s` and `MBps`
  may mean bits or bytes, so they count as no unit.
- The heading of the times has a word such as `time` or `timestamp`, and perhaps a unit, as in `Time (ms)`.
- Dates, times of day and Unix times need no unit. Other numbers without a unit are seconds if their usual
  step is at least 0.01 and below 100.
- A column such as `end_s` or `duration_s` gives the last row its length. Earlier rows hold until the next.
- If the file has columns such as `downlink_mbps` and `uplink_mbps`, each direction takes its own.

Where a unit or a column is in doubt, a run refuses the file, and `fedrig link import` asks you. In a script,
answer with `--unit`, `--time-unit`, `--rate-column` or `--time-column`.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig_core.csvfiles.cells import read_number
from fedrig_core.csvfiles.dates import compact_date
from fedrig_core.csvfiles.table import MAX_LINES_ABOVE_HEADER, CsvTable, heading_key, line_error, quoted
from fedrig_core.errors import InputError
from fedrig_core.links.files.columns import Column, Row, read_moments, read_numbers, refuse_negative
from fedrig_core.links.files.formats import first_line, numbered_lines
from fedrig_core.links.files.headings import MBPS_IN, SECONDS_IN, USUAL_RATE_UNITS, Heading
from fedrig_core.links.files.recording import (
    BOTH_DIRECTIONS,
    TIME_DIGITS,
    AmbiguousError,
    Floats,
    OptionName,
    ReadOptions,
    Recording,
    edges_from_starts,
)
from fedrig_core.plurals import counted
from fedrig_core.traces.csv_file import FIRST_SERIAL_DAY, LAST_SERIAL_DAY

_HEAD_CHARACTERS = 100_000
_NO_HEADER = re.compile(r"""["']?[-+.]?\d[\d\s.,:/+\-eETZ"']*[,;\s][\d\s.,eE+\-"']+""")
_UNIX_TIMES = {"s": 1e9, "ms": 1e12, "us": 1e15, "ns": 1e18}  # and up to four times that: 2001 to 2096
_LIKELY_STEPS_S = (0.01, 100)
_LONG_STEP = 10  # times the usual one


def read_csv(path: Path, text: str, options: ReadOptions) -> Recording:
    """Reads a trace. Raises `AmbiguousError` where neither the file nor `options` settles how."""
    notes: list[str] = []
    last_end: tuple[Heading, Column] | None = None
    starts_with_a_row = bool(_NO_HEADER.fullmatch(first_line(text)))
    table = _find_table(path, text, options, in_comments=starts_with_a_row)
    if starts_with_a_row and not table.is_complete:
        delimiter, rows = _rows_without_header(path, text, options)
        times, rates = Column.of(path, "the time", rows, 0), Column.of(path, "the rate", rows, 1)
        time_heading = rate_heading = Heading("")
    elif len(table.header) < 2:
        raise InputError(
            f"{path} is in no format that fedrig knows. Save it as CSV, with the columns time_s and mbps."
        )
    else:
        headings = [Heading(cell.strip()) for cell in table.header]
        rate_at = _rate_column(table, headings, options, notes)
        time_at = _time_column(table, headings, rate_at, options)
        if not (rows := list(table.rows(needed=1 + max(time_at, rate_at)))):
            raise table.error("no rows follow the header. Add one for each rate.")
        delimiter, time_heading, rate_heading = table.delimiter, headings[time_at], headings[rate_at]
        times = Column.of(path, f"the time in {quoted(time_heading.text)}", rows, time_at)
        rates = Column.of(path, f"the rate in {quoted(rate_heading.text)}", rows, rate_at)
        last_end = _last_end(path, headings, rows[-1], taken=(time_at, rate_at))

    last_s: float | None = None
    if read_number(times.cells[0]):
        numbers, values, *ends = read_numbers([times, rates, *(last_end[1:] if last_end else ())], delimiter)
        time_unit = _given("--time-unit", options.time_unit, time_heading.time_unit, times)
        time_unit = time_unit or _likely_time_unit(times, numbers)
        starts_s = (numbers - numbers[0]) * SECONDS_IN[time_unit]
        if last_end:
            last_s = _last_length_s(*last_end, ends[0][0], numbers[-1], time_unit)
            notes.append(f"The last row lasts {last_s:,.6g} s, by {last_end[1].name}.")
    else:
        (values,), starts_s, time_unit = read_numbers([rates], delimiter), read_moments(times), "clock time"
    unit = _given("--unit", options.unit, rate_heading.rate_unit, rates)
    if unit is None:
        doubt = f"{rates.name} has no clear unit. Its median is {np.median(values):,.6g}."
        raise AmbiguousError(path, doubt, "unit", USUAL_RATE_UNITS)
    notes.append(f"Took {times.name} as {time_unit}, and {rates.name} as {unit}.")

    starts_s, mbps = (
        (starts_s - starts_s[0]).round(TIME_DIGITS),
        refuse_negative(rates, values) * MBPS_IN[unit],
    )
    is_new = _check_order(times, starts_s, mbps)
    edges_s = edges_from_starts(starts_s[is_new])
    if last_s:
        edges_s[-1] = round(edges_s[-2] + last_s, TIME_DIGITS)
    steps_s = np.diff(edges_s)
    if steps_s.max() > _LONG_STEP * np.median(steps_s):
        notes.append(f"Each rate holds until the next row, the longest for {steps_s.max():,.6g} s.")
    return Recording(edges_s, mbps[is_new], rate_heading.direction, notes)


def _rows_without_header(path: Path, text: str, options: ReadOptions) -> tuple[str, list[Row]]:
    if options.rate_column or options.time_column:
        raise InputError(f"{path} has no header, so its columns have no names. It reads as time, then rate.")
    first, rows = first_line(text), list[Row]()
    delimiter = next((mark for mark in ";\t," if mark in first), " ")
    for number, line in numbered_lines(text):
        cells = next(csv.reader([line[:1000]], delimiter=delimiter, skipinitialspace=True))
        if len(cells) < 2 or any(cells[2:]):
            mend = "Without a header, each line needs two: a time and a rate. Or add a header."
            raise line_error(path, number, f"it has {counted(len(cells), 'cell')}. {mend}")
        rows.append((number, cells))
    return delimiter, rows


def _find_table(path: Path, text: str, options: ReadOptions, in_comments: bool) -> CsvTable:
    """Finds the header among the comments, where NumPy writes it, or else among the other lines."""
    head = text[:_HEAD_CHARACTERS].split("\n")[: MAX_LINES_ABOVE_HEADER + 1]
    lines = [line for line in head if line.lstrip().startswith("#") == in_comments]
    cells = {Heading(cell) for line in lines for cell in re.split("[,;\t|]", line)}
    times = [options.time_column] if options.time_column else [each.text for each in cells if each.is_a_time]
    rates = (
        [options.rate_column] if options.rate_column else [each.text for each in cells if each.may_be_a_rate]
    )
    return CsvTable(path, text, [set(map(heading_key, times)), set(map(heading_key, rates))])


def _rate_column(table: CsvTable, headings: Sequence[Heading], options: ReadOptions, notes: list[str]) -> int:
    if options.rate_column:
        return table.named_column("--rate-column", options.rate_column)
    found = [at for at, each in enumerate(headings) if each.is_surely_a_rate]
    found = found or [at for at, each in enumerate(headings) if each.may_be_a_rate]
    if not found and len(headings) == 2 and headings[0].is_a_time:
        return 1
    if {headings[at].direction for at in found} == {"downlink", "uplink"}:
        found = [at for at in found if headings[at].direction == (options.direction or "downlink")]
        notes += [] if options.direction else [BOTH_DIRECTIONS]
    return _only(table, found, "rate_column", "rates")


def _time_column(table: CsvTable, headings: Sequence[Heading], rate_at: int, options: ReadOptions) -> int:
    if options.time_column:
        found = [table.named_column("--time-column", options.time_column)]
    elif len(headings) == 2 and headings[1 - rate_at].may_be_a_rate:
        raise table.error("it has no column of times. Add one, called time_s.")
    else:
        found = [at for at, key in enumerate(table.keys) if key == "times"]  # time_s
        found = found or [at for at, each in enumerate(headings) if each.is_a_time]
    if found == [rate_at]:
        raise table.error("the times and the rates cannot be the same column.")
    return _only(table, found, "time_column", "times")


def _last_end(
    path: Path, headings: Sequence[Heading], row: Row, taken: tuple[int, int]
) -> tuple[Heading, Column] | None:
    """Returns the cell in which the last row says when it ends or how long it lasts, if it has one."""
    for at, (heading, cell) in enumerate(zip(headings, row[1], strict=False)):
        if at not in taken and (heading.is_an_end or heading.is_a_length) and read_number(cell.strip()):
            return heading, Column.of(path, f"the time in {quoted(heading.text)}", [row], at)
    return None


def _last_length_s(heading: Heading, cell: Column, number: float, start: float, time_unit: str) -> float:
    length_s = number * SECONDS_IN[heading.time_unit or time_unit]
    length_s -= start * SECONDS_IN[time_unit] if heading.is_an_end else 0
    if round(length_s, TIME_DIGITS) <= 0:
        raise cell.error(0, ", so the row has no length. Correct it, or remove the row.")
    return float(length_s)


def _only(table: CsvTable, found: Sequence[int], option: OptionName, contents: str) -> int:
    if len(found) == 1:
        return found[0]
    doubt = f"several columns may hold the {contents}." if found else f"no heading names the {contents}."
    choices = [table.header[at].strip() for at in found or range(len(table.header))]
    raise AmbiguousError(table.path, f"{doubt} {table.list_columns()}", option, list(filter(None, choices)))


def _given(flag: str, given: str | None, stated: str | None, column: Column) -> str | None:
    if given and stated and given != stated:
        raise InputError(
            f"{column.path}: {flag} says {given}, and {column.name} is in {stated}. Correct one of them."
        )
    return given or stated


def _likely_time_unit(times: Column, numbers: Floats) -> str:
    """Returns the unit of times whose heading gives none, if their size leaves little doubt."""
    is_serial_day = FIRST_SERIAL_DAY <= numbers[0] <= numbers[-1] < LAST_SERIAL_DAY
    if is_serial_day or all(map(compact_date, numbers[:100].tolist())):
        mend = "Write it like 2024-01-31 18:30:00, or call the column time_s if it holds seconds."
        raise times.error(0, f", which looks like a date. {mend}")
    for unit, least in _UNIX_TIMES.items():
        if least <= numbers[0] < 4 * least:
            return unit
    step = abs(float(np.median(np.diff(numbers)))) if len(numbers) > 1 else 1
    if step == 0 or _LIKELY_STEPS_S[0] <= step < _LIKELY_STEPS_S[1]:  # repeated times have their own error
        return "s"
    doubt = f"{times.name} has no unit. Its usual step is {step:,.6g}."
    raise AmbiguousError(times.path, doubt, "time_unit", list(SECONDS_IN))


def _check_order(times: Column, starts_s: Floats, mbps: Floats) -> NDArray[np.bool_]:
    """Refuses times that do not rise, and returns which rows are more than a copy of the row before."""
    steps_s = np.diff(starts_s, prepend=-1)
    times.refuse(steps_s < 0, ", which is before the row above. Sort the rows, with the earliest first.")
    clashes = (steps_s == 0) & (np.diff(mbps, prepend=0) != 0)
    times.refuse(clashes, ", as in the row above, which has another rate. Keep one rate for each time.")
    return steps_s > 0
