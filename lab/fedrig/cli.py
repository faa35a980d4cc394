"""Defines the command line. Each command imports what it needs, so that a worker loads no server code."""

import io
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fedrig.commands import cert, data, deadline, kubernetes, link, pi, profile, report, sweep, trace, track
from fedrig.commands.help_pages import correct_help_pages
from fedrig.commands.options import On, Out, Overrides, Port, ShapeLinks, Stay, Where
from fedrig.launch.ports import CONTROL_PORT, DEFAULT_PORT, QUOTA_PORT
from fedrig.terminal import say
from fedrig_core import __version__
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.exiting import exit_process
from fedrig_core.failures import explained
from fedrig_core.quick_imports import quick_imports

app = typer.Typer(
    help="A real networked federated-learning testbed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(cert.app, name="cert")
app.add_typer(data.app, name="data")
app.add_typer(trace.app, name="trace")
app.add_typer(link.app, name="link")
app.add_typer(report.app)
app.add_typer(sweep.app)
app.add_typer(track.app)
app.add_typer(deadline.app)
app.add_typer(pi.app, name="pi")
app.add_typer(kubernetes.app, name="kubernetes")
app.add_typer(profile.app)

_RESUME_HELP = "Carry on with the run in --out, from its last completed round."


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fedrig {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    context: typer.Context,
    experiment: Annotated[
        str | None,
        typer.Argument(
            metavar="[PRESET|FILE]", help="A preset's name or an experiment file. [default: demo]"
        ),
    ] = None,
    on: On = Where.DOCKER,
    overrides: Overrides = None,
    out: Out = None,
    resume: Annotated[bool, typer.Option("--resume", help=_RESUME_HELP)] = False,
    port: Port = DEFAULT_PORT,
    replay: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN",
            help="Simulate with the cohorts and the rounds' start times of the run in this folder. It "
            "needs --on sim.",
        ),
    ] = None,
    stay: Stay = False,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", help="Start the run on a Kubernetes cluster, and return without waiting for it."
        ),
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS[:PORT]",
            help="The address of this machine to which real boards connect, with mutual TLS.",
        ),
    ] = None,
) -> None:
    """Run an experiment.

    fedrig checks the experiment, prepares its data, and writes the results to a new folder. Ctrl-C saves the
    results so far, and removes the run's containers and processes.

    A networked run saves a checkpoint after every round. A simulation saves one on Ctrl-C, and otherwise as
    often as costs 2% of its time, so it may repeat some rounds after a kill.

    An error in your code gives exit status 2 if the trial before the run finds it, and 1 later. A Flower
    app ends with 1 if it fails on every device in its last training or evaluation. Code that ignores Ctrl-C
    is interrupted after 3 s. If it still runs after 6 s, the run exits without a summary. If it is native
    code that blocks Python, the run is killed after 10 s, except on Windows.

    A networked run stops if the dashboard's port is busy. A simulation therefore uses port 8790 unless you
    give --port, and takes a free port if its own is busy.
    """
    with quick_imports():
        from fedrig.launch.first_checks import load_for_run
        from fedrig.launch.images import ImageBuild
        from fedrig.launch.on_cluster import experiment_folder
        from fedrig_core.loading.files import FILE_NAME
        from fedrig_server.interrupts import interruptible

    if replay is not None and on is not Where.SIM:
        raise InputError("--replay is for the simulator. Add --on sim.")
    if listen is not None and on is Where.SIM:
        raise InputError("--listen is for real boards, which the simulator has none of. Use --on local.")
    if listen is not None and on is Where.KUBERNETES:
        raise InputError("--listen is for real boards, which cannot reach a cluster. Use --on docker.")
    if detach and (stay or on is not Where.KUBERNETES):
        raise InputError("--detach goes with --on kubernetes, and without --stay.")
    if resume and out is not None and experiment is None:
        experiment = str(experiment_folder(out) / FILE_NAME)
    source = experiment or (str(replay / FILE_NAME) if replay else "demo")
    loaded = None
    if experiment or replay is None or os.path.isfile(source):  # noqa: PTH113 (Path raises on a long name)
        # A resumed run may have finished already, and then it does not matter where it would go on.
        loaded = load_for_run(source, overrides or (), None if resume else on)
    port_source = context.get_parameter_source("port")
    with interruptible(), closing(ImageBuild(port)) as build:
        if on is Where.DOCKER and not resume:  # a resumed run may have finished, or be on a cluster
            build.begin_early()
        with quick_imports():
            from fedrig.launch.common import Request
            from fedrig.launch.start import start_run

        status = start_run(
            Request(source, overrides or (), out, resume=resume, loaded=loaded),
            on,
            port,
            is_port_explicit=port_source is not None and port_source.name == "COMMANDLINE",
            stay=stay,
            detach=detach,
            replay=replay,
            listen=listen,
            build=build,
        )
    raise typer.Exit(status)


@app.command()
def serve(
    experiment: Annotated[
        str,
        typer.Argument(
            metavar="[PRESET|FILE]", envvar="FEDRIG_EXPERIMENT", help="A preset's name or an experiment file."
        ),
    ] = "demo",
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(envvar="FEDRIG_OUT", help="A new folder for the results.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", envvar="FEDRIG_RESUME", help=_RESUME_HELP)] = False,
    runs: Annotated[
        Path, typer.Option(help="The folder under which results go if there is no --out.")
    ] = Path("runs"),
    listen: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS[:PORT]",
            help="The address to which workers and boards connect. On any address but loopback, they need "
            "certificates.",
        ),
    ] = "127.0.0.1",
    dashboard_listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Serve the dashboard and metrics on this address. Anyone who can reach it can read them.",
        ),
    ] = None,
    port: Port = DEFAULT_PORT,
    control_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port to which workers connect without TLS.")
    ] = CONTROL_PORT,
    quota_helper: Annotated[
        str | None,
        typer.Option(
            metavar="HOST", help="The host of the helper container that sets the workers' CPU quotas."
        ),
    ] = None,
    shape_links: ShapeLinks = False,
    stay: Annotated[
        bool, typer.Option(envvar="FEDRIG_STAY", help="Keep serving the dashboard and metrics after the run.")
    ] = False,
) -> None:
    """Run an experiment on workers that you start yourself.

    This is the command in the server's container under Docker Compose.

    The dashboard answers only to an IP address, localhost, this machine's own name and the name in
    --dashboard-listen, which guards it against DNS rebinding. The metrics answer to any name.
    """
    with quick_imports():
        from fedrig.launch import served
        from fedrig.launch.common import Request
        from fedrig.launch.listening import served_deployment
        from fedrig_server.interrupts import interruptible

    request = Request(
        experiment, [*served.overrides_from_environment(), *(overrides or ())], out, runs, resume
    )
    deployment = served_deployment(
        listen, dashboard_listen, control_port, quota_helper and f"{quota_helper}:{QUOTA_PORT}", shape_links
    )
    with interruptible(), request.blamed():
        status = 0 if request.has_finished() else served.serve(request, deployment, port, stay)
    raise typer.Exit(status)


@app.command()
def worker(
    server: Annotated[str, typer.Option(metavar="HOST[:PORT]", help="The server's address.")] = "127.0.0.1",
    shape_links: ShapeLinks = False,
    board: Annotated[
        Path | None,
        typer.Option(
            metavar="HOME",
            help="Run as a real board. The folder holds its certificate in identity/ and its experiment in "
            "kit/.",
        ),
    ] = None,
    identity: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder with this worker's certificate, which it needs if the server is on another "
            "machine.",
        ),
    ] = None,
    with_parent: Annotated[bool, typer.Option("--with-parent", hidden=True)] = False,
) -> None:
    """Play devices for a server, until stopped.

    This is the command in each worker's container under Docker Compose.

    A worker keeps trying to reach a server that is away. The server notices a dead worker at once, and a
    silent one within 40 s.
    """
    with quick_imports():
        from fedrig_client.process import run_worker
        from fedrig_core.net.identity import SECURE_PORT

    if board is not None and (shape_links or identity is not None):
        raise InputError("--board has its own certificate, and never lets tc touch the board. Give it alone.")
    host, _, port = server.partition(":")
    if port and not (port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--server {server}: write it as HOST or HOST:PORT.")
    usual_port = SECURE_PORT if board or identity else CONTROL_PORT
    run_worker(
        host, int(port or usual_port), shape_links, with_parent, identity_folder=identity, board_home=board
    )


@app.command(hidden=True)
def quota_helper() -> None:
    """Set CPU quotas on this Compose project's workers."""
    with quick_imports():
        from fedrig_server.quotas.helper import serve_quotas

    serve_quotas(QUOTA_PORT)


@app.command()
def doctor() -> None:
    """Check which limits this machine can enforce.

    It tries a CPU quota, link shaping and the Docker socket in a throwaway container, and says how to fix
    whatever fails. It uses fedrig's image, so run an experiment in containers once first.
    """
    from fedrig.doctor import examine

    raise typer.Exit(examine())


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="The folder of a run.")],
    second: Annotated[
        Path, typer.Argument(metavar="B", help="The folder of another run of the same experiment.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compare two runs' task times, outcomes and accuracy.

    Tasks are matched by round and device. The command also names the keys that differ. A key that an earlier
    release's run lacks counts as its default.
    """
    from fedrig.compare import show_comparison

    show_comparison(first, second, as_json)


correct_help_pages(app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows code page lacks most characters
    try:
        with explained():
            app(prog_name="fedrig")
    except SystemExit as ending:  # as every command ends
        exit_process(int(ending.code or 0))
    except FedrigError as error:
        say(f"Error: {error}", "red", stderr=True)
        exit_process(error.exit_status)
