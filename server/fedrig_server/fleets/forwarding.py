"""Defines the base class of the fleets that add something to another fleet."""

from collections.abc import Collection, Sequence

from fedrig_core.data.partition import Indices
from fedrig_core.devices.task import Report, Task
from fedrig_server.engine.interfaces import Fleet


class ForwardingFleet:
    """Passes every call on to another fleet. A subclass overrides only the calls that it changes."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    @property
    def missing_workers(self) -> int:
        return self._fleet.missing_workers

    def start_at(self, now_s: float) -> None:
        self._fleet.start_at(now_s)

    def advance(self, to_s: float) -> float:
        return self._fleet.advance(to_s)

    def online(self) -> Indices:
        return self._fleet.online()

    def dispatch(self, tasks: Sequence[Task]) -> None:
        self._fleet.dispatch(tasks)

    def next_event(self, until_s: float | None) -> Report | None:
        return self._fleet.next_event(until_s)

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        return self._fleet.cancel(task_ids)

    def set_aside_if_spoilt(self, cohort: Sequence[Report]) -> bool:
        return self._fleet.set_aside_if_spoilt(cohort)
