"""Real workers on a host that stands still or falls behind. What is recorded is as if it had not."""

import os
import signal
import subprocess
import time

import pytest

from fedrig_core.record.events import AttemptSetAside, TaskEnded, TaskProgressed
from fedrig_core.record.fidelity import explain
from fedrig_server.clock_jumps import JUMP_S
from tests.fleets.workers import Workers
from tests.runs import assert_a_free_simulation_agrees, events_of

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGSTOP")
FLEETS = {"live": ("data.devices=2", "round.select=2"), "pooled": ("round.select=2",)}
# Device state is what a repeated task could spoil.
SCAFFOLD = "algorithm.name=scaffold", "round.deadline_s=1000"


def task_begins(event, round_number):
    return isinstance(event, TaskProgressed) and (event.round, event.phase) == (round_number, "download")


@pytest.mark.parametrize("fleet", FLEETS)
def test_tasks_that_overran_run_again_at_a_lower_speed(tmp_path, fleet):
    stalls = []

    def stall_once(event):
        if task_begins(event, 1) and not stalls:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            stalls.append(subprocess.Popen(["sh", "-c", 'sleep 1; kill -CONT "$@"', "sh", *map(str, pids)]))

    with Workers(2) as workers:
        pids = [process.pid for process in workers.processes]
        settings = *SCAFFOLD, *FLEETS[fleet], "fleet.speed=auto"
        summary = workers.run(run := tmp_path / "run", *settings, listeners=[stall_once])
    assert stalls[0].wait() == 0 and summary["fleet"] == fleet
    asides = events_of(run, AttemptSetAside)
    assert summary["fidelity"]["attempts_set_aside"] == len(asides)
    tasks = (task for each in asides if each.cause == "fell_behind" for task in each.tasks)
    stalled = max(tasks, key=lambda task: task.measured.total_s / task.speed)
    (kept,) = (each for each in events_of(run, TaskEnded) if each.task_id == stalled.task_id)
    assert kept.attempt > stalled.attempt and kept.speed <= stalled.speed / 2
    assert (kept.start_s, kept.intended, kept.outcome) == (stalled.start_s, stalled.intended, "accepted")
    assert_a_free_simulation_agrees(run, tmp_path / "sim")


def run_through_a_jump(workers, folder, *settings):
    """The server's event loop stands still as round 2's first task begins."""
    jumps = []

    def jump_once(event):
        if task_begins(event, 2) and not jumps:
            jumps.append(time.sleep(JUMP_S + 0.5))

    return workers.run(folder, *SCAFFOLD, *settings, listeners=[jump_once])


@pytest.mark.parametrize("fleet", FLEETS)
def test_tasks_that_met_a_jump_of_the_clock_run_again_at_the_same_speed(workers, tmp_path, fleet):
    summary = run_through_a_jump(workers, run := tmp_path / "run", *FLEETS[fleet])
    assert (2, "clock_jumped") in [(each.round, each.cause) for each in events_of(run, AttemptSetAside)]
    assert {task.speed for task in events_of(run, TaskEnded)} == {20}
    assert (summary["outcomes"]["accepted"], summary["fidelity"]["clock_jumped"]) == (6, False)
    assert_a_free_simulation_agrees(run, tmp_path / "sim")


def test_a_jump_that_stays_in_the_record_makes_the_run_untrustworthy(workers, tmp_path):
    buffer = "algorithm.name=fedbuff", "algorithm.buffer=2"
    summary = run_through_a_jump(workers, tmp_path / "run", *FLEETS["live"], *buffer)
    assert (summary["fidelity"]["clock_jumped"], summary["fidelity"]["trustworthy"]) == (True, False)
    assert "the clock jumped while tasks ran" in explain(summary["fidelity"])
