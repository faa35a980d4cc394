"""Gathers the devices of a JSON file or a pickle, by the shape of their entries."""

import math
from array import array
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedrig.traces.capacities import Capacities
from fedrig.traces.findings import Findings
from fedrig.traces.flash import read_log
from fedrig.traces.intervals import Intervals
from fedrig_core.csvfiles.table import heading_key, quoted
from fedrig_core.errors import InputError
from fedrig_core.traces.csv_file import COLUMNS
from fedrig_core.traces.csv_times import MAX_TIME_S, TimeCells, refuse_compact_dates
from fedrig_core.traces.trace import wrapped

MAX_DEVICES = 2_000_000
MAX_INTERVALS = 10_000_000

FLASH, FEDSCALE, CAPACITIES = "FLASH's event log", "FedScale's trace", "FedScale's device capacities"
LISTS, ROWS = "lists of intervals", "rows of intervals"
_KIND_BY_FIELD = {"messages": FLASH, "active": FEDSCALE, "computation": CAPACITIES}
_COLUMN_OF = {heading: column for column, headings in COLUMNS.items() for heading in headings}
_SHAPES = """Write the file like {"a": [[0, 60], [90, 120]], "b": []}, or as FLASH or FedScale do."""


def gather(
    path: Path, members: Iterable[tuple[int, Any, Any]], findings: Findings
) -> tuple[str, Intervals | Capacities]:
    """Returns a file's kind and contents. `members` are line numbers (0 in a pickle), keys and entries."""
    collector = _Collector(path, findings)
    for line, key, entry in members:
        try:
            collector.add(line, key, entry)
        except ValueError as error:
            place = (f", line {line}" if line else "") + ("" if key is None else f", {_device(key)}")
            raise InputError(f"{path}{place}: {error}") from error
    if collector.kind is None:
        raise InputError(f"{path} lists no device. {_SHAPES}")
    return collector.kind, collector.capacities if collector.kind == CAPACITIES else collector.intervals()


def _device(key: Any) -> str:
    return f"device {quoted(str(key))}"


@lru_cache(maxsize=256)
def _field(key: Any) -> str:
    plain = heading_key(str(key)[:100])
    return _COLUMN_OF.get(plain, plain)


def _fields(entry: dict[Any, Any]) -> dict[str, Any]:
    if len(entry) > 1000:
        raise ValueError(f"this entry has too many keys to be a device or an interval. {_SHAPES}")
    fields = {_field(key): value for key, value in entry.items()}
    if len(fields) < len(entry):
        raise ValueError("two of its keys mean the same. Remove one.")
    return fields


def _number(name: str, value: Any) -> float:
    if value is None:
        return math.nan
    if type(value) is float or (type(value) is int and abs(value) < 2**64):
        return float(value)
    raise ValueError(f"{name} should be a number.")


class _Collector:
    def __init__(self, path: Path, findings: Findings) -> None:
        self.kind: str | None = None
        self.capacities = Capacities()
        self._path, self._findings = path, findings
        self._index_of: dict[str, int] = {}
        self._periods_s = array("d")
        self._owners = array("q")
        self._times = TimeCells(path, ";", any_range=True)  # no delimiter settles a "1.234" in quotes

    def add(self, line: int, key: Any, entry: Any) -> None:
        fields = _fields(entry) if isinstance(entry, dict) else {}
        kind = LISTS if isinstance(entry, list) and key is not None else None
        if "device" in fields and "start_s" in fields:
            kind, key = ROWS, fields["device"]
        elif key is not None:
            kind = next((kind for field, kind in _KIND_BY_FIELD.items() if field in fields), kind)
        if kind is None or type(key) not in (str, int, float):
            raise ValueError(f"this is not a device with its intervals. {_SHAPES}")
        if kind != (self.kind or kind):
            raise ValueError(f"this is an entry of {kind}, after entries of {self.kind}. Split the file.")
        self.kind, name = kind, str(key).strip()

        if kind == CAPACITIES:
            if len(self.capacities.rates_kbps) >= MAX_DEVICES:
                raise ValueError(f"the file has more than the limit of {MAX_DEVICES:,} devices.")
            figures = [_number(field, fields.get(field)) for field in ("computation", "communication")]
            self.capacities.add(figures[0], figures[1], _device(name), self._findings)
        elif kind == ROWS:
            self._add_intervals(line, name, [entry], _number("period_s", fields.get("period_s")))
        elif kind == LISTS:
            if name in self._index_of:
                self._findings.add("Joined", "list", "its device is listed twice", _device(name))
            self._add_intervals(line, name, entry, math.nan)
        elif name in self._index_of:
            raise ValueError("the device is listed twice. Rename or remove one.")
        elif kind == FEDSCALE:
            self._add_fedscale(line, name, fields)
        elif not isinstance(fields["messages"], str):
            raise ValueError("messages should be one text, with a line for each event.")
        elif log := read_log(fields["messages"], _device(name), self._findings):
            self._add_seconds(line, name, *log)

    def intervals(self) -> Intervals:
        owners, periods_s = np.asarray(self._owners), np.asarray(self._periods_s)
        starts_s, ends_s = self._times.settle().reshape(-1, 2).T
        if not self._times.has_dates and np.isnan(periods_s).all():
            refuse_compact_dates(self._path, starts_s, ends_s)
        if self.kind == FLASH:
            # Events that share a second make intervals without length, which are no fault of the file.
            lasting = ends_s > starts_s
            owners, starts_s, ends_s = wrapped(owners[lasting], starts_s[lasting], ends_s[lasting], periods_s)
        return Intervals(list(self._index_of), owners, starts_s, ends_s, periods_s, self._times.has_dates)

    def _claim(self, name: str, intervals: int, period_s: float) -> None:
        if period_s <= 0 or period_s > MAX_TIME_S:
            raise ValueError(f"the period is {period_s:g} s. Give the length of the loop, up to ten years.")
        index = self._index_of.setdefault(name, len(self._index_of))
        if index == len(self._periods_s):
            self._periods_s.append(period_s)
        elif math.isnan(self._periods_s[index]):
            self._periods_s[index] = period_s
        elif period_s != self._periods_s[index] and not math.isnan(period_s):
            raise ValueError(f"{_device(name)} has two different periods. Give each device one.")
        if index >= MAX_DEVICES or len(self._owners) + intervals > MAX_INTERVALS:
            limits = f"{MAX_DEVICES:,} devices or {MAX_INTERVALS:,} intervals"
            raise ValueError(f"the file passes the limit of {limits}. Import a sample of the devices.")
        self._owners.extend([index] * intervals)

    def _add_seconds(self, line: int, name: str, edges_s: list[float], period_s: float) -> None:
        self._claim(name, len(edges_s) // 2, period_s)
        for edge_s in edges_s:
            self._times.add_number(line, "a time", edge_s)

    def _add_fedscale(self, line: int, name: str, fields: dict[str, Any]) -> None:
        starts, ends = fields["active"], fields.get("inactive")
        if not isinstance(starts, list) or not isinstance(ends, list):
            raise ValueError("active and inactive should be lists of seconds.")
        period_s = _number("finish_time", fields.get("finishtime"))
        if len(starts) != len(ends):
            self._findings.add("Dropped", "device", "active and inactive differ in length", _device(name))
        elif not 0 < period_s <= MAX_TIME_S:
            cause = "finish_time is missing, 0 or over ten years"
            self._findings.add("Dropped", "device", cause, _device(name))
        else:
            edges_s = [_number("each time", time) for pair in zip(starts, ends, strict=True) for time in pair]
            self._add_seconds(line, name, edges_s, period_s)

    def _add_intervals(self, line: int, name: str, intervals: list[Any], period_s: float) -> None:
        self._claim(name, len(intervals), period_s)
        for number, interval in enumerate(intervals, start=1):
            times = interval
            if isinstance(interval, dict):
                fields = _fields(interval)
                times = [fields[field] for field in ("start_s", "end_s") if field in fields]
            if not isinstance(times, list) or len(times) != 2:
                raise ValueError(f"interval {number} should be a start and an end, like [0, 60].")
            for time in times:
                if time is None or (line and isinstance(time, str)):
                    self._times.add_instant(line, "a time", (time or "").strip())
                else:
                    self._times.add_number(line, "a time", _number("each time", time))
