"""Defines `fedrig trace`, which imports, generates and describes availability traces."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedrig.terminal import say
from fedrig_core.errors import InputError

app = typer.Typer(
    help="Import, generate and describe availability traces.", no_args_is_help=True, rich_markup_mode=None
)

Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed with which a trace is drawn from a recipe.")]


@app.command("import")
def import_(
    source: Annotated[
        Path,
        typer.Argument(help="FLASH's event log, a FedScale pickle, or a list of sessions in JSON or CSV."),
    ],
    out: Annotated[
        Path, typer.Option(help="The CSV file to write. For FedScale's device capacities, name a .toml file.")
    ],
    start_s: Annotated[
        float, typer.Option(help="Leave out everything before this second, which becomes time 0.")
    ] = 0,
    end_s: Annotated[
        float | None,
        typer.Option(
            help="Leave out everything after this second, and loop the trace there. [default: the end of "
            "the last session]"
        ),
    ] = None,
    drop_never_online: Annotated[
        bool,
        typer.Option("--drop-never-online", help="Leave out devices that are never online, as FLASH does."),
    ] = False,
    force: Force = False,
    device_column: Annotated[
        str | None, typer.Option(metavar="HEADING", help="The CSV column that names each session's device.")
    ] = None,
    start_column: Annotated[
        str | None, typer.Option(metavar="HEADING", help="The CSV column of the sessions' starts.")
    ] = None,
    end_column: Annotated[
        str | None, typer.Option(metavar="HEADING", help="The CSV column of the sessions' ends.")
    ] = None,
) -> None:
    """Convert an availability trace to fedrig's CSV format.

    The command says what it corrected or left out. Name the result in population.trace.

    --start-s and --end-s are for sources that do not say when their traces loop.
    """
    from fedrig.traces import writing
    from fedrig.traces.capacities import Capacities, mix_line
    from fedrig.traces.importing import read_source
    from fedrig.traces.intervals import Window

    if not math.isfinite(start_s) or (end_s is not None and not start_s < end_s < math.inf):
        raise InputError("--start-s and --end-s should be numbers, and the end should be after the start.")
    writing.check_free(out, force, source)
    flags = {"device": device_column, "start": start_column, "end": end_column}
    headings = {part: heading for part, heading in flags.items() if heading is not None}
    imported = read_source(source, Window(start_s, end_s), drop_never_online, headings)
    contents = imported.contents
    suffix = ".toml" if isinstance(contents, Capacities) else ".csv"
    if (out.suffix.lower() == ".toml") != (suffix == ".toml"):
        raise InputError(f"{source} holds {imported.kind}. Write --out {out.with_suffix(suffix)}.")
    name = writing.quoted_path(out)
    if isinstance(contents, Capacities):
        profile, mix = contents.as_profile()
        writing.write_text(profile, out)
        result = f"{len(contents.rates_kbps):,} devices as {len(mix)} classes, each with its own links"
        keys = ['scenario = "DH"', f"profiles = [{name}]", mix_line(mix)]
    else:
        writing.write_csv(contents, out)
        share, sessions = contents.online_shares().mean(), len(contents.edges_s) // 2
        result = f"{len(contents.names):,} devices, {share:.1%} online, in {sessions:,} sessions"
        keys = ['scenario = "H"', f"trace = {name}"]
    say(f"Read {source} as {imported.kind}.")
    for line in imported.findings.lines():
        say(f"  {line}")
    say(f"Wrote {out}: {result}. Use it under an experiment's [population]:")
    for key in keys:
        say(f"  {key}")


@app.command()
def generate(
    out: Annotated[
        Path, typer.Option(help="The CSV file to write. Name a .toml file to save the recipe instead.")
    ],
    recipe: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME|RECIPE]",
            help="A recipe to start from: a name such as phones, or a file. Its values replace the "
            "defaults below.",
        ),
    ] = None,
    devices: Annotated[
        int | None, typer.Option(min=1, help="How many devices the trace has. [default: 1000]")
    ] = None,
    days: Annotated[
        float | None, typer.Option(help="The days after which the trace loops. [default: 7]")
    ] = None,
    online_share: Annotated[
        float | None, typer.Option(help="The mean share of the time that a device is online. [default: 0.3]")
    ] = None,
    session_median_s: Annotated[
        float | None, typer.Option(help="The median length of a session, in seconds. [default: 1800]")
    ] = None,
    session_p90_s: Annotated[
        float | None,
        typer.Option(
            help="The 90th percentile of a session's length, in seconds. [default: 4 times the median]"
        ),
    ] = None,
    rhythm: Annotated[
        str | None,
        typer.Option(
            help="When most devices are online: flat, night (with a peak at 04:00), day (14:00), or 24 "
            "numbers for the hours from midnight. [default: flat]"
        ),
    ] = None,
    seed: Seed = 1,
    force: Force = False,
) -> None:
    """Generate an availability trace from a few figures.

    The rhythms night and day have twice as many devices online at their peak as at their lowest.
    """
    import tomli_w

    from fedrig.traces import writing
    from fedrig.traces.generating import make_recipe
    from fedrig.traces.showing import summary
    from fedrig.traces.stats import describe
    from fedrig_core.traces import generator
    from fedrig_core.traces.recipe import DAY_S

    writing.check_free(out, force)
    changes = {
        "traces": devices,
        "period_s": days and days * DAY_S,
        "online_share": online_share,
        "session_median_s": session_median_s,
        "session_p90_s": session_p90_s,
    }
    made = make_recipe(recipe, changes, rhythm)
    trace = generator.generate(made, seed)
    if not len(trace.edges_s):
        raise InputError("No device is ever online in this trace. Raise --online-share, --devices or --days.")
    if out.suffix.lower() == ".toml":
        writing.write_text(tomli_w.dumps(made.model_dump(exclude_none=True)), out)
    else:
        writing.write_csv(trace, out)
    say(f"Wrote {out}: {summary(describe(trace))}.")


@app.command()
def stats(
    first: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="A built-in trace, a recipe or a CSV file, as for population.trace."
        ),
    ],
    second: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A second trace to compare with.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the figures in this .png, .svg or .pdf file.")
    ] = None,
    seed: Seed = 1,
    force: Force = False,
) -> None:
    """Show a trace's share online by hour, and its session lengths."""
    from fedrig.traces import showing, writing
    from fedrig.traces.stats import describe
    from fedrig_core.traces.catalog import load_trace
    from fedrig_core.traces.csv_file import doubtful_name_notes

    names = [first] if second is None else [first, second]
    if plot is not None:
        if plot.suffix.lower() not in showing.PLOT_SUFFIXES:
            raise InputError(f"--plot {plot}: end the name in one of {', '.join(showing.PLOT_SUFFIXES)}.")
        writing.check_free(plot, force, *map(Path, names))
    traces = [load_trace(name, seed) for name in names]
    for note in (note for trace in traces for note in doubtful_name_notes(trace.names)):
        typer.echo(note, err=True)
    figures = [describe(trace) for trace in traces]
    if plot is not None:
        showing.plot_stats([Path(name).name for name in names], traces, figures, plot)
    if as_json:
        print(json.dumps(asdict(figures[0]) if second is None else [*map(asdict, figures)], indent=2))
    else:
        showing.print_stats(names, figures)
        if plot:
            say(f"Wrote {plot}.")
