"""Defines `fedrig track`, which logs runs and studies to MLflow and TensorBoard."""

from pathlib import Path
from typing import Annotated

import typer

from fedrig.terminal import say
from fedrig_core.errors import InputError
from fedrig_core.plurals import counted

app = typer.Typer(rich_markup_mode=None)


@app.command()
def track(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="The folders of runs or studies.")
    ],
    mlflow: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|URI",
            help="Log to MLflow, at this tracking URI or in the file mlflow.db in this folder.",
        ),
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Log to TensorBoard, in this folder.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep logging until the run or the study has ended.")
    ] = False,
) -> None:
    """Log runs or studies to MLflow or TensorBoard."""
    from fedrig import tracking
    from fedrig.exports.tracking.records import Tracker
    from fedrig.exports.tracking.to_mlflow import MlflowTracker
    from fedrig.exports.tracking.to_tensorboard import TensorBoardTracker

    if not mlflow and tensorboard is None:
        raise InputError("Say where to log: --mlflow DIR, --tensorboard DIR, or both.")
    if follow and len(folders) > 1:
        raise InputError("--follow takes one folder. Start one command for each.")
    trackers: list[Tracker] = [TensorBoardTracker(tensorboard)] if tensorboard else []
    trackers += [MlflowTracker(mlflow)] if mlflow else []
    for folder in folders:
        if follow:
            say(f"Following {folder}. Ctrl-C stops this, and leaves the run going.")
        count = tracking.track(folder, trackers, follow)
        say(f"Logged {counted(count, 'run')} from {folder}.")
