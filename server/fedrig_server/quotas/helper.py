"""Runs the only process that holds the Docker socket, which gives root on the host.

It can do one thing: set the CPU quota and the memory limit of a worker in its own Compose project.
"""

import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import docker
import grpc
from docker.errors import APIError, DockerException
from docker.models.containers import Container

from fedrig_core.net.rig_pb2 import MemoryRequest, QuotaReply, QuotaRequest
from fedrig_core.net.rig_pb2_grpc import QuotasServicer, add_QuotasServicer_to_server

PERIOD_US = 100_000
_PROJECT, _SERVICE = "com.docker.compose.project", "com.docker.compose.service"
_THREADS = 16
_UNLIMITED_BYTES = 2**62  # in an update, Docker ignores 0 and does not pass -1 on


class QuotaHelper(QuotasServicer):
    """Serves requests to limit the CPU or the memory of a worker's container."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._workers: dict[str, Container] = {}
        self._all_cpus_percent = 0
        self._memory_before: dict[str, tuple[int, int]] = {}

    def Set(self, request: QuotaRequest, context: grpc.ServicerContext) -> QuotaReply:
        with self._worker(request.hostname, context) as worker:
            # Every CPU is as good as no quota, and unlike -1 it works on Podman too.
            percent = max(1, request.percent) if request.HasField("percent") else self._all_cpus_percent
            _set_quota(worker, percent)
        return QuotaReply()

    def SetMemory(self, request: MemoryRequest, context: grpc.ServicerContext) -> QuotaReply:
        """Sets a memory limit, or puts back the one that the Compose file gave."""
        with self._worker(request.hostname, context) as worker:
            if request.HasField("limit_bytes"):
                before = worker.attrs["HostConfig"]
                self._memory_before.setdefault(request.hostname, (before["Memory"], before["MemorySwap"]))
                worker.update(mem_limit=request.limit_bytes, memswap_limit=request.limit_bytes)
            elif request.hostname in self._memory_before:
                limits = self._memory_before[request.hostname]
                memory, with_swap = (limit if limit > 0 else _UNLIMITED_BYTES for limit in limits)
                worker.update(mem_limit=memory, memswap_limit=with_swap)
        return QuotaReply()

    def Settle(self, request: QuotaRequest, context: grpc.ServicerContext) -> QuotaReply:
        return QuotaReply()  # Docker answers only once a quota is in force

    @contextmanager
    def _worker(self, hostname: str, context: grpc.ServicerContext) -> Iterator[Container]:
        try:
            worker = self._find(hostname)
            if worker is None:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "that is no worker of this Compose project")
            yield worker
        except (DockerException, OSError) as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"the Docker socket does not work ({error})")

    def _find(self, hostname: str) -> Container | None:
        with self._lock:
            if hostname not in self._workers:
                engine = docker.from_env(max_pool_size=_THREADS)
                found = engine.containers.list(filters={"label": _worker_labels(engine)})
                self._workers = {worker.attrs["Config"]["Hostname"]: worker for worker in found}
                self._all_cpus_percent = 100 * engine.info()["NCPU"]
            return self._workers.get(hostname)


def _worker_labels(engine: docker.DockerClient) -> list[str]:
    project = engine.containers.get(socket.gethostname()).labels[_PROJECT]
    return [f"{_PROJECT}={project}", f"{_SERVICE}=worker"]


def _set_quota(worker: Container, percent: int) -> None:
    worker.update(cpu_period=PERIOD_US, cpu_quota=PERIOD_US * percent // 100)


def _lift_leftover_quotas() -> None:
    """Lifts the quotas that workers have now, and from then on that of each one that starts.

    Docker keeps a quota when a container restarts, and refuses to lift it while the container is dying.
    Under a quota of 1%, the new worker would need many minutes to start and ask for a task.
    """
    with suppress(DockerException, OSError):  # the server hears of a broken socket when it asks for a quota
        engine = docker.from_env()
        all_cpus_percent = 100 * engine.info()["NCPU"]
        for name in _present_and_starting_workers(engine):
            with suppress(APIError):  # it has gone, or is dying again
                worker = engine.containers.get(name)
                if 0 < worker.attrs["HostConfig"]["CpuQuota"] < PERIOD_US * all_cpus_percent // 100:
                    _set_quota(worker, all_cpus_percent)


def _present_and_starting_workers(engine: docker.DockerClient) -> Iterator[str]:
    labels = _worker_labels(engine)
    # It listens first, so that none can start unseen between the two calls.
    starts = engine.events(filters={"type": "container", "event": "start", "label": labels}, decode=True)
    yield from (each["Id"] for each in engine.api.containers(filters={"label": labels}))
    for event in starts:  # Podman reports a container that has any one of the labels
        own = {f"{key}={value}" for key, value in event["Actor"]["Attributes"].items()}
        if own.issuperset(labels):
            yield event["Actor"]["ID"]


def serve_quotas(port: int) -> None:
    threading.Thread(target=_lift_leftover_quotas, daemon=True).start()
    server = grpc.server(ThreadPoolExecutor(_THREADS))
    add_QuotasServicer_to_server(QuotaHelper(), server)
    server.add_insecure_port(f"0.0.0.0:{port}")
    server.start()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    try:
        server.wait_for_termination()
    finally:
        server.stop(grace=None)
