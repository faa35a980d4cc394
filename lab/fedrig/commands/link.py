"""Defines `fedrig link`, which imports and describes traces of a link's rate."""

import json
import os
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedrig.commands.trace import Force
from fedrig.terminal import rate, say
from fedrig_core.errors import InputError, suggest

if TYPE_CHECKING:
    from fedrig_core.links.files.recording import OptionName, ReadOptions

app = typer.Typer(help="Import and describe link traces.", no_args_is_help=True, rich_markup_mode=None)


class Direction(StrEnum):
    """Names a direction of a link, as the device sees it."""

    DOWNLINK = "downlink"
    UPLINK = "uplink"


Way = Annotated[
    Direction | None, typer.Option(help="The direction to read, if the trace has both. [default: downlink]")
]
Unit = Annotated[
    str | None,
    typer.Option(help="The unit of the rates, such as Mbit/s, kbit/s or MB/s, if the file does not say."),
]
TimeUnit = Annotated[
    str | None, typer.Option(help="The unit of the times, such as s, ms or min, if the file does not say.")
]
RateColumn = Annotated[str | None, typer.Option(metavar="HEADING", help="The CSV column of the rates.")]
TimeColumn = Annotated[str | None, typer.Option(metavar="HEADING", help="The CSV column of the times.")]
Step = Annotated[
    str | None,
    typer.Option(
        metavar="SECONDS",
        help="For a Mahimahi trace, the interval in which packets are counted, by default 0.1. For a "
        "Lumos trace, the length of a video chunk.",
    ),
]


@app.command("import")
def import_(
    source: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A link trace in a published format, or a CSV file of rates."),
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    direction: Way = None,
    unit: Unit = None,
    time_unit: TimeUnit = None,
    rate_column: RateColumn = None,
    time_column: TimeColumn = None,
    step_s: Step = None,
    force: Force = False,
) -> None:
    """Convert a link trace to fedrig's CSV format.

    The command says how it read the file. Name the result in a link's downlink_trace or uplink_trace.
    """
    from fedrig.links.importing import read_source
    from fedrig.links.stats import seconds
    from fedrig.links.writing import write_csv
    from fedrig.traces.writing import check_free, quoted_path

    options = _options(direction, unit, time_unit, rate_column, time_column, step_s)
    check_free(out, force, source)
    kind, recording = read_source(source, options)
    write_csv(recording, out)
    say(f"Read {source} as {kind}.")
    for note in recording.notes:
        say(f"  {note}")
    say(
        f"Wrote {out}: {seconds(recording.duration_s)}, at {rate(recording.mean_mbps)} on average. "
        "Name it under a profile's [links.NAME], by its path from that profile:"
    )
    way = recording.direction or options.direction
    for each in [way] if way else Direction:
        say(f"  {each}_trace = {quoted_path(out)}")


@app.command()
def stats(
    source: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="A built-in link trace, or any file that 'fedrig link import' reads."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    direction: Way = None,
    unit: Unit = None,
    time_unit: TimeUnit = None,
    rate_column: RateColumn = None,
    time_column: TimeColumn = None,
    step_s: Step = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed with which a built-in trace is drawn.")] = 1,
) -> None:
    """Show a link trace's mean rate, quantiles and outages."""
    from fedrig.links.importing import read_source, refuse_unheeded
    from fedrig.links.stats import as_recording, describe, print_stats
    from fedrig_core.experiment.choices import names_a_file
    from fedrig_core.links.generator import GENERATED, generate

    options = _options(direction, unit, time_unit, rate_column, time_column, step_s)
    if source.lower() in GENERATED:
        refuse_unheeded(options, (), f"{source} is a shipped trace")
        way = options.direction or "downlink"
        recording = as_recording(generate(source.lower(), way, seed))
        lines = [f"The {way} of the shipped trace {source.lower()}, with seed {seed}."]
    elif names_a_file(source) or os.path.exists(source):  # noqa: PTH110 (Path.exists raises on a long name)
        kind, recording = read_source(Path(source), options)
        lines = [f"Read {source} as {kind}.", *(f"  {note}" for note in recording.notes)]
    else:
        raise InputError(f"'{source}' is neither a file nor a shipped trace. {suggest(source, GENERATED)}")
    for line in lines:
        say(line, stderr=as_json)
    if as_json:
        print(json.dumps(asdict(describe(recording)), indent=2))
    else:
        print_stats(describe(recording))


def _options(direction: Direction | None, *written: str | None) -> "ReadOptions":
    from fedrig.links.importing import with_option
    from fedrig_core.links.files.recording import ReadOptions

    options = ReadOptions(None if direction is None else direction.value)
    names: tuple[OptionName, ...] = ("unit", "time_unit", "rate_column", "time_column", "step_s")
    for name, text in zip(names, written, strict=True):
        options = options if text is None else with_option(options, name, text)
    return options
