"""Runs the server beside its light workers, and reads its CPU time and memory as the run goes."""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from fedrig.launch.common import Request
from fedrig.launch.live_page import open_dashboard
from fedrig.launch.processes import child
from fedrig.launch.recorded_run import run_and_report
from fedrig_core.record import events
from fedrig_server.fleets.deployment import Deployment
from fedrig_server.metrics import Metrics
from fedrig_server.run import run_networked
from tests.runs import summary_of

ROUNDS, WINDOW_S = 3, 4
SETTINGS = (
    *("population.scenario=U", "round.select=none", "round.min_select=1", "round.deadline_s=600"),
    *("training.max_samples=50", "fleet.speed=1", f"rounds={ROUNDS}", f"round.window_s={WINDOW_S}"),
    f"evaluate_every={ROUNDS}",
)


@dataclass(frozen=True)
class Reading:
    wall_s: float
    cpu_s: float
    resident_bytes: int
    open_files: int


@dataclass(frozen=True)
class Measured:
    workers: int
    readings: dict[str, list[Reading]]  # by the kind of event at which they were taken
    summary: dict[str, Any]


def measure(workers: int) -> Measured:
    """Runs the server in this process."""
    process, readings = psutil.Process(), defaultdict(list)

    def read(event: events.Event) -> None:
        is_first_task = isinstance(event, events.TaskProgressed) and not readings[event.event]
        kinds = events.RunCreated | events.RunStarted | events.CohortSelected | events.RoundEnded
        if is_first_task or isinstance(event, kinds):
            now = time.monotonic(), time.process_time(), process.memory_info().rss, process.num_fds()
            readings[event.event].append(Reading(*now))

    def start_workers(port: int):
        command = sys.executable, "-m", "benchmarks.many_workers.workers", str(port), str(workers)
        light = stack.enter_context(child(command))
        return lambda: light.poll() is None or sys.exit("The workers' process has ended.")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        request = Request(
            "synthetic", (*SETTINGS, f"data.devices={workers}", f"fleet.workers={workers}"), folder
        )
        federation, metrics = request.federation(request.experiment(), networked=True), Metrics()
        dashboard = stack.enter_context(open_dashboard("127.0.0.1", 0, metrics.registry))
        run_and_report(
            federation,
            request.claim_folder(),
            lambda record: run_networked(federation, record, Deployment(), start_workers),
            (metrics, read),
            digest=dashboard.digest,
        )
        return Measured(workers, readings, summary_of(folder))
