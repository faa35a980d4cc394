"""Kills, freezes and cuts off a standing run's containers, at moments when its tasks do a chosen thing."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

from benchmarks.faults.history import Blow, TaskKey
from benchmarks.standing import RunStalled, Standing
from fedrig.launch.compose import docker
from fedrig_core.record.events import PHASES, CohortSelected, RoundEnded, RunResumed, TaskProgressed
from fedrig_core.record.log import EventReader

KINDS = ("worker", "kill"), ("worker", "freeze"), ("worker", "cut"), ("server", "kill"), ("server", "freeze")
LONG_S = 45  # past the keepalive, so that the other side gives up
_LONG_EVERY = 5  # of the freezes and cuts of each kind

Activity = Callable[[TaskProgressed, int], str]  # names what a task does, given the last round that closed


@dataclass(frozen=True)
class Fault:
    victim: str
    action: str
    pause_s: float
    aim: str | None  # the activity that it waits for

    @property
    def name(self) -> str:
        return f"{self.victim} {self.action}{' (long)' * (self.pause_s == LONG_S)}"


def draw_faults(of_each_kind: int, aims: Sequence[str], draws: random.Random) -> list[Fault]:
    """Returns the faults in a random order. Those of one kind take the aims in turn."""
    faults, aim = [], cycle(aims or [None])
    for victim, action in KINDS:
        for number in range(of_each_kind):
            is_long = action != "kill" and number % _LONG_EVERY == 0
            faults.append(Fault(victim, action, LONG_S if is_long else draws.uniform(0.2, 4), next(aim)))
    draws.shuffle(faults)
    return faults


def inflict(run: Standing, fault: Fault, activity: Activity, draws: random.Random) -> Blow:
    """Inflicts the fault, undoes it, and waits for a whole round with every worker."""
    container, watch = draws.choice(run.containers(fault.victim)), _Watch(run, activity)
    link = "exec", container, "ip", "link", "set", "eth0"
    begin, end = {
        "kill": (("kill", container), ("start", container)),
        "freeze": (("pause", container), ("unpause", container)),
        "cut": ((*link, "down"), (*link, "up")),
    }[fault.action]
    time.sleep(draws.uniform(0, 1.5))
    if fault.aim is not None:
        earlier = watch.under_way()  # which may be nearly over
        run.wait_until(lambda: any(doing == fault.aim for _, doing in watch.under_way() - earlier))
    before = watch.under_way()
    run.wait_until(lambda: _has_worked(begin))
    struck = dict(before & watch.under_way())
    time.sleep(fault.pause_s)
    run.wait_until(lambda: _has_worked(end))
    first = run.rounds_done() + 2  # that begins after the fault
    run.wait_for_round(first)
    watch = _Watch(run, activity)  # a resume has cut the log short
    run.wait_until(lambda: watch.whole_round_from(first) is not None)
    return Blow(fault.name, struck, watch.whole_round_from(first))


def _has_worked(command: Sequence[str]) -> bool:
    """Runs a Docker command. Under cgroup v1, a container cannot be frozen while a quota holds it back."""
    if (done := docker(*command)).returncode and "unable to freeze" not in done.stderr:
        raise RunStalled(f"'docker {' '.join(command)}' failed: {done.stderr.strip()}")
    return done.returncode == 0


class _Watch:
    """Follows a run's log."""

    def __init__(self, run: Standing, activity: Activity) -> None:
        self._reader, self._activity = EventReader(run.folder), activity
        self._latest: dict[TaskKey, TaskProgressed] = {}
        self._with_every_worker: list[int] = []
        self._last_closed = 0

    def under_way(self) -> set[tuple[TaskKey, str]]:
        self._read()
        running = {key: each for key, each in self._latest.items() if each.phase in PHASES}
        return {(key, self._activity(each, self._last_closed)) for key, each in running.items()}

    def whole_round_from(self, first: int) -> int | None:
        """Returns the first round from that one on which began with every worker, once it has closed."""
        self._read()
        return next((each for each in self._with_every_worker if first <= each <= self._last_closed), None)

    def _read(self) -> None:
        for event in self._reader.new_events():
            match event:
                case TaskProgressed():
                    self._latest[event.round, event.device] = event
                case CohortSelected(missing_workers=0):
                    self._with_every_worker.append(event.round)
                case RoundEnded():
                    self._last_closed = event.round
                case RunResumed():
                    self._latest.clear()
