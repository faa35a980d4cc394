"""Defines `fedrig report`, which writes the page, tables and figures of runs or of a study."""

from pathlib import Path
from typing import Annotated

import typer

from fedrig.terminal import say
from fedrig_core.errors import InputError

app = typer.Typer(rich_markup_mode=None)


@app.command()
def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs' folders, which are overlaid, or one study's."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: the run's folder; for several, report/]")
    ] = None,
    all_rounds: Annotated[
        bool, typer.Option("--all-rounds", help="Keep every round's timeline, however large the page gets.")
    ] = False,
) -> None:
    """Write report.html, and CSV files and figures under exports/."""
    from fedrig.studies.folder import StudyFolder
    from fedrig.studies.report import write_report

    if studies := [path for path in runs if StudyFolder(path).holds_a_study]:
        if len(runs) > 1:
            raise InputError(f"{studies[0]} holds a study, which cannot be overlaid. Name it alone.")
        if all_rounds:
            raise InputError("A study's report has no timelines. Leave --all-rounds out.")
        page = write_report(StudyFolder(studies[0]), out)
        say(f"The report is {page}")
        say(f"Its tables and figures are in {page.with_name('exports')}")
    else:
        _report_runs(runs, out, all_rounds)


def _report_runs(runs: list[Path], out: Path | None, all_rounds: bool) -> None:
    from fedrig_server.dashboard.report import FILE_NAME, write_report

    folder = out or (runs[0] if len(runs) == 1 else Path("report"))
    write_report(runs, folder / FILE_NAME, all_rounds)
    say(f"The report is {folder / FILE_NAME}")

    from fedrig.exports import export

    files = export(runs, folder / "exports")
    say(f"{len(files)} tables and figures are in {folder / 'exports'}")
