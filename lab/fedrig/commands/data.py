"""Defines `fedrig data`, which downloads or generates a task's data."""

from pathlib import Path
from typing import Annotated

import typer

from fedrig.terminal import say

app = typer.Typer(help="Get a task's data ready.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def prepare(
    task: Annotated[
        str,
        typer.Argument(
            help="digits, mnist, cifar10, har, har_tug_watch, har_tug_phone, synthetic, femnist, celeba, "
            "shakespeare or reddit."
        ),
    ],
    source: Annotated[
        Path | None,
        typer.Option("--from", help="A file or folder already downloaded. It replaces what was prepared."),
    ] = None,
) -> None:
    """Download or generate a task's data, into $FEDRIG_DATA or your cache folder."""
    from fedrig import data
    from fedrig_server.interrupts import interruptible

    with interruptible():  # so that SIGTERM and a closed terminal also remove the unfinished files
        folder = data.prepare_on_request(task, source=source)
    for line in (f"{task} is ready in {folder}", *data.describe(task, folder)):
        say(line)
