"""Boots the virtual machine, and reports its checks. Name parts to run only those: cgroups links tests"""

import shutil
import sys
import tempfile
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.kernel.virtual_machine import PROGRAMS, run_in_guest
from benchmarks.report import Check, finish


def main() -> None:
    if missing := [name for name in (*PROGRAMS, "dockerd", "tc") if not shutil.which(name)]:
        sys.exit(f"This needs {', '.join(missing)}: apt-get install qemu-system-x86 kmod docker.io iproute2")
    with tempfile.TemporaryDirectory() as name:
        command = sys.executable, "-m", "benchmarks.kernel.guest", "/run/out/checks.json", *sys.argv[1:]
        checks = run_in_guest(command, Path(name)) / "checks.json"
        if not checks.exists():
            sys.exit("The virtual machine ended before its checks did.")
        finish(TypeAdapter(list[Check]).validate_json(checks.read_bytes()))


main()
