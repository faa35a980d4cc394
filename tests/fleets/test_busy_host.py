"""Real workers on a host that stands still or falls behind. What is recorded is as if it had not."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from fedrig_core.record.events import AttemptSetAside, RunStarted, TaskEnded, TaskProgressed
from tests.fleets.workers import Workers
from tests.runs import FEDRIG, SMALL, assert_a_free_simulation_agrees, events_of, summary_of, wait_for

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGSTOP")
FLEETS = {"live": ("data.devices=2", "round.select=2"), "pooled": ("round.select=2",)}
# Device state is what a repeated task could spoil.
SCAFFOLD = "algorithm.name=scaffold", "round.deadline_s=1000"


@pytest.mark.parametrize("fleet", FLEETS)
def test_tasks_that_overran_run_again_at_a_lower_speed(tmp_path, fleet):
    stalls = []

    def stall_once(event):
        if isinstance(event, TaskProgressed) and (event.round, event.phase) == (2, "download") and not stalls:
            stalls.append(subprocess.Popen(["sh", "-c", 'sleep 1; kill -CONT "$@"', "sh", *map(str, pids)]))
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)

    with Workers(2) as workers:
        pids = [process.pid for process in workers.processes]
        settings = *SCAFFOLD, *FLEETS[fleet], "fleet.speed=auto"
        summary = workers.run(run := tmp_path / "run", *settings, listeners=[stall_once])
    assert stalls[0].wait() == 0 and summary["fleet"] == fleet
    asides = events_of(run, AttemptSetAside)
    assert summary["fidelity"]["attempts_set_aside"] == len(asides)
    tasks = (task for each in asides if each.round == 2 for task in each.tasks)
    stalled = max(tasks, key=lambda task: task.measured.total_s / task.speed)
    assert stalled.measured.total_s / stalled.speed > 0.9
    (kept,) = (each for each in events_of(run, TaskEnded) if each.task_id == stalled.task_id)
    assert kept.attempt > stalled.attempt and kept.speed <= stalled.speed / 2
    assert (kept.start_s, kept.intended, kept.outcome) == (stalled.start_s, stalled.intended, "accepted")
    assert_a_free_simulation_agrees(run, tmp_path / "sim")


def test_a_round_that_the_machine_slept_through_is_played_again(tmp_path):
    settings = *SMALL, *SCAFFOLD, *FLEETS["live"], "rounds=2", "fleet.speed=1.5", "round.window_s=0"
    run = tmp_path / "run"
    command = [*FEDRIG, "run", "synthetic", "--on", "local", "--port", "0", "--out", run]
    with subprocess.Popen([*command, *(f"--set={each}" for each in settings)]) as process:
        wait_for(lambda: any(each.round == 2 for each in events_of(run, TaskProgressed)))
        everyone = [server := psutil.Process(process.pid), *server.children(recursive=True)]
        for each in everyone:
            each.suspend()
        time.sleep(3)
        for each in everyone:
            each.resume()
    assert process.returncode == 0 and len(events_of(run, RunStarted)) == 1
    assert (2, "clock_jumped") in [(each.round, each.cause) for each in events_of(run, AttemptSetAside)]
    assert {task.speed for task in events_of(run, TaskEnded)} == {1.5}
    assert summary_of(run)["outcomes"]["accepted"] == 4
    assert_a_free_simulation_agrees(run, tmp_path / "sim")
