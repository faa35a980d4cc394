"""Runs the server alone, for workers that are started elsewhere. Compose starts it as `fedrig serve`."""

import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedrig.launch.common import Request
from fedrig.launch.live_page import announce, open_dashboard, stay_up
from fedrig.launch.recorded_run import run_and_report
from fedrig.launch.release import release
from fedrig.launch.repetition import warn_of_changes
from fedrig.run_terminal import Terminal
from fedrig_core.durable import replace_file
from fedrig_core.errors import ExperimentError, InputError
from fedrig_core.experiment.schema import DEFAULT_WORKERS
from fedrig_core.record.summary import is_finished
from fedrig_server.fleets.deployment import Deployment
from fedrig_server.metrics import Metrics
from fedrig_server.run import run_networked

_NOTE_VARIABLE = "FEDRIG_RUN_NOTE"  # compose.yaml sets it to a file that names the unfinished run


def overrides_from_environment() -> list[str]:
    """Reads FEDRIG_SET and FEDRIG_WORKERS as --set flags, since `docker compose up` takes no arguments."""
    try:
        overrides = shlex.split(os.environ.get("FEDRIG_SET", "").replace("\\", "/"))  # Windows paths
    except ValueError as error:
        raise InputError(f"FEDRIG_SET: {error}. Write it as KEY=VALUE pairs with spaces between.") from error
    if workers := os.environ.get("FEDRIG_WORKERS"):
        overrides.append(f"fleet.workers={workers}")
    return overrides


def serve(request: Request, deployment: Deployment, port: int, stay: bool) -> int:
    note = Path(name) if (name := os.environ.get(_NOTE_VARIABLE)) else None
    if note is not None and note.is_file() and not request.resume:
        request = _after_restart(request, note)
    experiment = request.experiment()
    # Compose passes the variable on as empty when it is not set, and then starts the default number.
    if os.environ.get("FEDRIG_WORKERS") == "" and experiment.workers > DEFAULT_WORKERS:
        raise ExperimentError(
            f"it needs {experiment.workers} workers, and Compose has started {DEFAULT_WORKERS}. "
            f"Set FEDRIG_WORKERS={experiment.workers}."
        )
    federation = request.federation(experiment, networked=True)
    metrics = Metrics()
    with open_dashboard(deployment.dashboard, port, metrics.registry) as dashboard:
        folder = request.claim_folder()
        if note is not None:
            replace_file(note, os.fsencode(f"{release()}\n{folder}"))
        _announce(dashboard.url)
        if deployment.secure and deployment.has_remote_workers and experiment.workers:
            Terminal().say(
                f"Workers on other machines attach by mutual TLS, on port {deployment.secure[1]} and the "
                "next: give each 'fedrig cert issue NAME --worker --out DIR' as --identity. Plain workers "
                "stay on loopback, and so do the dashboard and metrics unless --dashboard-listen is given."
            )
        run = partial(run_networked, federation, deployment=deployment)
        listeners = metrics, warn_of_changes(request.source)
        status = run_and_report(federation, folder, run, listeners, digest=dashboard.digest)
        if note is not None and status == 0:
            note.unlink(missing_ok=True)
        if stay and status == 0:
            stay_up("The dashboard and the metrics stay")
    return status


def _after_restart(request: Request, note: Path) -> Request:
    """Returns a request to resume the run that this server left unfinished, if it can, or else `request`."""
    its_release, _, name = os.fsdecode(note.read_bytes()).partition("\n")
    folder = Path(name)
    if request.out not in (None, folder) or not folder.is_dir() or is_finished(folder):
        return request
    if its_release != release():  # the image is built anew for each `up`
        Terminal().say(f"Starting a new run. {folder} began with {its_release}, and this is {release()}.")
        return request
    resumed = replace(request, out=folder, resume=True)
    try:
        resumed.experiment()
    except InputError as error:
        Terminal().say(f"Starting a new run. {error}")
        return request
    Terminal().say(f"Resuming {folder}, which was left unfinished. To start a new run, delete {note}.")
    return resumed


def _announce(own_url: str) -> None:
    """Prints the dashboard's address, which inside a container is the one that Compose publishes."""
    published = os.environ.get("FEDRIG_PUBLISHED_PORT")
    if published == "0":
        announce("the address that 'docker compose port server 8780' prints.")
    else:
        announce(f"http://127.0.0.1:{published}" if published else own_url)
