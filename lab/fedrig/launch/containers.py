"""Runs an experiment in containers and shows its progress, for `fedrig run --on docker`."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from fedrig.launch.common import Request
from fedrig.launch.compose import ComposeProject, docker, docker_problem, stage
from fedrig.launch.listening import address_for_boards
from fedrig.launch.live_page import DEFAULT_PORT, announce, parse_port, stay_up
from fedrig.launch.processes import check_memory_for, child
from fedrig.launch.repetition import warn_of_changes
from fedrig.terminal import Terminal, plain_console, printable
from fedrig_core.data.prepared import data_root
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.loading.files import FILE_NAME, save_experiment
from fedrig_core.record import log
from fedrig_core.record.summary import Summary
from fedrig_server import resuming
from fedrig_server.dashboard import report
from fedrig_server.fleets.forecast import check_speed_under_loss
from fedrig_server.fleets.secure_ports import where_boards_attach
from fedrig_server.interrupts import INTERRUPTED_STATUS, uninterrupted
from fedrig_server.security.authority import Authority

DEFAULT_PROMETHEUS_PORT = 9090
_FOLLOW_EVERY_S = 0.2


def run_in_containers(request: Request, port: int, stay: bool = False, listen: str | None = None) -> int:
    experiment = request.experiment()
    federation = request.federation(experiment, networked=True)  # for its checks: the server builds its own
    if experiment.fleet.link != "pacing" and not experiment.bottlenecks:  # otherwise loss may be computed
        check_speed_under_loss(federation)
    check_memory_for(experiment.workers, "fleet.workers")
    secure = address_for_boards(experiment, listen)
    if problem := docker_problem():
        raise InputError(f"{problem}; or run with --on local.")
    _check_port(str(port), "--port")
    _check_port(
        os.environ.get("FEDRIG_PROMETHEUS_PORT") or str(DEFAULT_PROMETHEUS_PORT), "FEDRIG_PROMETHEUS_PORT"
    )

    # Under the user's home, which is all that some Docker engines on a Mac can mount.
    with tempfile.TemporaryDirectory(dir=platformdirs.user_cache_path("fedrig", ensure_exists=True)) as name:
        staging = Path(name)
        stage(staging)
        save_experiment(experiment, staging)
        plain_console().print("Building the image. The first time, that takes a few minutes.")
        images = ComposeProject(staging, {})
        images.call("build")
        images.call("pull", "--policy", "missing", "prometheus")
        folder = request.claim_folder()
        if request.begun:  # now, or what the log holds beyond the checkpoint would be shown
            with resuming.lock(folder):
                resuming.rewind(folder)
        variables = {
            "FEDRIG_RESUME": str(request.resume).lower(),
            "FEDRIG_EXPERIMENT": FILE_NAME,
            "FEDRIG_SET": "",
            "FEDRIG_WORKERS": str(experiment.workers),
            "FEDRIG_DATA": str(data_root()),
            "FEDRIG_RUNS": str(folder.resolve()),
            "FEDRIG_OUT": "runs",
            "FEDRIG_RUN_NOTE": "",
            "FEDRIG_PORT": str(port),
            "FEDRIG_STAY": "true",
        }
        if not any(link.has_latency_or_loss for link in federation.population.links.values()):
            variables["FEDRIG_TUN_DEVICE"] = "/dev/null"  # so that it starts on a host that has none
        watcher = _Watcher(folder, warn_of_changes(request.source))
        plain_console().print(
            "Starting the containers. The server and each worker take a while to load PyTorch."
        )
        if secure is None:
            return _run(ComposeProject(staging, variables), watcher, folder, stay)
        variables |= {
            "FEDRIG_AUTHORITY": str(Authority.open().folder),
            "FEDRIG_LISTEN": socket.gethostbyname(secure[0]),
            "FEDRIG_BOARD_PORT": str(secure[1]),
            "FEDRIG_BOARD_TRANSFER_PORT": str(secure[1] + 1),
        }
        plain_console().print(where_boards_attach(*secure))
        return _run(ComposeProject(staging, variables, "deploy/boards.yaml"), watcher, folder, stay)


def _run(project: ComposeProject, watcher: "_Watcher", folder: Path, stay: bool) -> int:
    try:
        with uninterrupted():  # or containers could still appear after they have been taken down
            project.call("up", "--detach", "--no-build")
            watcher.server = project.call("ps", "--all", "--quiet", "server")
        plain_console().print(f"Prometheus is at http://{project.call('port', 'prometheus', '9090')}")
        watcher.follow(once_serving=lambda: _announce(project))
        if stay and watcher.has_ended and (figures := watcher.summary.figures())["status"] == "finished":
            watcher.terminal.show_summary(figures, folder)
            stay_up("The dashboard and Prometheus stay")
            return 0
    except KeyboardInterrupt:
        watcher.terminal.say("Stopping, and saving the results so far.")
    finally:
        with uninterrupted():
            try:
                project.call("stop", "server")
                output = docker("logs", "--tail", "30", watcher.server) if watcher.server else None
                status = docker("wait", watcher.server).stdout.strip() if watcher.server else ""
            finally:
                project.call("down", "--volumes", "--timeout", "0")
    watcher.catch_up()
    if watcher.summary.created and not (folder / report.FILE_NAME).exists():  # the server was killed
        report.write_report([folder], folder / report.FILE_NAME)
    if watcher.has_ended and watcher.summary.figures()["status"] != "failed":
        figures = watcher.summary.figures()
        watcher.terminal.show_summary(figures, folder)
        return 0 if figures["status"] == "finished" else INTERRUPTED_STATUS
    if watcher.was_following and output is not None:
        *before, last = output.stderr.strip().splitlines() or [f"The server ended with status {status}."]
        for line in before:
            plain_console(stderr=True).print(printable(line))
        raise (InputError if status == "2" else FedrigError)(last.removeprefix("Error: "))
    return INTERRUPTED_STATUS


def _announce(project: ComposeProject) -> None:
    with suppress(FedrigError):  # the server has already ended, and its own message follows
        announce(f"http://{project.call('port', 'server', str(DEFAULT_PORT))}")


class _Watcher:
    """Reads the run's events from its folder, as the server in its container writes them."""

    def __init__(self, folder: Path, listener: log.Listener) -> None:
        self._listener = listener
        self.server = ""
        self.terminal, self.summary = Terminal(), Summary()
        self.has_ended = self.was_following = False
        self._reader, self._log_path = log.EventReader(folder), folder / log.FILE_NAME

    def follow(self, once_serving: Callable[[], None]) -> None:
        """Shows new events until the run ends, or the server's container does."""
        with child(["docker", "wait", self.server], stdout=subprocess.DEVNULL) as waiting:
            while waiting.poll() is None and not self._log_path.exists():
                time.sleep(_FOLLOW_EVERY_S)
            once_serving()
            while waiting.poll() is None and not self.has_ended:
                time.sleep(_FOLLOW_EVERY_S)
                self.catch_up()
        self.was_following = True

    def catch_up(self) -> None:
        with uninterrupted():
            for event in self._reader.new_events():
                self.summary(event)
                self.terminal(event)
                self._listener(event)
                self.has_ended |= event.event == "run_ended"


def _check_port(port: str, setting: str) -> None:
    try:
        socket.create_server(("127.0.0.1", parse_port(port, setting))).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is busy ({os.strerror(error.errno or 0)}). "
            f"Stop what uses it ('docker compose ls' shows other runs), or set {setting} to another."
        ) from error
