"""Defines the form that every trace format is read into, before cleaning."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.traces.findings import Findings
from fedrig_core.csvfiles.table import quoted


@dataclass
class Intervals:
    """Holds the online intervals of all devices as they were logged, one to a row."""

    names: list[str]
    owners: NDArray[np.int64]
    starts_s: NDArray[np.float64]
    ends_s: NDArray[np.float64]
    periods_s: NDArray[np.float64]  # for each device, and NaN where the file gives none
    has_dates: bool  # then the file sets no time 0, and its earliest time does

    def report(self, findings: Findings, rows: NDArray[np.bool_], action: str, cause: str) -> None:
        if rows.any():
            findings.add(action, "interval", cause, self.describe(int(rows.argmax())), int(rows.sum()))

    def drop(self, findings: Findings, rows: NDArray[np.bool_], cause: str) -> None:
        self.report(findings, rows, "Dropped", cause)
        self.keep(~rows)

    def keep(self, rows: NDArray[np.bool_]) -> None:
        if not rows.all():
            self.owners = self.owners[rows]
            self.starts_s, self.ends_s = self.starts_s[rows], self.ends_s[rows]

    def describe(self, row: int) -> str:
        name = quoted(self.names[self.owners[row]])
        return f"device {name}, {self.starts_s[row]:.13g} to {self.ends_s[row]:.13g} s"


@dataclass(frozen=True)
class Window:
    """Says which part of the source to keep. That part becomes one loop of the trace."""

    start_s: float = 0.0
    end_s: float | None = None
