"""`fedrig doctor`: what this machine can enforce, found by trying it, and how to mend the rest."""

import importlib
import json
import os
import platform
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from fedrig.launch.compose import IMAGE, docker, docker_problem
from fedrig.terminal import plain_console, printable
from fedrig_core.data.prepared import data_root
from fedrig_core.experiment.schema import DEFAULT_WORKERS

WORKER_BYTES, SERVER_BYTES = 350e6, 700e6
_LIBRARIES = {"torch": "PyTorch", "grpc": "gRPC", "flwr": "Flower"}
_QDISC_MEND = (
    "On Windows run 'wsl --update'; on a Mac update Docker Desktop; "
    "on Red Hat's family install kernel-modules-extra."
)
_CGROUP_MEND = "Rootless Docker needs cgroup v2 with the cpu controller delegated to your user."
_TRIAL_QUOTA_CPUS = 0.5


@dataclass(frozen=True)
class Finding:
    subject: str
    works: bool | None  # None if it could not be tried
    text: str
    is_fatal: bool = False


def examine() -> int:
    """Returns 1 if no run can work here, and otherwise 0."""
    console, status = plain_console(), 0
    for finding in _findings():
        word, style = {True: ("ok", "green"), False: ("no", "red"), None: ("?", "yellow")}[finding.works]
        console.print(f"{word:<3}", style=style, end="")
        console.print(f"{finding.subject:<14} {printable(finding.text)}")
        status |= finding.is_fatal
    return status


def _findings() -> Iterator[Finding]:
    yield from map(check_library, _LIBRARIES)
    yield _check_data_folder()
    yield Finding(
        "this machine",
        True,
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB, {platform.machine()}",
    )
    if problem := docker_problem():
        yield Finding("Docker", False, f"{problem}. Until then, --on local and --on sim work.")
        return
    yield from check_engine(json.loads(docker("info", "--format", "{{json .}}").stdout))
    if docker("image", "inspect", IMAGE).returncode:
        yield Finding(
            "limits",
            None,
            "They are tried inside fedrig's image. Run 'fedrig run' once to build it, then ask again.",
        )
        return
    yield from _try_in_a_container()


def check_library(module: str) -> Finding:
    try:
        return Finding(_LIBRARIES[module], True, importlib.import_module(module).__version__)
    except (ImportError, OSError) as error:
        package = "grpcio" if module == "grpc" else module
        mend = (
            f"Run 'pip install --force-reinstall {package}'. On a Raspberry Pi, that needs a 64-bit system."
        )
        return Finding(_LIBRARIES[module], False, f"It does not load ({error}). {mend}", is_fatal=True)


def _check_data_folder() -> Finding:
    try:
        data_root().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=data_root()).close()
    except OSError as error:
        return Finding(
            "data folder", False, f"{data_root()}: {error.strerror}. Set FEDRIG_DATA to another.", True
        )
    return Finding("data folder", True, str(data_root()))


def check_engine(info: dict[str, Any]) -> Iterator[Finding]:
    yield Finding(
        "Docker",
        True,
        f"{info['ServerVersion']}, cgroup v{info.get('CgroupVersion', '?')}, {info['NCPU']} cores",
    )
    fitting = int((info["MemTotal"] - SERVER_BYTES) // WORKER_BYTES)
    mend = (
        ""
        if fitting >= DEFAULT_WORKERS
        else f" The demo has {DEFAULT_WORKERS}: give Docker more, or lower fleet.workers."
    )
    yield Finding(
        "memory", not mend, f"{info['MemTotal'] / 1e9:.1f} GB holds about {max(0, fitting)} workers.{mend}"
    )


def _try_in_a_container() -> Iterator[Finding]:
    """With no network, the trial can shape nothing but its own loopback."""
    socket = os.environ.get("FEDRIG_DOCKER_SOCKET") or "/var/run/docker.sock"
    base = ["run", "--rm", "--network", "none", "--entrypoint", "python"]
    trial = [
        *base,
        "--cap-add",
        "NET_ADMIN",
        "--cpu-period",
        "100000",
        "--cpu-quota",
        str(int(_TRIAL_QUOTA_CPUS * 100_000)),
    ]
    done = docker(*trial, IMAGE, "-m", "fedrig_client.trial")
    if done.returncode:
        yield Finding(
            "limits", False, f"A trial container failed: {done.stderr.strip()[-300:]} {_CGROUP_MEND}"
        )
        return
    yield from judge_trial(json.loads(done.stdout))
    mounted = [*base, "--security-opt", "label=disable", "--volume", f"{socket}:/var/run/docker.sock", IMAGE]
    if docker(*mounted, "-c", "import docker; docker.from_env().ping()").returncode:
        mend = (
            "Set FEDRIG_DOCKER_SOCKET: rootless Docker's is $XDG_RUNTIME_DIR/docker.sock. "
            "Where mounting it is forbidden, set it to /dev/null."
        )
        yield Finding(
            "Docker socket", False, f"{socket} does not work in a container, so training is paced. {mend}"
        )
    else:
        yield Finding("Docker socket", True, f"The quota helper can use {socket}.")


def judge_trial(trial: dict[str, Any]) -> Iterator[Finding]:
    if trial["quota_cpus"] == _TRIAL_QUOTA_CPUS:
        yield Finding("CPU quotas", True, "A container's cgroup showed the quota it was given.")
    else:
        yield Finding(
            "CPU quotas", False, f"The cgroup did not show the quota, so training is paced. {_CGROUP_MEND}"
        )
    for subject, problem, working, instead in (
        ("link rates", trial["shaping_problem"], "tc has HTB, TBF and u32.", "Links are paced"),
        (
            "latency, loss",
            trial["netem_problem"],
            "tc has netem.",
            "Links with latency_ms or loss are refused",
        ),
    ):
        yield Finding(
            subject, not problem, f"{instead}, since {problem}. {_QDISC_MEND}" if problem else working
        )
