"""Defines `fedrig deadline`, which finds the least deadline that enough devices meet."""

from contextlib import nullcontext
from pathlib import Path, PureWindowsPath
from typing import Annotated

import typer

from fedrig.commands.options import Overrides, PresetOrFile
from fedrig.terminal import plain_console, say
from fedrig_core.errors import InputError
from fedrig_core.quick_imports import quick_imports

app = typer.Typer(rich_markup_mode=None)


@app.command()
def deadline(
    experiment: PresetOrFile = "demo",
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder for the figure and its table. [default: a new one under runs/]"
        ),
    ] = None,
    seeds: Annotated[
        int,
        typer.Option(min=1, max=100, help="How many seeds to try, counting up from the experiment's seed."),
    ] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Find the shortest deadline that enough devices meet.

    This is the critical deadline. The command also plots how the share of successful rounds and the device
    time depend on the deadline. It ignores the experiment's own deadlines, and searches to within 1%. Under
    an availability trace, the share on time can dip as the deadline grows. The answer is then the shortest
    deadline tried that was enough.

    A built-in workload needs no data for this, since stand-in sizes are used. To use the real sizes, add
    --set fleet.timing_only=false. The files deadline.png, deadline.pdf, deadline.csv and deadline.json
    replace any earlier ones in the folder.

    The JSON has critical_deadline_s, critical_deadline_s_by_seed and a list of trials. Each trial has its
    deadline_s, device_time_s and device_time_per_success_s, and three shares. on_time_share is the mean share
    of a round's selected devices that were on time, even with partial work or a corrupt update.
    hopeless_share is the share that no deadline would save. round_success_share is the share of all rounds
    that succeeded.
    """
    with quick_imports():
        from fedrig.deadline.loading import load_for_search
        from fedrig.launch.first_checks import blamed_on

    if out is not None and out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a folder.")
    with blamed_on(experiment):
        loaded = load_for_search(experiment, overrides or ())
    from fedrig.deadline import output
    from fedrig.deadline.finding import find_deadline
    from fedrig_server.claiming import claim_folder
    from fedrig_server.interrupts import interruptible

    aside = plain_console(stderr=True)
    status = aside.status("Preparing", spinner="line")
    with blamed_on(experiment), interruptible(), status if aside.is_terminal else nullcontext():
        finding = find_deadline(
            loaded, seeds, lambda seed, deadline_s: status.update(f"Seed {seed}: trying {deadline_s:g} s")
        )
    if as_json:
        print(output.as_json(finding))
    else:
        output.show(finding)
    folder = out or claim_folder(None, Path("runs"), f"{PureWindowsPath(experiment).stem}-deadline")
    output.write(finding, folder)
    say(f"The figure and its table are in {folder}", stderr=as_json)
