"""Runs the server in its pod, and keeps the results there until the user's terminal has fetched them.

A terminal calls it over HTTP, through a forwarded port:

    GET /status           what the run is doing
    PUT /inputs?from=N    a piece of the archive of inputs
    POST /start, /stop
    GET /events?from=N    a piece of the event log
    GET /results?from=N   a piece of the archive of the run's folder
"""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc

from fedrig.launch.kubernetes import names
from fedrig.launch.kubernetes.cluster import Cluster, ClusterError
from fedrig.launch.kubernetes.worker_pods import WorkerPods
from fedrig.launch.release import release
from fedrig_core.durable import replace_file
from fedrig_core.net.rig_pb2_grpc import add_QuotasServicer_to_server
from fedrig_core.record import log
from fedrig_core.record.summary import has_all_results

_LOOK_EVERY_S, _MEND_EVERY_S = 0.1, 3.0
_TERMINAL_GONE_AFTER_S = 5.0
_ERROR_LINES = 30
_QUOTA_THREADS = 64
_KILLED = "The server's container was killed, perhaps for lack of memory. --resume carries the run on."


class Supervisor:
    """Starts and stops the server. What it knows lies in files, since its container may be restarted."""

    def __init__(self, work: Path, serve_flags: list[str], workers: WorkerPods) -> None:
        self.work, self._serve_flags, self._workers = work, serve_flags, workers
        self._run, self._errors, self._ending = work / names.RUN_NAME, work / "errors", work / "ending"
        self.is_started, self.is_stopped = threading.Event(), threading.Event()

    def status(self) -> dict[str, object]:
        ending = json.loads(self._ending.read_bytes()) if self._ending.exists() else None
        has_begun = self.is_started.is_set() or self._errors.exists()
        return {"release": release(), "has_begun": has_begun, "ending": ending}

    def run(self) -> None:
        """Returns when the results are ready. After a finished run, the server keeps its dashboard up."""
        if self._ending.exists():
            return
        try:
            exit_status, errors = (1, [_KILLED]) if self._errors.exists() else self._serve()
        except (OSError, tarfile.TarError) as error:
            exit_status, errors = 1, [f"The server's pod cannot store the run's inputs: {error}."]
        shutil.rmtree(self.work / names.DATA_NAME, ignore_errors=True)  # which makes room for the archive
        with tarfile.open(self.work / names.RESULTS_NAME, "w") as archive:
            for path in self._run.glob("*"):
                archive.add(path, path.name)
        print(*errors, sep="\n", file=sys.stderr)
        replace_file(self._ending, json.dumps({"exit_status": exit_status, "errors": errors}).encode())
        with suppress(ClusterError):  # the terminal that fetches the results removes them too
            self._workers.release()

    def _serve(self) -> tuple[int, list[str]]:
        while not self.is_started.wait(_LOOK_EVERY_S):
            if self.is_stopped.is_set():
                return 0, []
        with self._errors.open("wb") as errors:
            with tarfile.open(self.work / names.INPUTS_NAME) as archive:
                archive.extractall(self.work, filter="data")
            (self.work / names.INPUTS_NAME).unlink()
            experiment = self.work / names.EXPERIMENT_PATH
            command = sys.executable, "-P", "-m", "fedrig", "serve", str(experiment), "--out", str(self._run)
            server = subprocess.Popen([*command, "--resume", "--stay", *self._serve_flags], stderr=errors)
        threading.Thread(target=self._mend_workers, daemon=True).start()
        while server.poll() is None and not has_all_results(self._run):
            if self.is_stopped.wait(_LOOK_EVERY_S):
                server.send_signal(signal.SIGINT)
                server.wait()
        lines = self._errors.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return server.returncode or 0, lines[-_ERROR_LINES:]

    def _mend_workers(self) -> None:
        while not self._ending.exists():
            time.sleep(_MEND_EVERY_S)
            with suppress(ClusterError):  # it tries again
                self._workers.replace_stranded()


class _Listener(ThreadingHTTPServer):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(("127.0.0.1", names.SUPERVISOR_PORT), _Handler)
        self.supervisor, self.asked_s = supervisor, 0.0


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self) -> None:
        supervisor, content = self.server.supervisor, b""
        self.server.asked_s = time.monotonic()
        route, _, offset = self.path.partition("?from=")
        given, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), HTTPStatus.OK
        try:
            match self.command, route:
                case "GET", "/status":
                    content = json.dumps(supervisor.status()).encode()
                case "GET", "/events":
                    content = _piece_of(supervisor.work / names.RUN_NAME / log.FILE_NAME, int(offset))
                case "GET", "/results":
                    content = _piece_of(supervisor.work / names.RESULTS_NAME, int(offset))
                case "PUT", "/inputs":
                    with (supervisor.work / names.INPUTS_NAME).open("ab") as inputs:
                        inputs.truncate(int(offset))  # so that a piece can be sent again
                        inputs.write(given)
                case "POST", "/start":
                    supervisor.is_started.set()
                case "POST", "/stop":
                    supervisor.is_stopped.set()
                case _:
                    status = HTTPStatus.NOT_FOUND
        except OSError as error:
            status, content = HTTPStatus.INSUFFICIENT_STORAGE, str(error).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = _answer


def _piece_of(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(names.PIECE_BYTES)
    return b""


def supervise(run: str, namespace: str, worker_count: int, shape_links: bool, quota_port: int | None) -> None:
    """Runs until the pod is deleted. Without `quota_port`, no quotas are set."""
    workers = WorkerPods(Cluster.from_pod(namespace), names.RunNames(run), worker_count)
    flags = ["--listen", "0.0.0.0", "--dashboard-listen", "0.0.0.0", *["--shape-links"] * shape_links]
    quotas = grpc.server(ThreadPoolExecutor(_QUOTA_THREADS))
    if quota_port is not None:
        add_QuotasServicer_to_server(workers, quotas)
        quotas.add_insecure_port(f"127.0.0.1:{quota_port}")
        quotas.start()
        flags += "--quota-helper", "127.0.0.1"
    supervisor, is_deleted = Supervisor(Path(names.WORK_FOLDER), flags, workers), threading.Event()

    def stop(number: int, frame: object) -> None:
        is_deleted.set()
        supervisor.is_stopped.set()

    signal.signal(signal.SIGTERM, stop)
    listener = _Listener(supervisor)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    supervisor.run()
    # A terminal that is still fetching the results gets the rest of the pod's grace period.
    while not is_deleted.is_set() or time.monotonic() - listener.asked_s < _TERMINAL_GONE_AFTER_S:
        time.sleep(10 * _LOOK_EVERY_S)
