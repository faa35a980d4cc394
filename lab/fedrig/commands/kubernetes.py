"""Defines `fedrig kubernetes`, which has what a run on a cluster needs besides `fedrig run`."""

from pathlib import Path
from typing import Annotated

import typer

from fedrig.commands.options import Out, Overrides, Port, PresetOrFile, ShapeLinks, Stay
from fedrig.launch.ports import DEFAULT_PORT, QUOTA_PORT
from fedrig.terminal import say

app = typer.Typer(help="Manage runs on a Kubernetes cluster.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")]


@app.command()
def build() -> None:
    """Build fedrig's image with Docker, under the name in $FEDRIG_IMAGE.

    For nodes with another kind of processor, set $DOCKER_DEFAULT_PLATFORM.
    """
    from fedrig.launch.compose import IMAGE, build_image

    build_image()
    say(f"Built {IMAGE}. Push it to its registry, or load it into the nodes of a local cluster.")


@app.command()
def attach(folder: Folder, port: Port = DEFAULT_PORT, stay: Stay = False) -> None:
    """Follow a run on a cluster, and copy its results to its folder.

    If the server runs out of memory, the run ends and its checkpoint is fetched. If the server's pod is
    deleted, an attached terminal has two minutes to fetch it. If the server's node has died, attach once
    Kubernetes has given the pod up, after about six minutes, to remove the rest of the run.

    Until the results are fetched, the subfolder kubernetes/ says where the run is. Delete it if the cluster
    itself is gone.
    """
    from fedrig.launch.kubernetes.attaching import Attachment, open_forwarder
    from fedrig.launch.kubernetes.pending import PendingRun
    from fedrig_server.interrupts import interruptible

    with interruptible(), open_forwarder(port) as forwarder:
        status = Attachment(PendingRun(folder)).follow(forwarder, stay)
    raise typer.Exit(status)


@app.command()
def stop(folder: Folder) -> None:
    """Stop a run, and remove it from the cluster.

    Its results so far are copied to its folder first.
    """
    from fedrig.launch.kubernetes.attaching import Attachment
    from fedrig.launch.kubernetes.pending import PendingRun
    from fedrig_server.interrupts import interruptible

    with interruptible():
        Attachment(PendingRun(folder)).stop()


@app.command()
def manifests(
    experiment: PresetOrFile = "demo",
    overrides: Overrides = None,
    out: Out = None,
) -> None:
    """Print a run's manifests, for you to apply yourself.

    Keep them private, since they hold the keys of the run's certificates.
    """
    from fedrig.launch.common import Request
    from fedrig.launch.kubernetes.starting import print_manifests

    request = Request(experiment, overrides or (), out)
    with request.blamed():
        print_manifests(request)


@app.command(hidden=True)
def supervise(
    name: str, namespace: str, workers: int, shape_links: ShapeLinks = False, set_quotas: bool = False
) -> None:
    """Run the server in its pod."""
    from fedrig.launch.kubernetes import supervisor

    supervisor.supervise(name, namespace, workers, shape_links, QUOTA_PORT if set_quotas else None)
