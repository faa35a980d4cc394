"""Reads a file in any format that `fedrig trace import` knows, as a trace or as device capacities."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrig.traces.capacities import Capacities
from fedrig.traces.cleaning import clean_intervals
from fedrig.traces.entries import gather
from fedrig.traces.findings import Findings
from fedrig.traces.intervals import Intervals, Window
from fedrig.traces.json_file import MAX_JSON_BYTES, json_members
from fedrig.traces.pickle_file import read_pickle
from fedrig.traces.session_log import read_session_log
from fedrig_core.csvfiles.table import quoted
from fedrig_core.errors import InputError
from fedrig_core.traces.formats import find_format
from fedrig_core.traces.trace import Trace


@dataclass(frozen=True)
class Imported:
    """Holds what a file was read as, its contents, and the repairs that were made to them."""

    kind: str
    contents: Trace | Capacities
    findings: Findings


def read_source(
    path: Path,
    window: Window | None = None,
    drop_never_online: bool = False,
    headings: Mapping[str, str] | None = None,
) -> Imported:
    """Reads and cleans a file. `headings` names a CSV file's "device", "start" or "end" column."""
    findings, window = Findings(), window or Window()
    kind, contents = _read(path, headings or {}, findings)
    if isinstance(contents, Capacities):
        if window != Window() or drop_never_online:
            raise InputError(f"{path} holds {kind}, which have no times. Give only --out.")
        if not contents.rates_kbps:
            raise InputError(" ".join([f"{path} has no usable device.", *findings.lines()]))
        return Imported(kind, contents, findings)

    trace = clean_intervals(path, contents, window, findings)
    never = np.diff(trace.offsets) == 0
    if never.any():
        action = "Dropped" if drop_never_online else "Kept"
        cause = "" if drop_never_online else "; --drop-never-online leaves them out"
        example = f"device {quoted(trace.names[int(never.argmax())])}"
        findings.add(action, "device", f"never online{cause}", example, int(never.sum()))
    if drop_never_online:
        names = [name for name, is_idle in zip(trace.names, never.tolist(), strict=True) if not is_idle]
        trace = Trace(names, trace.edges_s, np.unique(trace.offsets), trace.periods_s[~never])
    return Imported(kind, trace, findings)


def _read(path: Path, headings: Mapping[str, str], findings: Findings) -> tuple[str, Intervals | Capacities]:
    container = find_format(path, MAX_JSON_BYTES)
    if container == "CSV" and path.suffix.lower() != ".json":
        return "CSV", read_session_log(path, headings, findings)
    if headings:
        raise InputError(f"{path} is no CSV file, so leave out --{next(iter(headings))}-column.")
    if container == "pickle":
        devices = read_pickle(path)
        if not isinstance(devices, dict):
            raise InputError(
                f"{path} should hold a dictionary with an entry for each device, as FedScale's do."
            )
        return gather(path, ((0, key, entry) for key, entry in devices.items()), findings)
    return gather(path, json_members(path), findings)
