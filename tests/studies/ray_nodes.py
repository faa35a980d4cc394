"""A Ray cluster in a network namespace that has only loopback, since Ray probes clouds' metadata servers."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.runs import wait_for

ADDRESS = "127.0.0.2:6379"
_HOLD = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]


class Namespace:
    def __init__(self, holder, folder, stack):
        self._enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        assert Path(f"/proc/{holder.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        self._folder, self._stack = folder, stack
        self._variables = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }

    def start(self, command, variables=(), **options):
        options |= {"env": os.environ | self._variables | dict(variables), "start_new_session": True}
        process = subprocess.Popen([*self._enter, *command], text=True, **options)
        self._stack.enter_context(process)
        self._stack.callback(kill, process)
        return process

    def start_node(self, name, number):
        """With one CPU. Number 2 is the head. Its tasks find its name in $NODE."""
        role = (
            ["--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats"]
            if number == 2
            else [f"--address={ADDRESS}"]
        )
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *role, "--num-cpus=1"]
        sizes = [f"--node-ip-address=127.0.0.{number}", "--object-store-memory=80000000"]
        self.scratch_of(name).mkdir()
        variables = {"NODE": name, "TMPDIR": str(self.scratch_of(name)), "PYTHONUNBUFFERED": "1"}
        log = self._folder / f"{name}.log"
        with log.open("w") as output:
            node = self.start([*ray, *sizes], variables, stdout=output, stderr=output)
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        logs = (log, *self._folder.glob("ray/session_latest/logs/raylet.*"))
        assert node.poll() is None, "".join(each.read_text()[-3000:] for each in logs)
        return node

    def scratch_of(self, name):
        return self._folder / name


def kill(process):
    """With all its descendants and without warning, as when a machine loses power."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for each in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    with suppress(ProcessLookupError):  # a node that failed to start leaves orphans
        os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def namespace():
    give_up = pytest.fail if os.environ.get("FEDRIG_TESTS_NEED_DOCKER") else pytest.skip
    reason = "needs a network namespace of its own: Linux, root, unshare and ip"
    with ExitStack() as stack:
        try:
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            holder = stack.enter_context(subprocess.Popen(_HOLD, **pipes))
        except FileNotFoundError:
            give_up(reason)
        if holder.stdout.readline() != b"up\n":
            give_up(reason)
        # Ray's sockets lie in it, and their paths must be short.
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        yield Namespace(holder, Path(folder), stack)
