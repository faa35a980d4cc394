"""Tries which limits this machine can enforce, and says how to fix the others, for `fedrig doctor`."""

import importlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from fedrig.launch.compose import IMAGE, TUN_FIX, docker, docker_problem
from fedrig.terminal import plain_console, printable
from fedrig_client.cgroup import CGROUP_ROOT
from fedrig_core.data.prepared import data_root
from fedrig_core.experiment.schema import DEFAULT_WORKERS

WORKER_BYTES, SERVER_BYTES = 350e6, 700e6
_LIBRARIES = {"torch": "PyTorch", "grpc": "gRPC", "flwr": "Flower"}
_ONE_STEP = "import torch; torch.nn.Conv2d(1, 4, 3)(torch.ones(2, 1, 8, 8)).sum().backward()"
_MEMORY_FIX = (
    "On a Raspberry Pi, add cgroup_enable=memory to the end of the one line in /boot/firmware/cmdline.txt, "
    "and restart. Elsewhere, take cgroup_disable=memory off the kernel's command line."
)
_QDISC_FIX = (
    "On Windows run 'wsl --update'; on a Mac update Docker Desktop; "
    "on Red Hat's family install kernel-modules-extra."
)
_CGROUP_FIX = "Rootless Docker needs cgroup v2 with the cpu controller delegated to your user."
_TRIAL_QUOTA_CPUS = 0.5


@dataclass(frozen=True)
class Finding:
    """Says whether one thing works on this machine, and if not, how to fix it."""

    subject: str
    works: bool | None  # None if it could not be tried
    text: str
    is_fatal: bool = False


def examine() -> int:
    """Prints every finding. Returns 1 if no run can work here, and otherwise 0."""
    console, status = plain_console(), 0
    for finding in _findings():
        word, style = {True: ("ok", "green"), False: ("no", "red"), None: ("?", "yellow")}[finding.works]
        console.print(f"{word:<3}", style=style, end="")
        console.print(f"{finding.subject:<14} {printable(finding.text)}")
        status |= finding.is_fatal
    return status


def _findings() -> Iterator[Finding]:
    crash = find_crash() if platform.machine() == "aarch64" else None
    for module in _LIBRARIES:
        yield crash if crash and module == "torch" else check_library(module)
    yield _check_data_folder()
    machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB, {platform.machine()}"
    yield Finding("this machine", True, machine)
    if sys.platform == "linux":
        yield from check_cgroups()
    if problem := docker_problem():
        yield Finding("Docker", False, f"{problem}. Until then, --on local and --on sim work.")
        return
    yield from check_engine(json.loads(docker("info", "--format", "{{json .}}").stdout))
    if docker("image", "inspect", IMAGE).returncode:
        fix = "Run 'fedrig run' once to build it, then ask again."
        yield Finding("limits", None, f"They are tried inside fedrig's image. {fix}")
        return
    yield from _try_in_a_container()


def check_library(module: str) -> Finding:
    try:
        return Finding(_LIBRARIES[module], True, importlib.import_module(module).__version__)
    except (ImportError, OSError) as error:
        package = "grpcio" if module == "grpc" else module
        fix = f"Run 'pip install --force-reinstall {package}'. On a Raspberry Pi, that needs a 64-bit system."
        return Finding(_LIBRARIES[module], False, f"It does not load ({error}). {fix}", is_fatal=True)


def find_crash() -> Finding | None:
    """Tries PyTorch in a child process, since some builds for Arm crash on an older processor."""
    command = sys.executable, "-P", "-c", _ONE_STEP
    status = subprocess.run(command, capture_output=True, check=False).returncode
    if status >= 0:
        return None
    fix = "Run 'pip install torch==2.9.1', a build that runs on a Raspberry Pi 4."
    return Finding("PyTorch", False, f"It dies on this processor ({signal.strsignal(-status)}). {fix}", True)


def check_cgroups(root: Path = CGROUP_ROOT) -> Iterator[Finding]:
    """Checks which limits cgroups offer here. /proc/cgroups would list only the controllers of version 1."""
    if (listing := root / "cgroup.controllers").is_file():
        version, controllers = 2, listing.read_text().split()
        has_cpu, has_memory = "cpu" in controllers, "memory" in controllers
    else:
        version = 1
        has_cpu = (root / "cpu" / "cpu.cfs_quota_us").is_file()
        has_memory = (root / "memory" / "memory.limit_in_bytes").is_file()
        if not has_cpu and not has_memory:
            fix = "Boot with systemd, or run 'sudo mount -t cgroup2 none /sys/fs/cgroup'."
            yield Finding("cgroups", False, f"{root} holds none, so containers get no limits. {fix}")
            return
    if not has_cpu:
        fix = _CGROUP_FIX if version == 2 else "Use a kernel that was built with CONFIG_CFS_BANDWIDTH."
        yield Finding(
            "cgroup cpu", False, f"Version {version} has no quotas here, so training is paced. {fix}"
        )
    elif version == 1:
        fix = "Rootless Docker needs version 2: boot with systemd.unified_cgroup_hierarchy=1."
        yield Finding("cgroup cpu", True, f"Version 1 has quotas. {fix}")
    else:
        yield Finding("cgroup cpu", True, "Version 2 has quotas.")
    if has_memory:
        yield Finding("cgroup memory", True, f"Version {version} has memory limits.")
    else:
        yield Finding(
            "cgroup memory", False, f"It is off, so a class's memory_mb is not enforced. {_MEMORY_FIX}"
        )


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
    engine = f"{info['ServerVersion']}, cgroup v{info.get('CgroupVersion', '?')}, {info['NCPU']} cores"
    yield Finding("Docker", True, engine)
    fitting = int((info["MemTotal"] - SERVER_BYTES) // WORKER_BYTES)
    fix = ""
    if fitting < DEFAULT_WORKERS:
        fix = f" The demo has {DEFAULT_WORKERS}: give Docker more, or lower fleet.workers."
    yield Finding(
        "memory", not fix, f"{info['MemTotal'] / 1e9:.1f} GB holds about {max(0, fitting)} workers.{fix}"
    )


def _try_in_a_container() -> Iterator[Finding]:
    """Tries the limits in a container. That has no network, so it can shape nothing but its own loopback."""
    socket = os.environ.get("FEDRIG_DOCKER_SOCKET") or "/var/run/docker.sock"
    base = ["run", "--rm", "--init", "--network", "none", "--entrypoint", "python"]
    quota = "--cpu-period", "100000", "--cpu-quota", str(int(_TRIAL_QUOTA_CPUS * 100_000))
    tun = os.environ.get("FEDRIG_TUN_DEVICE") or "/dev/net/tun"
    like_worker = "--cap-add", "NET_ADMIN", "--cap-add", "SYS_NICE", "--device", tun
    done = docker(*base, *like_worker, *quota, IMAGE, "-m", "fedrig_client.trial")
    if done.returncode and tun in done.stderr:
        yield Finding("limits", False, f"Docker's host has no {tun}. {TUN_FIX}")
        return
    if done.returncode:
        yield Finding(
            "limits", False, f"A trial container failed: {done.stderr.strip()[-300:]} {_CGROUP_FIX}"
        )
        return
    yield from interpret_trial(json.loads(done.stdout))
    like_quota_helper = [  # as in compose.yaml
        *("--cap-drop", "ALL", "--read-only", "--security-opt", "label=disable"),
        *("--security-opt", f"no-new-privileges:{os.environ.get('FEDRIG_NO_NEW_PRIVILEGES') or 'true'}"),
        *("--volume", f"{socket}:/var/run/docker.sock"),
    ]
    done = docker(*base, *like_quota_helper, IMAGE, "-c", "import docker; docker.from_env().ping()")
    if done.returncode and "operation not permitted" in done.stderr:  # Python's own has a capital
        fix = "Snap's Docker does that: set FEDRIG_NO_NEW_PRIVILEGES=false."
        yield Finding("Docker socket", False, f"The quota helper cannot start, so training is paced. {fix}")
    elif done.returncode:
        fix = (
            "Set FEDRIG_DOCKER_SOCKET: rootless Docker's is $XDG_RUNTIME_DIR/docker.sock. "
            "Where mounting it is forbidden, set it to /dev/null."
        )
        yield Finding(
            "Docker socket", False, f"{socket} does not work in a container, so training is paced. {fix}"
        )
    else:
        yield Finding("Docker socket", True, f"The quota helper can use {socket}.")


def interpret_trial(trial: dict[str, Any]) -> Iterator[Finding]:
    if trial["quota_cpus"] == _TRIAL_QUOTA_CPUS:
        yield Finding("CPU quotas", True, "A container's cgroup showed the quota it was given.")
    else:
        yield Finding(
            "CPU quotas", False, f"The cgroup did not show the quota, so training is paced. {_CGROUP_FIX}"
        )
    if "delay_problem" not in trial:
        yield Finding("links", None, "The image is an older fedrig's. Run 'fedrig run' once, then ask again.")
        return
    by_netem = trial.get("delay") == "netem"
    delay = "tc has netem." if by_netem else "tc has no netem, so a delay line holds the packets."
    for subject, problem, working, instead in (
        ("link rates", trial["shaping_problem"], "tc has HTB, TBF and u32.", "Links are paced"),
        ("shared links", trial["sharing_problem"], "Packets can share a queue.", "Fair shares are computed"),
        ("latency, loss", trial["delay_problem"], delay, "The TCP model paces such links"),
    ):
        yield Finding(
            subject, not problem, f"{instead}, since {problem}. {_QDISC_FIX}" if problem else working
        )
    if not trial.get("is_punctual", True):
        fix = "It needs SYS_NICE, which rootless Docker cannot grant, or else a kernel with netem."
        yield Finding("delay line", False, f"It gets no priority, so a busy machine adds latency. {fix}")
