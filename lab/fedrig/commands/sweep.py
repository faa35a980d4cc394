"""Defines `fedrig sweep`, which runs a study and writes its report."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedrig.commands.options import On, Overrides, Where
from fedrig.terminal import say
from fedrig_core.errors import InputError
from fedrig_core.quick_imports import quick_imports

app = typer.Typer(rich_markup_mode=None)


@app.command()
def sweep(
    study: Annotated[
        str,
        typer.Argument(metavar="STUDY", help="A study file, or the name of a preset study such as paper1."),
    ],
    on: On = Where.SIM,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The study's folder. [default: runs/STUDY]")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Run the short form that the study's [quick] table describes.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="EXPERIMENT", help="Run only this one of the study's experiments. You can repeat this."
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How many simulations run at once. Results do not depend on it. "
            "[default: one for each core and GB of free memory]",
        ),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the simulations on the Ray cluster at this address."),
    ] = None,
    keep_runs: Annotated[
        bool,
        typer.Option("--keep-runs", help="Keep each simulation's whole folder, with its events and model."),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check the study, prepare its data and count its runs, but run none."),
    ] = False,
) -> None:
    """Run a study, and write its report.

    Runs that the study's folder already has are not repeated, so the same command starts, resumes and extends
    a study. The report covers only what the latest sweep asked for.

    An unknown key, or a level that is refused in every combination, stops the sweep before it starts.

    A run that loads your own Python is the last in its process, so your code cannot affect another run. On
    macOS, on Windows and with --ray, starting the next process adds a few seconds to each such run. With
    --ray, the runs that Ctrl-C interrupts start afresh in the next sweep.
    """
    with quick_imports():
        from fedrig.studies.definition import load_study
        from fedrig.studies.studied_experiment import StudiedExperiment
        from fedrig_server.interrupts import INTERRUPTED_STATUS, interruptible, stop_if_interrupted

    if on is not Where.SIM and (ray is not None or (jobs or 1) > 1):
        raise InputError(
            "Networked runs side by side would disturb each other's timing. Leave --jobs and --ray out."
        )
    if ray is not None and (jobs is not None or keep_runs):
        raise InputError(
            "With --ray, the cluster decides how many runs go at once, and only results come back."
        )
    file = load_study(study, quick, tuple(only or ()))
    variables = dict(os.environ)  # planning loads the user's code, which may set some
    with interruptible():
        for name in file.study.experiments:  # before PyTorch loads
            StudiedExperiment(file, name, overrides or ()).check_names()
        stop_if_interrupted()
    from fedrig.studies import cluster, local
    from fedrig.studies import sweep as sweeping
    from fedrig.studies.design import lay_out
    from fedrig.studies.folder import StudyFolder
    from fedrig.studies.report import write_report

    if ray is not None:
        cluster.check_cluster(ray)
    with interruptible():
        work = lay_out(file, overrides or (), on.value)
        stop_if_interrupted()
    folder = StudyFolder(out or Path("runs", file.name))
    for warning in sorted(work.warnings):
        say(f"Warning: {warning}", "yellow")
    for remark in work.remarks:
        say(remark)
    if dry_run:
        counts = f"{len(work.specs):,} runs"
        if work.refusals:
            counts += f", and {len(work.refusals):,} that cannot run because their keys contradict each other"
        say(f"{work.plan.title}: {counts}.")
        if work.arms:
            most = sum(arm.most_runs for arm in work.arms)
            say(f"Before those, tuning {len(work.arms):,} arms takes at most {most:,} runs.")
        return
    jobs = jobs or (local.default_jobs() if on is Where.SIM else 1)
    execute: sweeping.Executor = partial(
        local.run_locally, runs=folder.runs, jobs=jobs, keep=keep_runs, variables=variables
    )
    if ray is not None:
        execute = partial(cluster.run_on_ray, address=ray)
    with interruptible():
        status = sweeping.sweep(work, folder, execute)
    if status != INTERRUPTED_STATUS:
        say(f"The report is {write_report(folder)}")
    raise typer.Exit(status)
