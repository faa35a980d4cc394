"""Runs an experiment on worker processes over loopback, with paced limits, for `fedrig run --on local`."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack

from fedrig.launch.common import Request
from fedrig.launch.listening import address_for_boards
from fedrig.launch.live_page import announce, open_dashboard, stay_up
from fedrig.launch.processes import check_memory_for, child
from fedrig.launch.recorded_run import run_and_report
from fedrig.launch.repetition import warn_of_changes
from fedrig_core.errors import ExperimentError, FedrigError
from fedrig_server.fleets.deployment import Deployment
from fedrig_server.metrics import Metrics
from fedrig_server.run import run_networked
from fedrig_server.run_folder import RunRecord


def run_locally(request: Request, port: int, stay: bool = False, listen: str | None = None) -> int:
    federation = request.federation(request.experiment(), networked=True)
    deployment = Deployment(secure=address_for_boards(federation.experiment, listen))
    check_memory_for(federation.experiment.workers, "fleet.workers")
    fleet = federation.experiment.fleet
    if fleet.cpu == "cgroup" or fleet.link == "tc":
        raise ExperimentError(
            "local workers have no cgroup and no tc, which [fleet] asks for. Use --on docker."
        )
    metrics = Metrics()

    def run(record: RunRecord) -> None:
        record.inform(f"Metrics are at {dashboard.url}/metrics")
        with ExitStack() as stack:
            count = federation.experiment.workers
            run_networked(federation, record, deployment, lambda port: _start_workers(stack, count, port))

    with open_dashboard("127.0.0.1", port, metrics.registry) as dashboard:
        folder = request.claim_folder()
        announce(dashboard.url)
        listeners = metrics, warn_of_changes(request.source)
        status = run_and_report(federation, folder, run, listeners, digest=dashboard.digest)
        if stay and status == 0:
            stay_up("The dashboard and the metrics stay")
    return status


def _start_workers(stack: ExitStack, count: int, control_port: int) -> Callable[[], None]:
    # -P keeps a file in the working folder from standing in for a library.
    fedrig = sys.executable, "-P", "-m", "fedrig"
    command = *fedrig, "worker", "--server", f"127.0.0.1:{control_port}", "--with-parent"
    workers = [stack.enter_context(child(command, stdin=subprocess.PIPE)) for _ in range(count)]

    def check() -> None:
        for worker in workers:
            if worker.poll() is not None:
                raise FedrigError(f"A worker ended with status {worker.returncode} before the run began.")

    return check
