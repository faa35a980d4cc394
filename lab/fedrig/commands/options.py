"""Options that several commands take."""

from enum import StrEnum
from typing import Annotated

import typer


class Where(StrEnum):
    DOCKER = "docker"
    LOCAL = "local"
    SIM = "sim"


Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the experiment.")
]
