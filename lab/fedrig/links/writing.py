"""Writes a rate trace as the plain CSV file that a link can name."""

from pathlib import Path

import numpy as np

from fedrig.traces.writing import write_text
from fedrig_core.links.files.recording import TIME_DIGITS, Floats, Recording, edges_from_starts


def write_csv(recording: Recording, out: Path) -> None:
    """Writes a file that reads back with the same times and duration, and the rates to nine digits."""
    starts_s, mbps = _rows(recording)
    times = (f"{start_s:.{TIME_DIGITS}f}".rstrip("0").rstrip(".") for start_s in starts_s.tolist())
    lines = (f"{time},{rate:.9g}\n" for time, rate in zip(times, mbps.tolist(), strict=True))
    write_text("".join(["time_s,mbps\n", *lines]), out)


def _rows(recording: Recording) -> tuple[Floats, Floats]:
    """Returns the steps. A reader infers the last row's length, so the last rate may get two more rows."""
    edges_s = recording.edges_s.round(TIME_DIGITS)
    if edges_from_starts(edges_s[:-1])[-1] == edges_s[-1]:
        return edges_s[:-1], recording.mbps
    steps_s = np.diff(edges_s)
    short_s = max(round(min(steps_s.min(), steps_s[-1] / 2) - 4e-7, TIME_DIGITS), 10**-TIME_DIGITS)
    added_s = (edges_s[-1] - short_s * np.array([2, 1])).round(TIME_DIGITS)
    added_s = added_s[added_s > edges_s[-2]]
    return np.append(edges_s[:-1], added_s), np.append(recording.mbps, [recording.mbps[-1]] * len(added_s))
