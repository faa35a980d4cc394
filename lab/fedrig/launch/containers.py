"""Runs an experiment in containers and shows its progress, for `fedrig run --on docker`."""

import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path

from fedrig.launch.common import Request
from fedrig.launch.compose import ComposeProject, docker
from fedrig.launch.images import ImageBuild
from fedrig.launch.listening import address_for_boards
from fedrig.launch.live_page import announce, stay_up
from fedrig.launch.ports import DEFAULT_PORT, DEFAULT_PROMETHEUS_PORT
from fedrig.launch.processes import check_memory_for, child
from fedrig.launch.repetition import warn_of_changes
from fedrig.launch.watching import Watcher, server_error
from fedrig.terminal import plain_console
from fedrig_core.data.prepared import data_root
from fedrig_core.loading.files import FILE_NAME
from fedrig_core.loading.saving import save_experiment
from fedrig_core.quick_imports import quick_exit
from fedrig_core.record import log
from fedrig_core.record.summary import has_all_results
from fedrig_server import resuming
from fedrig_server.fleets.deployment import where_boards_attach
from fedrig_server.interrupts import INTERRUPTED_STATUS, uninterrupted
from fedrig_server.security.authority import Authority

_FOLLOW_EVERY_S = 0.1


def run_in_containers(
    request: Request,
    port: int,
    stay: bool = False,
    listen: str | None = None,
    build: ImageBuild | None = None,
) -> int:
    """Runs `request` to its end. The `build` may have begun already."""
    experiment = request.experiment()
    federation = request.federation_for_containers(experiment)
    check_memory_for(experiment.workers, "fleet.workers")
    if not experiment.own_files:
        quick_exit()
    secure = address_for_boards(experiment, listen)

    build = build or ImageBuild(port)
    with closing(build):
        staging = build.finish()
        save_experiment(experiment, staging)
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
        if not federation.population.has_latency_or_loss:
            variables["FEDRIG_TUN_DEVICE"] = "/dev/null"  # so that it starts on a host that has none
        watcher = Watcher(folder, warn_of_changes(request.source))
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


def _run(project: ComposeProject, watcher: Watcher, folder: Path, stay: bool) -> int:
    server, was_followed, errors, server_status = "", False, "", ""
    try:
        with uninterrupted():  # or containers could still appear after they have been taken down
            # The server takes longest to get ready, and Compose would start it last.
            for services in (("server", "quotas"), ("worker", "prometheus")):
                project.call("up", "--detach", "--no-build", "--no-deps", *services)
            (server,), (prometheus,) = project.containers("server"), project.containers("prometheus")
        if address := _published(prometheus, DEFAULT_PROMETHEUS_PORT):
            plain_console().print(f"Prometheus is at http://{address}")
        _follow(server, watcher, folder)
        was_followed = True
        if stay and watcher.status == "finished":
            watcher.show_summary()
            stay_up("The dashboard and Prometheus stay")
            return 0
    except KeyboardInterrupt:
        watcher.terminal.say("Stopping, and saving the results so far.")
    finally:
        with uninterrupted():
            try:
                if server and not has_all_results(folder):
                    project.call("stop", "server")
                    errors = docker("logs", "--tail", "30", server).stderr
                    server_status = docker("wait", server).stdout.strip()
            finally:
                project.remove()
    if (status := watcher.conclude()) is None and was_followed:
        raise server_error(int(server_status or 1), errors.strip().splitlines())
    return INTERRUPTED_STATUS if status is None else status


def _published(container: str, port: int) -> str:
    """Returns the address here of a container's port, or "" if the container has ended."""
    return docker("port", container, str(port)).stdout.partition("\n")[0]


def _follow(server: str, watcher: Watcher, folder: Path) -> None:
    """Shows new events until the run has finished, or the server's container does."""
    with child(["docker", "wait", server], stdout=subprocess.DEVNULL) as waiting:
        while waiting.poll() is None and not (folder / log.FILE_NAME).exists():
            time.sleep(_FOLLOW_EVERY_S)
        if address := _published(server, DEFAULT_PORT):
            announce(f"http://{address}")
        while waiting.poll() is None and not has_all_results(folder):
            time.sleep(_FOLLOW_EVERY_S)
            watcher.catch_up()
    watcher.catch_up()
