"""One Flower app, unthrottled on loopback: on fedrig's Grid, and on a stock SuperLink with 4 SuperNodes."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

import fedrig_core  # noqa: F401  # turns Flower's telemetry off, here and in every child

# isort: split
from flwr.app import Context, RecordDict

from benchmarks.echo_app import echo
from benchmarks.report import Check, finish
from fedrig_server.fleets.run import wait_for_workers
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


def on_superlink(folder: Path, imports_torch: bool) -> dict[str, float]:
    home, port = Path(tempfile.mkdtemp(dir=folder)), free_port()
    out, address = home / "times.json", f"127.0.0.1:{port}"
    settings = f'[superlink]\ndefault = "bench"\n[superlink.bench]\naddress = "{address}"\ninsecure = true\n'
    (home / "config.toml").write_text(settings, encoding="utf-8")
    environment = {**os.environ, "FLWR_HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    with ExitStack() as stack:
        link = (
            BIN / "flower-superlink",
            "--insecure",
            "--port",
            port,
            "--disable-runtime-dependency-installation",
        )
        start(stack, *link, env=environment)
        for _ in range(echo.NODES):
            node = BIN / "flower-supernode", "--insecure", "--superlink", address, "--port", free_port()
            start(stack, *node, env=environment)
        time.sleep(15)  # they import, and find each other
        config = f"out='{out}' torch={str(imports_torch).lower()}"
        command = [BIN / "flwr", "run", APP_DIR, "bench", "--stream", "--run-config", config]
        subprocess.run(command, env=environment, check=True, timeout=900)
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
