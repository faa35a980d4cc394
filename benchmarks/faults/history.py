"""Holds what is known of a run that went through faults, and the checks that every such run must pass."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.containers import summary_of
from benchmarks.report import Check
from fedrig_core.record.events import Event, RoundEnded, RunResumed, TaskEnded
from fedrig_core.record.log import read_events
from fedrig_server.checkpoint import read_checkpoint
from fedrig_server.schedules.replay import Script, script_of

EventT = TypeVar("EventT")
TaskKey = tuple[int, int]  # the round that started a task, and its device


@dataclass(frozen=True)
class Blow:
    """Records one fault that a run on containers went through."""

    name: str
    struck: dict[TaskKey, str]  # what each task was doing, both just before the fault and once it had begun
    recovered_in: int  # the first round that began after it with every worker


@dataclass(frozen=True)
class History:
    """Reads a run that has ended. Its checks may simulate further runs beside `folder`."""

    folder: Path
    blows: Sequence[Blow] = ()

    @cached_property
    def events(self) -> list[Event]:
        return list(read_events(self.folder))

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summary_of(self.folder)

    @cached_property
    def script(self) -> Script:
        return script_of(self.events)

    @cached_property
    def tasks(self) -> list[TaskEnded]:
        return self.all_of(TaskEnded)

    @cached_property
    def accepted(self) -> list[TaskEnded]:
        return [task for task in self.tasks if task.outcome == "accepted"]

    @cached_property
    def resumed_after(self) -> set[int]:
        return {each.after_round for each in self.all_of(RunResumed)}

    @cached_property
    def kept_across_a_resume(self) -> list[TaskEnded]:
        """The accepted tasks that were running at a checkpoint from which the run resumed."""
        return [task for task in self.accepted if self.resumed_after & {*range(key_of(task)[0], task.round)}]

    def all_of(self, kind: type[EventT]) -> list[EventT]:
        return [event for event in self.events if isinstance(event, kind)]


Checker = Callable[[History], Iterator[Check]]


def key_of(task: TaskEnded) -> TaskKey:
    return task.origin_round, task.device


def at_least_one(name: str, count: int) -> Check:
    return Check(name, count, "≥ 1", count >= 1)


def none(name: str, count: int) -> Check:
    return Check(name, count, "0", count == 0)


def each_once(run: History) -> Iterator[Check]:
    """Checks that no round or task is lost or counted twice. A stopped run's checkpoint may hold tasks."""
    numbers = [each.round for each in run.all_of(RoundEnded)]
    yield Check("rounds", len(numbers), "each once", numbers == [*range(1, len(numbers) + 1)])
    given = Counter((n, device) for n, past in run.script.items() for device in past.selection.devices)
    found = Counter(map(key_of, run.tasks))
    if run.summary["status"] != "finished":
        running = read_checkpoint(run.folder).state.facts.get("late_tasks", ())
        found.update((number, device) for number, _, _, device, *_ in running)
    yield Check("tasks", found.total(), f"each of {given.total()} once", found == given)
