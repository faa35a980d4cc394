"""Runs the checks inside the virtual machine, and stores them in the file that its first argument names."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.report import Check

os.environ["FEDRIG_LANES"] = "namespaces"


def cgroups() -> Iterator[Check]:
    from benchmarks.kernel.cgroups import check_limits

    return check_limits()


def links() -> Iterator[Check]:
    from benchmarks.kernel.links import check_links

    return check_links()


def tests() -> Iterator[Check]:
    """The tests of real packets cover shared links and outages too."""
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/network/test_real_links.py",
    )
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    print(done.stdout)
    result = done.stdout.splitlines()[-1].partition(" in ")[0]
    yield Check("the tests of real packets", result, "they pass", not done.returncode and "passed" in result)


def main() -> None:
    # This starts a Docker engine and changes the kernel's settings.
    if not Path("/run/out").is_mount():
        sys.exit("This runs only in the virtual machine: make bench-kernel")
    out, *names = sys.argv[1:]
    checks = [Check("Linux", platform.release())]
    for part in (cgroups, links, tests):
        if not names or part.__name__ in names:
            print(f"Checking: {part.__name__}", flush=True)
            checks += part()
    Path(out).write_bytes(TypeAdapter(list[Check]).dump_json(checks))


if __name__ == "__main__":
    main()
