"""How every benchmark reports: a table of figures beside their targets, and an exit status."""

import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Check:
    name: str
    value: int | float | str | None
    target_text: str = ""
    holds: bool | None = None  # None for a figure that has no target


def percentiles(name: str, errors: Sequence[float], limits: Mapping[int, float | None]) -> Iterator[Check]:
    """Yields a check for each percentile in `limits`, where None stands for no target."""
    for percentile, limit in limits.items():
        value = float(np.percentile(errors, percentile))
        target = () if limit is None else (f"≤ {limit:.0%}", value <= limit)
        yield Check(f"{name}, p{percentile} of {len(errors)}", f"{value:.2%}", *target)


def finish(checks: Sequence[Check]) -> NoReturn:
    table = Table("figure", "measured", "target", "", caption=f"{os.cpu_count()} cores, {platform.machine()}")
    for check in checks:
        value = f"{check.value:.4g}" if isinstance(check.value, float) else str(check.value)
        verdict = "" if check.holds is None else "holds" if check.holds else "MISSED"
        table.add_row(check.name, value, check.target_text, verdict)
    Console(width=130, markup=False).print(table)
    sys.exit(0 if all(check.holds is None or check.holds for check in checks) else 1)
