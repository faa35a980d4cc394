"""How every benchmark reports: a table of figures beside their targets, and an exit status."""

import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Check:
    name: str
    value: float | str | None
    target_text: str = ""
    holds: bool | None = None  # None for a figure that has no target


def finish(checks: Sequence[Check]) -> NoReturn:
    table = Table("figure", "measured", "target", "", caption=f"{os.cpu_count()} cores, {platform.machine()}")
    for check in checks:
        value = f"{check.value:.4g}" if isinstance(check.value, float) else str(check.value)
        verdict = "" if check.holds is None else "holds" if check.holds else "MISSED"
        table.add_row(check.name, value, check.target_text, verdict)
    Console(width=130, markup=False).print(table)
    sys.exit(0 if all(check.holds is None or check.holds for check in checks) else 1)
