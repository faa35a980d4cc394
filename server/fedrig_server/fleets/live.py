"""Runs the live fleet, which has a worker for each device and a clock that follows the wall's."""

import asyncio
import time
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from dataclasses import replace
from typing import Any

import numpy as np

from fedrig_core.data.partition import Indices
from fedrig_core.devices.task import Ending, Report, Task
from fedrig_server.federation import Federation
from fedrig_server.fleets.attempts import Attempts
from fedrig_server.fleets.emulation import Emulation
from fedrig_server.network.hub import ALL_LOST_TIMEOUT_S
from fedrig_server.network.turn import StartingGate
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.waiting import result_of, wait_for_futures

_PRESENCE_EVERY_S = 0.05
_CHECK_EVERY_S = 0.5


class LiveClock:
    """Gives device time, which is wall time multiplied by the speed while the clock runs."""

    def __init__(self) -> None:
        self._speed = 1.0
        self._reading: tuple[float, float | None] = 0.0, None  # device time, and the wall time it ran from

    def now_s(self) -> float:
        device_s, since_s = self._reading
        return device_s if since_s is None else device_s + (time.perf_counter() - since_s) * self._speed

    def start(self, speed: float) -> float:
        """Returns the wall time from which it runs at that speed."""
        device_s, self._speed, since_s = self.stop(), speed, time.perf_counter()
        self._reading = device_s, since_s
        return since_s

    def stop(self) -> float:
        self._reading = self.now_s(), None
        return self._reading[0]

    def stop_at(self, device_s: float) -> None:
        self._reading = device_s, None

    def wall_s_until(self, device_s: float) -> float:
        return max(0.0, device_s - self.now_s()) / self._speed


class LiveFleet:
    """Starts a cohort's tasks together, on one clock that stands while the server works."""

    def __init__(
        self, federation: Federation, emulation: Emulation, speed: float, attempts: Attempts
    ) -> None:
        self._federation = federation
        self._emulation = emulation
        self._grid = emulation.grid
        self.missing_workers = 0
        self._first_speed = self._speed = speed
        self._attempts, self._attempt = attempts, 1
        self._clock, self._clock_jumps = LiveClock(), self._grid.clock_jumps.count()
        self._running: dict[Future[TurnResult], Task] = {}
        self._ended: list[Report] = []
        self._following = self._grid.spawn(self._follow_traces())

    def start_at(self, now_s: float) -> None:
        self._clock.stop_at(now_s)

    def advance(self, to_s: float) -> float:
        if self._clock.now_s() >= to_s:
            return self._clock.stop()
        # Waiting takes no CPU time, so it need not be slower than life.
        self._clock.start(self._speed if self._running else max(self._first_speed, 1.0))
        while wall_s := self._clock.wall_s_until(to_s):
            time.sleep(min(wall_s, _CHECK_EVERY_S))
        self._clock.stop_at(to_s)  # however late this thread has woken
        return to_s

    def online(self) -> Indices:
        if self._following.done():
            self._following.result()
        self._wait_for_workers_after_a_jump()
        while not self._grid.hub.attached:  # with nobody there, rounds would only fail one after another
            self._grid.hub.check()
            time.sleep(_CHECK_EVERY_S)
        self._grid.hub.check()
        attached = [worker.number for worker in self._grid.hub.attached]
        emulating = set(attached) - self._federation.population.real
        self.missing_workers = self._federation.experiment.workers - len(emulating)
        return np.intersect1d(self._federation.population.online(self._clock.now_s()), attached)

    def dispatch(self, tasks: Sequence[Task]) -> None:
        """The clock waits while links are shaped and state is loaded, and then all start together."""
        self._ended.clear()
        self._speed = self._first_speed * self._attempts.speed_share
        go: Future[float] = Future()

        def gate_for(ready: Future[None]) -> StartingGate:
            async def gate() -> float:
                ready.set_result(None)
                return await asyncio.shield(asyncio.wrap_future(go))

            return gate

        preparations: list[list[Future[Any]]] = []
        for task in (replace(each, attempt=self._attempt) for each in tasks):
            ready: Future[None] = Future()
            future = self._emulation.submit(task, self._speed, gate=gate_for(ready))
            self._running[future] = task
            preparations.append([ready, future])
        for pair in preparations:
            wait_for_futures(pair, return_when=FIRST_COMPLETED)
        go.set_result(self._clock.start(self._speed))

    def next_event(self, until_s: float | None) -> Report | None:
        timeout_s = None if until_s is None else self._clock.wall_s_until(until_s)
        done = wait_for_futures(self._running, timeout_s, FIRST_COMPLETED)
        if not done:
            return None
        return self._end(done.pop())

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        futures = [future for future, task in self._running.items() if task.id in task_ids]
        if futures and len(futures) == len(self._running):
            self._clock.stop()  # winding the workers down costs no device time
        for future in futures:
            self._grid.stop(self._running[future].id)
        return [self._end(future) for future in futures]

    def set_aside_if_spoilt(self, cohort: Sequence[Report]) -> bool:
        is_set_aside = self._attempts.set_cohort_aside_if_spoilt(cohort)
        self._attempt = self._attempt + 1 if is_set_aside else 1
        if is_set_aside:
            self._wait_for_workers_after_a_jump()
        return is_set_aside

    def _wait_for_workers_after_a_jump(self) -> None:
        """Gives those whose connections have timed out during a sleep the time to attach again."""
        before, self._clock_jumps = self._clock_jumps, self._grid.clock_jumps.count()
        if self._clock_jumps == before:
            return
        time.sleep(_CHECK_EVERY_S)  # for the losses to be noticed
        give_up_s, hub = time.monotonic() + ALL_LOST_TIMEOUT_S, self._grid.hub
        while len(hub.attached) < len(hub.workers) and time.monotonic() < give_up_s:
            time.sleep(_CHECK_EVERY_S)

    def _end(self, future: Future[TurnResult]) -> Report:
        self._ended.append(report := self._report(future))
        if not self._running and all(each.ending is Ending.ARRIVED for each in self._ended):
            # Since the last byte came, workers have only been saving state, which costs no device time.
            self._clock.stop_at(max(each.task.start_s + each.elapsed_s for each in self._ended))
        return report

    def _report(self, future: Future[TurnResult]) -> Report:
        return self._emulation.report(self._running.pop(future), self._speed, result_of(future))

    async def _follow_traces(self) -> None:
        """Cut and restore the links of idle devices. A task follows its device's outages by itself."""
        population = self._federation.population
        while self._federation.experiment.population.follows_trace:
            for worker in self._grid.hub.attached:
                if not worker.is_busy:
                    await worker.set_online(population.is_online(worker.number, self._clock.now_s()))
            await asyncio.sleep(_PRESENCE_EVERY_S)
