"""Works out the tasks' shares of the bottlenecks before another fleet runs them."""

from collections.abc import Collection, Sequence
from itertools import groupby

from fedrig_core.devices.shared_network import SharedNetwork
from fedrig_core.devices.task import Origin, Payload, Report, Task
from fedrig_core.net.garbage import no_collections
from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_server.engine.interfaces import Fleet
from fedrig_server.engine.schedule import Schedule
from fedrig_server.federation import Federation
from fedrig_server.fleets.forwarding import ForwardingFleet
from fedrig_server.fleets.queue_fleet import QueueFleet


def with_bottlenecks(fleet: Fleet, federation: Federation, schedule: Schedule, log: EventLog) -> Fleet:
    """Returns the fleet itself if the run has no bottlenecks."""
    if not federation.experiment.bottlenecks:
        return fleet
    if not schedule.tasks_outlast_rounds:
        return CohortSharing(fleet, federation)
    assert isinstance(fleet, QueueFleet)
    return RunningSharing(fleet, federation, log, runs_on=schedule.keeps_late_updates)


class CohortSharing(ForwardingFleet):
    """Times a cohort's tasks together when they start, since no other task can meet them."""

    def __init__(self, fleet: Fleet, federation: Federation) -> None:
        super().__init__(fleet)
        self._federation = federation

    def dispatch(self, tasks: Sequence[Task]) -> None:
        with no_collections():
            (network := self._new_network()).start(tasks)
            tasks = network.finish()
        self._fleet.dispatch(tasks)

    def _new_network(self) -> SharedNetwork:
        return SharedNetwork(self._federation.planner.router.bottlenecks, self._federation.traffic_steps_s)


class RunningSharing(CohortSharing):
    """Holds each task back until the network has ended it, since any later task may still slow it.

    A resumed run first plays the earlier tasks' transfers again, from the log. So the tasks that were in
    flight get the shares that they had.
    """

    _fleet: QueueFleet

    def __init__(self, fleet: QueueFleet, federation: Federation, log: EventLog, runs_on: bool) -> None:
        super().__init__(fleet, federation)
        self._runs_on = runs_on
        self._network = self._new_network()
        self._earlier = [each for each in log.earlier_events() if isinstance(each, events.TaskEnded)]
        self._starting: list[Task] = []
        self._unfinished: set[str] = set()

    def dispatch(self, tasks: Sequence[Task]) -> None:
        self._starting += tasks
        self._unfinished.update(task.id for task in tasks)

    def next_event(self, until_s: float | None) -> Report | None:
        self._start_tasks()
        while ended := self._network.advance(self._fleet.first_end_s(until_s)):
            self._hand_on(ended)
        return self._fleet.next_event(until_s)

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        """Schedules cancel only at the end of a run, so no further task starts."""
        self._start_tasks()
        self._hand_on(self._network.finish())
        return self._fleet.cancel(task_ids)

    def _start_tasks(self) -> None:
        starting: list[Task | events.TaskEnded] = [*self._earlier, *self._starting]
        starting.sort(key=_start_order)
        for start_s, together in groupby(starting, key=lambda each: each.start_s):
            while self._earlier and (ended := self._network.advance(start_s)):
                self._hand_on(ended)
            self._network.start(
                each if isinstance(each, Task) else self._plan_again(each) for each in together
            )
        self._earlier, self._starting = [], []

    def _plan_again(self, ended: events.TaskEnded) -> Task:
        device = ended.device
        origin = Origin(ended.origin_round, ended.start_s, ended.model_version)
        payload = Payload(*ended.network.payload_bytes) if ended.network else Payload(0, 0)
        stragglers, steps = [device] if ended.straggler else [], {device: ended.steps}
        return self._federation.planner.plan(origin, {device: payload}, stragglers, steps, self._runs_on)[0]

    def _hand_on(self, ended: Sequence[Task]) -> None:
        if ours := [task for task in ended if task.id in self._unfinished]:
            self._unfinished.difference_update(task.id for task in ours)
            self._fleet.dispatch(ours)


def _start_order(task: Task | events.TaskEnded) -> tuple[float, int]:
    return task.start_s, task.job.device if isinstance(task, Task) else task.device
