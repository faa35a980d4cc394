"""Runs the parts that the arguments name, or else all of them."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.faults.parts import PARTS
from benchmarks.report import Check, failure, report_as_measured
from benchmarks.standing import RunStalled


def parts_named(words: Sequence[str]) -> list[str]:
    spellings = {name: {name, *name.split("/")} for name in PARTS}
    if unknown := set(words).difference(*spellings.values()):
        sys.exit(f"No part is called {', '.join(sorted(unknown))}. The parts are {', '.join(PARTS)}.")
    return [name for name in PARTS if not words or spellings[name].intersection(words)]


def checks_of(name: str, overrides: Sequence[str]) -> Iterator[Check]:
    Path("runs").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"faults-{name.replace('/', '-')}-", dir="runs")).absolute()
    part, holds = replace(PARTS[name], settings=(*PARTS[name].settings, *overrides)), False
    try:
        checks = [replace(each, name=f"{name}: {each.name}") for each in part.checks(scratch)]
        holds = all(each.holds is None or each.holds for each in checks)
        yield from checks
    except RunStalled as error:
        yield failure(name, error)
    finally:
        if holds:
            shutil.rmtree(scratch)
        else:
            print(f"The runs of {name} are in {scratch}.", file=sys.stderr)


def main() -> None:
    overrides = [each for each in sys.argv[1:] if "=" in each]
    names = parts_named([each for each in sys.argv[1:] if "=" not in each])
    report_as_measured(check for name in names for check in checks_of(name, overrides))


if __name__ == "__main__":
    main()
