"""The pooled fleet's order of events, on a stand-in emulation whose tasks end when a test says so."""

import math
import random
from concurrent.futures import Future
from dataclasses import replace
from itertools import accumulate
from types import SimpleNamespace

import pytest
from pytest import approx

from fedrig_core.devices.outages import Outages
from fedrig_core.devices.task import Ending, Payload, Report, Task
from fedrig_core.errors import FedrigError
from fedrig_core.learning.training import Job
from fedrig_core.record.events import Phases
from fedrig_server.fleets import pooled
from fedrig_server.network.limits import Limits
from fedrig_server.network.turn_result import TurnResult

SPEED = 2.0
LOST = TurnResult(Ending.WORKER_LOST)


def task(name, start_s=0.0, training_s=8.0, **changes):
    """It is meant to take a second more than its training at each end."""
    link, intended = SimpleNamespace(setup_s=0.0), Phases(1.0, training_s, 1.0)
    plain = Task(
        name, Job(0, 1, 1), 0, start_s, 1, 1.0, Payload(100, 100), link, 100.0, 100.0, intended, math.inf
    )
    return replace(plain, **changes)


def ending(kind, *phase_ends_s):
    return TurnResult(kind, tuple(end_s / SPEED for end_s in phase_ends_s))


class Pool:
    """Each time that the fleet waits, one task ends: the first in line, unless `choose` says otherwise."""

    def __init__(self, monkeypatch):
        self.grid, self.log = self, SimpleNamespace(record=lambda notice: self.warnings.append(notice.text))
        self.warnings, self.ended, self.waiting = [], [], []
        self.results = {}  # by task id, for each attempt that is not to go as intended
        self.stops_s = {}  # by task id and attempt
        self.held_to, self.choose = Limits(), lambda waiting: min(waiting, key=lambda each: each.priority)
        attempts = SimpleNamespace(speed_share=1.0, set_task_aside_if_spoilt=lambda report, share: False)
        self.fleet = pooled.PooledFleet(None, self, lambda task: SPEED, attempts)
        monkeypatch.setattr(pooled, "wait_for_futures", self._wait)

    def limits(self, task, speed, longest_outage_s):
        return self.held_to

    def submit(self, task, speed, longest_outage_s, priority):
        self.waiting.append(SimpleNamespace(task=task, priority=priority, future=Future()))
        return self.waiting[-1].future

    def stop_after(self, task_id, online_s):
        (turn,) = (each for each in self.waiting if each.task.id == task_id)
        self.stops_s[task_id, turn.task.attempt] = online_s * SPEED

    def report(self, task, speed, result):
        return Report(task, result.ending, tuple(end_s * speed for end_s in result.phase_ends_s), 0, 0)

    def next(self, until_s=None):
        report = self.fleet.next_event(until_s)
        return report and (report.task.id, approx(report.task.start_s + report.elapsed_s))

    def _wait(self, futures, return_when=None):
        self.waiting.remove(turn := self.choose([each for each in self.waiting if each.future in futures]))
        task = turn.task
        self.ended.append(task.id)
        stop_s = self.stops_s.get((task.id, task.attempt), task.online_budget_s)
        if self.results.get(task.id):
            turn.future.set_result(self.results[task.id].pop(0))
        elif stop_s < task.intended.total_s:
            turn.future.set_result(ending(Ending.STOPPED, stop_s))
        else:
            turn.future.set_result(ending(Ending.ARRIVED, *accumulate(task.intended.in_order)))
        return {turn.future}


@pytest.fixture
def pool(monkeypatch):
    return Pool(monkeypatch)


def test_time_passes_without_waiting_for_tasks_that_cannot_have_ended(pool):
    for start_s in range(8):
        pool.fleet.dispatch([task(str(start_s), start_s)])
        assert pool.next(start_s + 1) is None
    assert pool.ended == []
    assert pool.next() == ("0", 10)
    assert pool.ended == ["0", "1"]  # whose training could end at 9.54 s, and whose upload could be empty


def test_an_outage_puts_the_earliest_end_off_and_a_stop_brings_it_forward(pool):
    pool.fleet.dispatch([task("paused", outages=Outages(((2, 102),)))])
    pool.fleet.dispatch([task("dropped", stop_s=3.0, drops=True)])
    assert [pool.next(100), pool.next(100)] == [("dropped", 3), None]
    assert pool.ended == ["dropped"]
    assert pool.next() == ("paused", 110)


def test_every_task_with_a_deadline_has_reported_by_then(pool):
    pool.fleet.dispatch([task(name, 0.1, 1000, stop_s=0.7) for name in "bca"])
    assert [pool.next(0.1 + 0.7) for _ in range(4)] == [("a", 0.8), ("b", 0.8), ("c", 0.8), None]


@pytest.mark.parametrize(
    ("limits", "result", "end_s"),
    [
        (Limits(), ending(Ending.ARRIVED, 1, 9, 9), 9),
        (Limits(), ending(Ending.ARRIVED, 0.9, 8.7, 8.8), 8.8),
        (Limits(memory_bytes=1), ending(Ending.OUT_OF_MEMORY, 1, 1.1), 1.1),
        (Limits(slowdown=3), ending(Ending.ARRIVED, 0.01, 0.02, 0.03), 0.03),
    ],
    ids=["an error in place of an upload", "fast pacing", "out of memory", "a Flower app"],
)
def test_a_task_that_may_end_early_is_waited_for(pool, limits, result, end_s):
    pool.held_to, pool.results = limits, {"early": [result]}
    pool.fleet.dispatch([task("early")])
    assert pool.next(end_s + 0.01) == ("early", end_s)
    assert pool.warnings == []


def test_a_report_from_the_past_keeps_its_time_warns_and_ends_the_look_ahead(pool):
    pool.results = {"early": [ending(Ending.ARRIVED, 1, 2, 3)]}
    pool.fleet.dispatch([task("early")])
    pool.fleet.dispatch([task("long", training_s=1000)])
    assert pool.next(5) is None
    assert pool.next(9) == ("early", 3)
    (warning,) = pool.warnings
    assert "ended at 3.00 s" in warning and "only at 5.00 s" in warning
    pool.fleet.dispatch([task("later", 5, 1000)])
    assert pool.next(6) is None
    assert pool.ended == ["early", "long", "later"]


def test_a_resumed_runs_tasks_may_end_in_the_past_without_a_warning(pool):
    pool.fleet.start_at(50)
    assert pool.next(50) is None
    pool.fleet.dispatch([task("repeated", 20)])
    assert (pool.next(60), pool.warnings) == (("repeated", 30), [])


def test_the_task_due_first_goes_first_and_a_cohort_goes_longest_first(pool):
    pool.fleet.dispatch([task("due last", 0, 100)])
    pool.fleet.dispatch([task("short", 1, 20), task("long", 1, 200), task("middle", 1, 50)])
    pool.fleet.dispatch([task("due first", 2, 5)])
    while pool.next():
        pass
    assert pool.ended == ["due first", "long", "middle", "short", "due last"]


def test_a_task_whose_worker_is_lost_holds_time_back_until_it_has_run_again(pool):
    pool.results = {"unlucky": [LOST, LOST]}
    pool.fleet.dispatch([task("unlucky"), task("other", training_s=9)])
    report = pool.fleet.next_event(None)
    assert (report.task.id, report.task.attempt, report.elapsed_s) == ("unlucky", 3, 10)
    pool.results = {"fatal": [LOST] * pooled.MOST_LOST_WORKERS}
    pool.fleet.dispatch([task("fatal")])
    with pytest.raises(FedrigError, match="has crashed 5 workers"):
        pool.next()


def test_a_cancelled_task_runs_only_to_the_present_even_on_its_second_worker(pool):
    pool.results = {"endless": [LOST]}
    pool.fleet.dispatch([task("endless", 10, 1e9, outages=Outages(((5, 8),))), task("spared", 10, 100)])
    assert pool.next(40) is None
    (report,) = pool.fleet.cancel({"endless"})
    assert pool.stops_s == {("endless", 1): 27, ("endless", 2): 27}
    assert report.cut_off(30).measured.total_s == 27
    assert [pool.next(), pool.next()] == [("spared", 112), None]


@pytest.mark.parametrize("seed", range(20))
def test_reports_come_in_the_order_of_their_measured_times_whichever_task_ends_first(pool, seed):
    draws, now_s, ends_s, heard = random.Random(seed), 0.0, {}, []
    pool.choose = draws.choice
    for name in map(str, range(60)):
        leaves_s, training_s = draws.uniform(0, 30), draws.uniform(0, 30)
        outages = Outages(((leaves_s, leaves_s + draws.uniform(0, 20)),))
        measured_s = (1 + training_s) * draws.uniform(0.97, 1.5)
        pool.results[name] = [LOST] * draws.randrange(2) + [ending(Ending.ARRIVED, 0, 0, measured_s)]
        ends_s[name] = now_s + outages.finish_s(0, measured_s)
        pool.fleet.dispatch([task(name, now_s, training_s, outages=outages)])
        now_s += draws.expovariate(1)
        while report := pool.next(now_s):
            heard.append(report)
        assert heard == sorted(
            (each for each in ends_s.items() if each[1] <= now_s), key=lambda each: each[1]
        )
        pool.fleet.advance(now_s)
    assert len(heard) > 20 and pool.warnings == []
