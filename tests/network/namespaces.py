"""A real server and real workers, each in a network namespace of its own, joined by a bridge as in Docker.

`namespaces()` starts this file as a process. That forks the workers, and then does what the test asks.
"""

import asyncio
import ctypes
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil
import pytest
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from fedrig_client.worker import Worker
from fedrig_core.net.rig_pb2 import LinkSetup
from fedrig_core.net.shaper import Shaper, interface_toward
from fedrig_server.fleets.attaching import wait_for_workers
from fedrig_server.network.grid import GrpcGrid

SERVER, PORT = "10.9.0.1", 8781
_CLONE_NEWNET = 0x40000000
_ROOT = Path(__file__).resolve().parents[2]


@contextmanager
def namespaces(workers):
    """Yields a function that calls a method of `Server` by its name."""
    tools = all(map(shutil.which, ("unshare", "nsenter", "tc", "ip")))
    if not tools or subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        pytest.skip("it takes Linux, root, util-linux and iproute2")
    ours, theirs = multiprocessing.Pipe()
    command = (
        "unshare",
        "--net",
        sys.executable,
        "-m",
        "tests.network.namespaces",
        str(workers),
        str(theirs.fileno()),
    )
    variables = os.environ | {"FEDRIG_PRIVATE_HOST": SERVER}

    def call(method, *arguments):
        ours.send((method, arguments))
        if isinstance(answer := ours.recv(), Exception):
            raise answer
        return answer

    with subprocess.Popen(command, cwd=_ROOT, env=variables, pass_fds=[theirs.fileno()]), ours:
        theirs.close()
        yield call


class Server:
    def __init__(self, grid):
        self._grid = grid
        self._wait(grid.hub.open(SERVER, PORT))
        wait_for_workers(grid, lambda: None)
        grid.shaper = Shaper(interface_toward("10.9.0.2"), "sport", PORT)
        grid.shaper.on_failure = grid.hub.fail
        self._wait(grid.shaper.install())

    def set_up(self, delays, congestion_control="cubic"):
        """Returns each worker's answer."""
        grid, self._grid.hub.failure = self._grid, None
        setup = LinkSetup(congestion_control=congestion_control, delays=delays, tries_a_connection=True)
        self._wait(grid.shaper.open_inbound(delays))
        answers = [grid.spawn(each.set_up_link(grid.shaper, setup, 60)) for each in grid.hub.attached]
        return [(each.result().problem, each.result().delay) for each in answers]

    def run(self, tasks, meanwhile=None):
        """Starts (bytes down, bytes up, limits) on a worker each, all at once, and returns the results."""
        ready, go = [Future() for _ in tasks], Future()

        def submit(number, down_bytes, up_bytes, limits):
            async def gate():
                ready[number].set_result(None)
                return await asyncio.wrap_future(go)

            arrays = ArrayRecord([np.zeros(down_bytes, np.uint8)])
            message = Message(RecordDict({"arrays": arrays}), number, "train", group_id=str(up_bytes))
            return self._grid.submit(uuid.uuid4().hex, message, limits, worker=number, gate=gate)

        futures = [submit(number, *task) for number, task in enumerate(tasks)]
        for pair in zip(ready, futures, strict=True):
            wait(pair, return_when=FIRST_COMPLETED)
        go.set_result(time.perf_counter())
        if meanwhile:
            getattr(self, meanwhile)()
        return [replace(each.result(), reply=None) for each in futures]

    def cut_own_ends(self):
        """Leaves the links as the server does those of offline devices whose workers have died."""
        for worker in self._grid.hub.attached:
            self._wait(self._grid.shaper.cut(f"{worker.address}/32"))

    def kill_own_line(self):
        (line,) = _lines(psutil.Process().children())
        line.kill()

    def kill_workers_lines(self):
        for worker in multiprocessing.active_children():
            for line in _lines(psutil.Process(worker.pid).children()):
                line.kill()

    def lines_cpu_s(self):
        return [sum(each.cpu_times()[:2]) for each in _lines(psutil.Process().children(recursive=True))]

    def filter_reverse_paths(self, is_on):
        Path("/proc/sys/net/ipv4/conf/all/rp_filter").write_text(str(int(is_on)))

    def _wait(self, work):
        return self._grid.spawn(work).result()


def _lines(processes):
    return [each for each in processes if any(word.endswith("delay_line.py") for word in each.cmdline())]


def _reply(message, context):
    arrays = ArrayRecord([np.zeros(int(message.metadata.group_id), np.uint8)])
    return Message(RecordDict({"arrays": arrays}), reply_to=message)


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _settle_in(address):
    """Does what compose.yaml has Docker do."""
    settings = {"conf/all/rp_filter": "0", "conf/default/rp_filter": "0", "tcp_no_metrics_save": "1"}
    settings["tcp_rmem"] = "4096 8388608 8388608"
    for name, value in settings.items():
        Path("/proc/sys/net/ipv4", name).write_text(value)
    _ip("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up")


def _work(number):
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
    _ip(f"link add eth0 type veth peer name port{number} netns {os.getppid()}")
    plug = "ip", "link", "set", f"port{number}", "master", "br0", "up"
    subprocess.run(["nsenter", f"--net=/proc/{os.getppid()}/ns/net", *plug], check=True)
    _settle_in(f"10.9.0.{number + 2}")
    app = ClientApp()
    app.train()(_reply)
    asyncio.run(Worker(app, SERVER, PORT, shape_links=True).run())


def _serve(workers, test):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    _ip("link add name br0 type bridge", "link set dev br0 arp off up")
    _ip("link add eth0 type veth peer name port", "link set port master br0 up")
    _settle_in(SERVER)
    for number in range(workers):  # they are ended when this process exits
        multiprocessing.get_context("fork").Process(target=_work, args=[number], daemon=True).start()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(GrpcGrid(workers, workers, {}, Path(folder), print)) as grid,
    ):
        server = Server(grid)
        with suppress(EOFError):
            while True:
                method, arguments = test.recv()
                try:
                    test.send(getattr(server, method)(*arguments))
                except Exception as error:
                    test.send(error)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Connection(int(sys.argv[2])))
