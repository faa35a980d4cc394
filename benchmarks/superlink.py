"""Times one Flower app, unthrottled on loopback, under fedrig and under a SuperLink with 4 SuperNodes.

The app's nodes send back what they get. Each figure is the median of a run's rounds.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

import fedrig_core  # noqa: F401  # turns Flower's telemetry off, here and in every child

# isort: split
from flwr.app import Context, RecordDict

from benchmarks.echo_app import echo
from benchmarks.report import Check, finish
from fedrig_server.fleets.attaching import wait_for_workers
from fedrig_server.network.grid import GrpcGrid

APP_DIR, BIN = Path(echo.__file__).parent, Path(sys.executable).parent
TARGETS = {"empty": 100, "26 MB": 10}
WORKER = (
    "import sys; from benchmarks.echo_app.echo import client; from fedrig_client.process import run_worker; "
    "run_worker('127.0.0.1', int(sys.argv[1]), False, False, client)"
)


def start(stack: ExitStack, *command: object, **options: object) -> None:
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )

    def end() -> None:
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()

    stack.callback(end)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def on_fedrig(folder: Path) -> dict[str, float]:
    out = folder / "fedrig.json"
    with (
        ExitStack() as stack,
        closing(GrpcGrid(echo.NODES, echo.NODES, {"torch": "yes"}, folder, print)) as grid,
    ):
        grid.spawn(grid.hub.open("127.0.0.1", 0)).result()
        for _ in range(echo.NODES):
            start(stack, sys.executable, "-c", WORKER, grid.hub.control_port)
        wait_for_workers(grid, lambda: None)
        echo.server(grid, Context(1, 0, {}, RecordDict(), {"out": str(out), "rounds": 15}))
    return json.loads(out.read_text(encoding="utf-8"))


@contextmanager
def stock_superlink(home: Path, nodes: int) -> Iterator[Callable[[Path, str], str]]:
    """A SuperLink and its SuperNodes on loopback. Gives `flwr run`, for an app's folder and a run config."""
    port = free_port()
    address = f"127.0.0.1:{port}"
    settings = f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{address}"\ninsecure = true\n'
    (home / "config.toml").write_text(settings, encoding="utf-8")
    environment = {**os.environ, "FLWR_HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    def flwr_run(app: Path, config: str) -> str:
        command = [BIN / "flwr", "run", app, "here", "--stream", "--run-config", config]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, env=environment, text=True, check=False, timeout=900, **pipes)
        if done.returncode:
            raise RuntimeError(f"flwr run failed:\n{done.stdout}")
        return done.stdout

    with ExitStack() as stack:
        link = "--insecure", "--port", port, "--disable-runtime-dependency-installation"
        start(stack, BIN / "flower-superlink", *link, env=environment, cwd=home)
        wait_until_listening(port)
        for _ in range(nodes):
            node = "--insecure", "--superlink", address, "--port", free_port()
            start(stack, BIN / "flower-supernode", *node, env=environment, cwd=home)
        yield flwr_run


def wait_until_listening(port: int) -> None:
    give_up_s = time.monotonic() + 120
    while time.monotonic() < give_up_s:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError("the SuperLink did not start")


def on_superlink(folder: Path, imports_torch: bool) -> dict[str, float]:
    home = Path(tempfile.mkdtemp(dir=folder))
    out = home / "times.json"
    with stock_superlink(home, echo.NODES) as flwr_run:
        print(flwr_run(APP_DIR, f"out='{out}' torch={str(imports_torch).lower()}"))
    return json.loads(out.read_text(encoding="utf-8"))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        ours_s = on_fedrig(Path(name))
        stock_s, bare_s = (on_superlink(Path(name), imports_torch) for imports_torch in (True, False))
    checks = []
    for size, target in TARGETS.items():
        ratio = stock_s[size] / ours_s[size]
        checks += [
            Check(f"{size} round: fedrig, s", ours_s[size]),
            Check(f"{size} round: SuperLink, s", stock_s[size]),
            Check(f"{size} round: times faster", ratio, f"≥ {target}", ratio >= target),
            Check(f"{size} round: times faster, if the client needs no PyTorch", bare_s[size] / ours_s[size]),
        ]
    finish(checks)


if __name__ == "__main__":
    main()
