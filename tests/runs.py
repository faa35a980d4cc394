"""Starting a run, reading its folder, and checking a networked run against the simulator."""

import json
import signal
import socket
import sys
import time
from functools import partial

from fedrig.compare import compare_runs
from fedrig.launch.common import Request
from fedrig.launch.recorded_run import run_and_report
from fedrig.launch.simulated import run_simulated
from fedrig_core.record.events import CohortSelected, RoundEnded, TaskEnded
from fedrig_core.record.log import EventReader
from fedrig_server.run import run_networked, simulate

FEDRIG = [sys.executable, "-m", "fedrig"]
ALGORITHMS = ["fedavg", "fedprox", "qfedavg", "scaffold", "fedpd", "fedpd_faithful", "fedmed"]
# Five devices in short tasks. Nobody can be late, so every fleet accepts the same updates.
SMALL = (
    *("data.devices=5", "rounds=3", "round.select=4", "round.min_select=1", "round.window_s=1"),
    *("population.scenario=U", "training.max_samples=30", "training.optimizer=momentum", "fleet.speed=20"),
)


def for_algorithm(name):
    everyone = (
        ("round.select=none", "algorithm.skip_probability=0.5", "rounds=4")
        if name == "fedpd_faithful"
        else ()
    )
    return (f"algorithm.name={name}", *everyone)


def simulate_with(request, listeners):
    """Runs `request` in the simulator, and returns the exit status."""
    federation = request.federation(request.experiment(), networked=False)
    return run_and_report(federation, request.claim_folder(), partial(simulate, federation), listeners)


def serve_with(request, deployment, listeners=(), start_workers=None):
    """Runs `request` as a networked server, and returns the exit status."""
    federation = request.federation(request.experiment(), networked=True)
    run = partial(run_networked, federation, deployment=deployment, start_workers=start_workers)
    return run_and_report(federation, request.claim_folder(), run, listeners)


def at_round(number, action):
    """Returns a listener that calls `action` when that round's cohort has been selected."""
    return lambda event: isinstance(event, CohortSelected) and event.round == number and action()


def interrupt_after(round_number):
    """Returns a listener that presses Ctrl-C when that round has ended."""

    def listen(event):
        if isinstance(event, RoundEnded) and event.round == round_number:
            signal.raise_signal(signal.SIGINT)

    return listen


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text(encoding="utf-8"))


def events_of(folder, kind):
    return [event for event in EventReader(folder).new_events() if isinstance(event, kind)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, timeout_s=240):
    give_up_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < give_up_s, "it never happened"
        time.sleep(0.1)
    return found


def assert_agrees_with_simulator(folder, replay_folder, most_difference=1e-6):
    assert run_simulated(Request(str(folder / "experiment.toml"), out=replay_folder), replay=folder) == 0
    found = compare_runs(folder, replay_folder)
    assert found["same_updates_accepted"]
    assert found["matched_tasks"] == found["tasks"][0] > 0
    assert found["largest_weight_difference"] < most_difference
    assert summary_of(folder)["rounds_failed"] == 0


def assert_a_free_simulation_agrees(folder, other):
    assert run_simulated(Request(str(folder / "experiment.toml"), out=other), port=None) == 0
    found = compare_runs(folder, other)
    assert found["same_updates_accepted"] and found["outcome_agreement"] == 1
    assert found["matched_tasks"] == max(found["tasks"])
    assert found["largest_weight_difference"] < 1e-6


def assert_devices_moved(folder):
    workers_of = {}
    for task in events_of(folder, TaskEnded):
        workers_of.setdefault(task.device, set()).add(task.worker)
    assert max(map(len, workers_of.values())) > 1
