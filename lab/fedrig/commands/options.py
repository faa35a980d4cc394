"""Defines the options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Where(StrEnum):
    """Lists the values of `--on`: containers, a cluster's pods, local processes and the simulator."""

    DOCKER = "docker"
    KUBERNETES = "kubernetes"
    LOCAL = "local"
    SIM = "sim"


On = Annotated[
    Where,
    typer.Option(
        help="The fleet to run on: containers, a Kubernetes cluster, local processes or the simulator."
    ),
]
PresetOrFile = Annotated[
    str, typer.Argument(metavar="[PRESET|FILE]", help="A preset's name or an experiment file.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a key of the experiment. You can repeat this, and later ones win.",
    ),
]
Out = Annotated[
    Path | None, typer.Option(help="A new or empty folder for the results. [default: a new one under runs/]")
]
Port = Annotated[
    int,
    typer.Option(
        envvar="FEDRIG_PORT",
        min=0,
        max=65535,
        help="The port of the dashboard and metrics. 0 picks a free port.",
    ),
]
ShapeLinks = Annotated[
    bool,
    typer.Option(
        "--shape-links", help="Let tc shape the whole network interface. Use this only inside a container."
    ),
]
Stay = Annotated[bool, typer.Option("--stay", help="Keep serving the dashboard after the run, until Ctrl-C.")]
