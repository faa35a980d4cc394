"""Defines the options that several commands take."""

from enum import StrEnum
from typing import Annotated

import typer


class Where(StrEnum):
    """Lists the values of `--on`: containers, local processes and the simulator."""

    DOCKER = "docker"
    LOCAL = "local"
    SIM = "sim"


Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the experiment.")
]
