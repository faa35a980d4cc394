"""Runs fedrig on containers for a benchmark, and watches its processes' memory from outside."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from fedrig_core.record.events import Event, RunStarted, TaskEnded
from fedrig_core.record.log import EventReader, read_events

_SAMPLE_EVERY_S = 0.25


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    events: list[Event]
    command_s: float
    peak_bytes: dict[str, float]  # of the server, and of the largest worker

    @property
    def tasks(self) -> list[TaskEnded]:
        return [event for event in self.events if isinstance(event, TaskEnded)]


def fedrig_command(experiment: str, folder: Path, overrides: Sequence[str], *flags: str) -> list[str]:
    settings = [f"--set={each}" for each in overrides]
    return [sys.executable, "-m", "fedrig", "run", experiment, "--out", str(folder), *settings, *flags]


def check_succeeded(process: subprocess.Popen[Any]) -> None:
    if process.returncode:
        sys.exit(f"The run ended with status {process.returncode}.")


def summary_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "summary.json").read_bytes())


def _bytes_in_proc(pid: int, file: str, *fields: str) -> list[int]:
    """Reads the fields at one moment. Raises OSError or IndexError if the process has ended."""
    text = Path(f"/proc/{pid}/{file}").read_text(encoding="utf-8")
    return [1024 * int(text.split(f"\n{field}:")[1].split()[0]) for field in fields]


def peak_rss_bytes(pid: int) -> int:
    return _bytes_in_proc(pid, "status", "VmHWM")[0]


def peak_pss_bytes(pid: int) -> int:
    """Returns the kernel's own peak RSS, less what the process now shares with others."""
    # psutil reads RSS and PSS at different moments, so memory freed in between would count twice.
    rss, pss = _bytes_in_proc(pid, "smaps_rollup", "Rss", "Pss")
    return peak_rss_bytes(pid) - (rss - pss)


def run_on_containers(
    experiment: str, folder: Path, *overrides: str, once_started: Callable[[], None] | None = None
) -> Run:
    began_s, memory, reader = time.monotonic(), _PeakMemory(), EventReader(folder)
    with subprocess.Popen(fedrig_command(experiment, folder, overrides, "--on", "docker")) as process:
        while process.poll() is None:
            memory.sample()
            if once_started and any(isinstance(each, RunStarted) for each in reader.new_events()):
                once_started()
            time.sleep(_SAMPLE_EVERY_S)
    check_succeeded(process)
    summary = summary_of(folder)
    return Run(folder, summary, list(read_events(folder)), time.monotonic() - began_s, memory.peak_bytes)


class _PeakMemory:
    """Keeps the highest peak PSS of the server, and of any worker.

    It needs a Linux host, and the right to look at the containers' processes.
    """

    def __init__(self) -> None:
        self.peak_bytes = {"serve": 0.0, "worker": 0.0}
        self._samples = 0

    def sample(self) -> None:
        self._samples += 1
        if self._samples % 20:  # reading PSS walks the page tables, which would disturb the run
            return
        for process in psutil.process_iter(["cmdline", "name"]):
            command = process.info["cmdline"] or []
            if command[:4] == ["python", "-P", "-m", "fedrig"] and command[4] in self.peak_bytes:
                with suppress(ProcessLookupError, FileNotFoundError, IndexError):
                    peak = peak_pss_bytes(process.pid)
                    self.peak_bytes[command[4]] = max(self.peak_bytes[command[4]], peak)
