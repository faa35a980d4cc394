"""Runs the lanes without Docker: each is a process in a network namespace, and a bridge joins them.

Start it with `unshare --net`, as root. Its first argument is the number of workers. Any others are for
`fedrig serve`, which then runs an experiment on ordinary workers in place of the lanes' trials.
"""

import ctypes
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.lanes import server, worker
from benchmarks.lanes.trials import CONTROL_PORT
from fedrig import cli
from fedrig_client.process import run_worker
from fedrig_core import resources
from fedrig_core.net.identity import PRIVATE_HOST_VARIABLE

_SERVER = "10.9.0.1"
_CLONE_NEWNET = 0x40000000
_COMPOSE = yaml.safe_load((resources.ROOT / "compose.yaml").read_text(encoding="utf-8"))


def _ip(*commands: str, inside: int | None = None) -> None:
    enter = ["nsenter", f"--net=/proc/{inside}/ns/net"] if inside else []
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _settle_in(address: str) -> None:
    for name, value in _COMPOSE["services"]["worker"]["sysctls"].items():
        Path("/proc/sys", *name.split(".")).write_text(str(value), encoding="ascii")
    _ip("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up")


def _work(number: int, is_lane: bool) -> None:
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET):
        sys.exit("A lane got no network namespace of its own.")
    _ip(f"link add eth0 type veth peer name port{number} netns {os.getppid()}")
    _ip(f"link set port{number} master br0 up", inside=os.getppid())
    _settle_in(f"10.9.0.{number + 2}")
    if is_lane:
        worker.main(_SERVER)
    else:
        run_worker(_SERVER, CONTROL_PORT, shape_links=True, with_parent=False)


def main() -> None:
    if any(name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()):
        sys.exit("This makes and shapes interfaces, so it runs only where there is no network.")
    os.environ[PRIVATE_HOST_VARIABLE] = _SERVER
    os.nice(-10)  # as the containers get a high CPU weight
    _ip("link add name br0 type bridge", "link set dev br0 arp off up")
    _ip("link add eth0 type veth peer name port", "link set port master br0 up")
    _settle_in(_SERVER)
    count, *serving = sys.argv[1:]
    for number in range(int(count)):  # they are ended when this process exits
        multiprocessing.get_context("fork").Process(
            target=_work, args=[number, not serving], daemon=True
        ).start()
    if serving:
        sys.argv[1:] = "serve", *serving, "--listen", _SERVER, "--shape-links", "--port", "0"
        cli.main()
    else:
        server.main()


if __name__ == "__main__":
    main()
