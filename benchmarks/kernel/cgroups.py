"""Has fedrig's quota helper limit a real container, and reads the limits from inside it as a worker does."""

import asyncio
import io
import json
import socket
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
import grpc
from docker.models.containers import Container

from benchmarks.report import Check
from fedrig_core.net.rig_pb2_grpc import add_QuotasServicer_to_server
from fedrig_server.quotas.client import QuotaClient
from fedrig_server.quotas.helper import QuotaHelper

_WORKER, _MB = "worker-1", 2**20
_PERCENTS = 5, 25, 60
_MEMORY_MB = 100


def _add_swap() -> None:
    """Laptops have swap, which must not get round a memory limit."""
    subprocess.run(["/run/modprobe", "zram"], check=True)
    Path("/sys/block/zram0/disksize").write_text("1G", encoding="ascii")
    subprocess.run("mkswap --quiet /dev/zram0 && swapon /dev/zram0", shell=True, check=True)


@contextmanager
def _engine() -> Iterator[docker.DockerClient]:
    subprocess.run(["mount", "-t", "tmpfs", "settings", "/etc/docker"], check=True)
    containerd = "containerd --config /dev/null --root /run/containerd-root"
    dockerd = "dockerd --containerd /run/containerd/containerd.sock --data-root /run/docker-root"
    dockerd += " --storage-driver vfs --iptables=false --bridge=none"
    started, log = [], Path("/run/engine.log").open("ab")  # noqa: SIM115 (the machine ends with the checks)
    for command, address in ((containerd, "/run/containerd/containerd.sock"), (dockerd, "/run/docker.sock")):
        started.append(daemon := subprocess.Popen(command.split(), stdout=log, stderr=log))
        while not Path(address).exists():
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(0.2)
                sys.exit(f"{command} ended:\n{Path(log.name).read_text(encoding='utf-8')}")
    try:
        yield docker.from_env(timeout=600)
    finally:
        for daemon in reversed(started):
            daemon.terminate()
            daemon.wait()


def _start_worker(engine: docker.DockerClient) -> Container:
    """Its image is empty, and it sees this machine's Python. The helper takes it for its own container."""
    with tarfile.open(fileobj=(image := io.BytesIO()), mode="w") as files:
        for name in ("lib", "lib64"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            files.addfile(link)
    engine.api.import_image_from_data(image.getvalue(), repository="empty")
    return engine.containers.run(
        "empty",
        ["/usr/bin/sleep", "infinity"],
        detach=True,
        init=True,
        name=socket.gethostname(),
        hostname=_WORKER,
        labels={"com.docker.compose.project": "fedrig", "com.docker.compose.service": "worker"},
        network_mode="none",
        cap_add=["NET_ADMIN"],
        environment={"PYTHONPATH": ":".join(sys.path)},
        working_dir=str(Path.cwd()),
        volumes=[f"{each}:{each}:ro" for each in {"/usr", sys.base_prefix, sys.prefix, str(Path.cwd())}],
    )


def _inside(worker: Container, module: str, *arguments: object) -> Any:
    status, output = worker.exec_run([sys.executable, "-m", module, *map(str, arguments)])
    if status:
        sys.exit(f"{module} failed in the container: {output.decode()}")
    return json.loads(output)


class _Limits:
    """Sets the worker's limits through gRPC, as the server does."""

    def __init__(self) -> None:
        self._helper = grpc.server(ThreadPoolExecutor(1))
        add_QuotasServicer_to_server(QuotaHelper(), self._helper)
        self._address = f"127.0.0.1:{self._helper.add_insecure_port('127.0.0.1:0')}"
        self._helper.start()

    def set(self, percent: int | None = None, memory_mb: int | None = None) -> None:
        async def ask() -> None:
            client = QuotaClient(self._address)
            await client.set(_WORKER, percent)
            await client.set_memory(_WORKER, memory_mb and memory_mb * _MB)
            await client.close()

        asyncio.run(ask())


def _check_cpu(worker: Container, limits: _Limits) -> Iterator[Check]:
    for percent in (*_PERCENTS, None):
        limits.set(percent)
        seen, wanted = _inside(worker, "benchmarks.kernel.loads", "spin"), (percent or 100) / 100
        name = f"a quota of {percent}%" if percent else "the quota lifted"
        yield Check(f"{name}: read back", seen["quota_cpus"], f"{wanted:g}", seen["quota_cpus"] == wanted)
        for figure, meant in (("share of the CPU", wanted), ("share throttled", 1 - wanted)):
            yield Check(
                f"{name}: {figure}", seen[figure], f"{meant:g} ± 0.02", abs(seen[figure] - meant) <= 0.02
            )


def _check_memory(worker: Container, limits: _Limits) -> Iterator[Check]:
    for limit_mb, size_mb, is_killed in (
        (_MEMORY_MB, 50, False),
        (_MEMORY_MB, 150, True),
        (None, 150, False),
    ):
        limits.set(memory_mb=limit_mb)
        seen = _inside(worker, "benchmarks.kernel.loads", "allocate", size_mb * _MB)
        name = (
            f"{size_mb} MiB under a limit of {limit_mb}" if limit_mb else f"{size_mb} MiB, the limit lifted"
        )
        read_mb = seen["limit_bytes"] and seen["limit_bytes"] // _MB
        yield Check(f"{name}: read back", read_mb, str(limit_mb), read_mb == limit_mb)
        yield Check(f"{name}: kills", seen["kills"], str(int(is_killed)), seen["kills"] == is_killed)
        if not is_killed:
            held_mb = seen["held_bytes"] / _MB
            yield Check(f"{name}: MiB seen in use", held_mb, f"{size_mb} ± 2", abs(held_mb - size_mb) <= 2)


def check_limits() -> Iterator[Check]:
    _add_swap()
    with _engine() as engine:
        about = engine.info()
        version = about["CgroupVersion"]
        yield Check(f"cgroup version, under Docker {about['ServerVersion']}", version, "2", version == "2")
        worker, limits = _start_worker(engine), _Limits()
        trial = _inside(worker, "fedrig_client.trial")
        problems = "".join(text for key, text in trial.items() if key.endswith("problem"))
        found = problems or trial["delay"]
        yield Check("what fedrig doctor finds for links", found, "netem", found == "netem")
        yield from _check_cpu(worker, limits)
        yield from _check_memory(worker, limits)
