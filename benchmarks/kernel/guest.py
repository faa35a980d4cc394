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
    chosen = "tests/network/test_real_links.py", "-k", "not delay_line"
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    print(done.stdout)
    result = done.stdout.splitlines()[-1].partition(" in ")[0]
    yield Check(
        "the tests of real packets", result, "all pass", not done.returncode and "skipped" not in result
    )


def main() -> None:
    # This starts a Docker engine and changes the kernel's settings.
    if not Path("/run/out").is_mount():
        sys.exit("This runs only in the virtual machine: make bench-kernel")
    out, *names = sys.argv[1:]
    checks = [Check("Linux", platform.release())]
    parts = {part.__name__: part for part in (cgroups, links, tests)}
    for name in names or parts:
        print(f"Checking: {name}", flush=True)
        checks += parts[name]()
    Path(out).write_bytes(TypeAdapter(list[Check]).dump_json(checks))


if __name__ == "__main__":
    main()
