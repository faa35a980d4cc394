"""Kills a simulated run at random moments, resumes it, and sets it beside the unbroken run."""

import random
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from benchmarks.containers import fedrig_command
from benchmarks.faults.history import Checker, History, at_least_one, each_once, none
from benchmarks.report import Check
from fedrig_core.record import log
from fedrig_core.record.events import CohortSelected, Evaluated, RoundEnded, TaskEnded

_RESULTS = CohortSelected, TaskEnded, RoundEnded, Evaluated


@dataclass(frozen=True)
class Kills:
    """Describes a part that kills a simulation of Synthetic."""

    seed: str
    settings: tuple[str, ...]
    kills: int
    checkers: tuple[Checker, ...] = ()

    def checks(self, scratch: Path) -> Iterator[Check]:
        whole, run, draws = History(scratch / "whole"), History(scratch / "killed"), random.Random(self.seed)
        subprocess.run(self._command(whole.folder), stdout=subprocess.DEVNULL, check=True)
        command, whole_bytes = self._command(run.folder), (whole.folder / log.FILE_NAME).stat().st_size
        killed = sum(
            _kill_at(command, run.folder / log.FILE_NAME, share * whole_bytes, draws.uniform(0, 0.05))
            for share in sorted(draws.uniform(0, 0.95) for _ in range(self.kills))
        )
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        yield Check("kills", killed, str(self.kills), killed == self.kills)
        yield at_least_one("resumes in the log", run.summary["resumes"])
        found, expected = (each.summary["model_sha256"] for each in (run, whole))
        yield Check("model_sha256", found[:12], expected[:12], found == expected)
        differing = sum(one != other for one, other in zip_longest(_results(run), _results(whole)))
        yield none("cohorts, tasks, rounds and scores that differ", differing)
        for checker in (each_once, *self.checkers):
            yield from checker(run)

    def _command(self, folder: Path) -> list[str]:
        return fedrig_command("synthetic", folder, self.settings, "--on", "sim", "--port", "0", "--resume")


def _kill_at(command: list[str], events: Path, size_bytes: float, delay_s: float) -> bool:
    """Kills the run `delay_s` after its log has reached that size, and returns whether it still ran."""
    since_ns = time.time_ns()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if (
                events.exists()
                and (now := events.stat()).st_mtime_ns > since_ns
                and now.st_size >= size_bytes
            ):
                time.sleep(delay_s)
                process.kill()
                break
            time.sleep(0.002)
    return process.returncode == -9


def _results(run: History) -> Iterator[object]:
    """Yields the events that hold results, without what differs between any two runs."""
    for event in run.events:
        if isinstance(event, _RESULTS):
            yield _without_run_id(event) if isinstance(event, TaskEnded) else replace(event, wall_s=0.0)


def _without_run_id(task: TaskEnded) -> TaskEnded:
    """A task's id begins with a random name that each start of the server draws."""
    stages = tuple(replace(each, task=_without_run_id(each.task)) for each in task.stages)
    return replace(task, wall_s=0.0, task_id=task.task_id.partition("-")[2], stages=stages)
