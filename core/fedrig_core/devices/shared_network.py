"""Times the tasks whose transfers compete for bottlenecks, event by event."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count

from fedrig_core.devices.route import DOWN, UP, Leg, Legs, play_alone
from fedrig_core.devices.routing import capacities
from fedrig_core.devices.task import Task, Transfers
from fedrig_core.experiment.bottlenecks import Bottleneck
from fedrig_core.links.delivery import Delivery
from fedrig_core.links.fair_shares import FairLink, FairShares, Flow

_SAME_TIME_S = 1e-9  # equal transfers must end together, whatever rounding does, or ties would favour some
_STOP = -1  # in place of a leg's number


class _Running:
    """Follows one task through its legs. Its times are from the task's start."""

    __slots__ = ("deliveries", "flow", "held_s", "leg", "leg_number", "legs", "start_s", "task")
    legs: Legs
    leg: Leg

    def __init__(self, task: Task) -> None:
        self.task, self.start_s = task, task.start_s
        self.deliveries: list[Delivery] = []  # the last is under way, or waits for the training
        self.flow: Flow[_Running] | None = None
        self.leg_number = 0
        self.held_s: dict[str, float] = {}  # how long each bottleneck has set its rate, to within a step


class SharedNetwork:
    """Gives each transfer its max-min fair share, and hands a task back once its times are known."""

    def __init__(self, bottlenecks: Sequence[tuple[str, Bottleneck]], steps_s: tuple[float, float]) -> None:
        """The bottlenecks come with their names, outermost first. Progress is noted at `steps_s`."""
        self._bottlenecks, self._steps_s = bottlenecks, steps_s
        self._shares: FairShares[_Running] = FairShares()
        self._links: dict[tuple[int, str, int], FairLink] = {}  # by direction, name and group
        self._flows: list[dict[Flow[_Running], None]] = [{}, {}]  # by direction
        self._timers: list[tuple[float, int, _Running, int]] = []
        self._order, self._next_notes_s = count(), [0.0, 0.0]
        self._unfinished = 0
        self._ended: list[Task] = []

    def start(self, tasks: Iterable[Task]) -> None:
        """Each begins at its own start time, or at once if the network's clock has passed that."""
        for task in tasks:
            if task.route is None:  # its device is never online
                self._ended.append(task)
                continue
            self._unfinished += 1
            heappush(self._timers, (task.start_s, next(self._order), running := _Running(task), 0))
            if task.stop_s < math.inf:
                heappush(self._timers, (task.start_s + task.stop_s, next(self._order), running, _STOP))

    def advance(self, until_s: float) -> list[Task]:
        """Returns the next tasks to end, which end together, or none if none does by `until_s`."""
        self._play(until_s, to_first_end=True)
        ended, self._ended = self._ended, []
        return ended

    def finish(self) -> list[Task]:
        """Returns all the tasks, as they end if no other starts."""
        self._play(math.inf, to_first_end=False)
        ended, self._ended = self._ended, []
        return ended

    def _play(self, until_s: float, to_first_end: bool) -> None:
        shares, timers, next_notes_s = self._shares, self._timers, self._next_notes_s
        while self._unfinished:
            now_s, timer_s = shares.now_s, timers[0][0] if timers else math.inf
            # Tasks that start together are all added before the links are shared out.
            is_starting = timer_s <= now_s and timers[0][3] == 0
            finish_s = math.inf if is_starting else shares.next_finish_s()
            is_finish = finish_s <= timer_s + _SAME_TIME_S
            next_s = min(finish_s, timer_s)
            if next_s > now_s + (_SAME_TIME_S if is_finish else 0.0):
                if next_s > until_s or (to_first_end and self._ended):
                    return
                if next_notes_s[DOWN] <= next_s:
                    self._note_progress(DOWN, next_s)
                if next_notes_s[UP] <= next_s:
                    self._note_progress(UP, next_s)
                shares.now_s = next_s
            if is_finish:
                running = shares.next_to_finish().owner
                at_s = min(shares.now_s - running.task.start_s, running.leg[1], running.task.stop_s)
                self._end_leg(running, max(at_s, running.deliveries[-1].end_s), running.leg[2])
                continue
            _, _, running, leg_number = heappop(timers)
            if running.leg_number == _STOP:  # it has ended
                continue
            if leg_number == _STOP:
                self._stop(running)
                # All before the links are shared out anew, or the last would seem to have had them to itself.
                while timers and timers[0][0] == timer_s and timers[0][3] == _STOP:
                    if (running := heappop(timers)[2]).leg_number != _STOP:
                        self._stop(running)
            elif leg_number == 0:
                _, start_s, _ = self._begin(running, max(0.0, shares.now_s - running.task.start_s))
                self._end_leg(running, start_s, 0.0)
            elif leg_number == running.leg_number:
                self._end_leg(running, running.leg[1], self._moved_bytes(running))

    def _begin(self, running: _Running, start_s: float) -> Leg:
        """Prepares the task's next transfer, and returns the leg that waits for `start_s`."""
        task, direction = running.task, len(running.deliveries)
        assert task.route is not None
        outages = task.outages.after(running.deliveries[DOWN].end_s) if direction == UP else task.outages
        running.deliveries.append(delivery := Delivery([start_s], [0.0]))
        running.legs = task.route.legs(direction, task.payload.in_order[direction], delivery, outages, True)
        return next(running.legs)

    def _begin_upload(self, running: _Running) -> Leg:
        task, downloaded_s = running.task, running.deliveries[DOWN].end_s
        return self._begin(running, task.outages.finish_s(downloaded_s, task.intended.training_s))

    def _end_leg(self, running: _Running, at_s: float, moved_bytes: float) -> None:
        self._leave(running)
        try:
            leg = running.legs.send((at_s, moved_bytes))
        except StopIteration:
            if len(running.deliveries) > UP:
                self._hand_back(running)
                return
            leg = self._begin_upload(running)
        task, running.leg = running.task, leg
        bytes_per_s, until_s, size_bytes = leg
        running.leg_number += 1
        if until_s < task.stop_s:
            heappush(self._timers, (task.start_s + until_s, next(self._order), running, running.leg_number))
        if bytes_per_s:
            flow = running.flow = Flow(running, self._link_of(running), bytes_per_s)
            self._shares.add(flow, size_bytes)
            self._flows[len(running.deliveries) - 1][flow] = None

    def _leave(self, running: _Running) -> None:
        if flow := running.flow:
            if name := flow.link.leveller().name if flow.is_riding else flow.last_held_by:
                since_s = running.start_s + running.deliveries[-1].end_s
                length_s = self._shares.now_s - since_s if flow.is_riding else 0.0
                running.held_s[name] = running.held_s.get(name, 0.0) + length_s
            self._shares.remove(flow)
            del self._flows[len(running.deliveries) - 1][flow]
            running.flow = None

    def _moved_bytes(self, running: _Running) -> float:
        """Returns how much of its present leg the task has moved."""
        if running.flow is None:
            return 0.0
        return max(0.0, running.leg[2] - max(0.0, running.flow.left_bytes(self._shares.now_s)))

    def _link_of(self, running: _Running) -> FairLink:
        """Returns the bottleneck that is nearest to the device, in its present transfer's direction."""
        return self._link(len(running.deliveries) - 1, running.task.job.device, len(self._bottlenecks) - 1)

    def _link(self, direction: int, device: int, place: int) -> FairLink:
        """Returns the device's bottleneck at that place on its way from the server."""
        name, bottleneck = self._bottlenecks[place]
        if (link := self._links.get(key := (direction, name, bottleneck.group_of(device)))) is None:
            parent = self._link(direction, device, place - 1) if place else None
            link = self._links[key] = FairLink(name, capacities(bottleneck)[direction], parent)
        return link

    def _note_progress(self, direction: int, until_s: float) -> None:
        """Notes how far each flow has got at every step up to `until_s`. No rate changes before then."""
        step_s = self._steps_s[direction]  # a power of two, so these times are exact
        first_s, last_s = self._next_notes_s[direction], math.floor(until_s / step_s) * step_s
        self._next_notes_s[direction] = last_s + step_s
        # Between the first and the last, rates are even.
        for time_s in sorted({first_s, last_s}):
            readings: dict[FairLink, tuple[float, str]] = {}
            for flow in self._flows[direction]:
                running = flow.owner
                delivery, at_s = running.deliveries[-1], time_s - running.start_s
                if (length_s := at_s - delivery.times_s[-1]) <= 0:
                    continue
                if flow.is_riding:
                    if (reading := readings.get(link := flow.link)) is None:
                        reading = readings[link] = link.odometer(time_s), link.leveller().name
                    left_bytes, name = flow.mark_bytes - reading[0], reading[1]
                    running.held_s[name] = running.held_s.get(name, 0.0) + length_s
                else:
                    left_bytes = flow.left_bytes(time_s)
                delivery.times_s.append(at_s)
                delivery.moved_bytes.append(delivery.leg_from_bytes + running.leg[2] - left_bytes)

    def _stop(self, running: _Running) -> None:
        """Stops the task. Its intended times go on as if the bottlenecks' shares stayed as they are."""
        moved_bytes, delivery = self._moved_bytes(running), running.deliveries[-1]
        self._leave(running)
        if (stop_s := running.task.stop_s) > delivery.end_s:
            delivery.add(stop_s, delivery.leg_from_bytes + moved_bytes)
        self._play_on(running, running.leg, delivery.end_s, moved_bytes)
        if len(running.deliveries) == UP:
            self._play_on(running, self._begin_upload(running), delivery.end_s, 0.0)
        self._hand_back(running)

    def _play_on(self, running: _Running, leg: Leg, now_s: float, moved_bytes: float) -> None:
        share, name = self._link_of(running).share()
        if play_alone(running.legs, leg, now_s, moved_bytes, share):
            running.held_s.setdefault(name, 0.0)

    def _hand_back(self, running: _Running) -> None:
        task, (download, upload), held_s = running.task, running.deliveries, running.held_s
        running.leg_number = _STOP
        self._unfinished -= 1
        transfers = Transfers(
            download, upload, task.intended, max(held_s, key=held_s.__getitem__, default=None)
        )
        outages = transfers.outages_met(task.outages)
        intended = transfers.phases(task.intended.training_s, outages)
        self._ended.append(replace(task, intended=intended, outages=outages, transfers=transfers))
