"""Writes a study's CSV files. Accuracies and shares are fractions, and an unknown figure is left empty."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from fedrig.exports.sheets import write_csv
from fedrig.studies.report.cells import MARKS, Cell
from fedrig.studies.report.estimates import Estimate, as_columns
from fedrig.studies.report.importances import Analysis
from fedrig.studies.report.runs import COUNTED, MEASURES, NORMALISED
from fedrig.studies.report.sections import Section
from fedrig.studies.settings import as_cell
from fedrig_core.record.events import SCORES

Row = list[object]
Sheet = tuple[list[str], Callable[[Section, Cell], Iterator[Row]]]  # its columns, and a cell's rows


def write_sheets(sections: Sequence[Section], analyses: Mapping[str, Analysis], folder: Path) -> list[Path]:
    """Writes the CSV files on a study's runs. The manual's reference shows the rest of this docstring.

    A *cell* is one arm of one experiment. In all these files but the last, a row begins with `experiment`,
    `scenario` and a column `factor.NAME` for each factor, which is empty where that factor was not changed. A
    mean over seeds has four columns, which end in `_mean`, `_low`, `_high` and `_n`: the mean, its 95%
    interval and the number of seeds.

    The *measures* are `accuracy`, `weighted_accuracy`, `jain`, `loss`, `device_time_s`, `rounds_succeeded`
    and `uploaded_bytes`. Each also comes with the ending `_normalised`, divided by the same seed's baseline
    under U. A seed has no such ratio if that baseline diverged, failed, is missing or scores 0. Four more
    measures count devices: `online_per_round`, `accepted_per_round`, `failed_per_round` and
    `discarded_per_round`. Each of the workload's own metrics is a measure `metrics.NAME`, which is not
    normalised. Its columns come last.

    `runs.csv` has a row for each cell and seed, with the measures and these columns.

    - `seed`, `run_id`: The run's seed and id. Rows with the same settings share one run.
    - `status`, `error`: The status is `finished`, `diverged`, `failed` or `missing`. The error says why a run
      failed.
    - `no_round_succeeded`, `untrustworthy`: Whether the model is untrained, and whether a networked run
      failed its fidelity check.
    - `target_accuracy`, `time_to_target_s`: The target, and the device time of the first evaluation that
      reached it.
    - `accepted_late`: The accepted updates that missed their own round.
    - `epsilon`, `delta`: The run's guarantee under differential privacy.
    - `true_noise_multiplier`: Under a Flower strategy with differential privacy, the lowest noise multiplier
      that a round really had.
    - `warnings`: The run's warnings, joined by a vertical bar.

    `cells.csv` has a row for each cell, with the means of the measures and these columns.

    - `seeds`, `counted`: How many seeds the cell has, and how many count in its means.
    - `diverged`, `no_round_succeeded`, `untrustworthy`, `failed`, `missing`: How many of its runs have each
      mark.
    - `target_accuracy`, `reached_target`: The target, and how many seeds reached it.
    - `time_to_target_s`: The mean time to the target, if every seed that ran reached it.
    - `epsilon`, `delta`: The guarantee of the seed with the largest epsilon.

    `curves.csv` has a row for each cell and each round after which all its seeds were evaluated. A cell's
    last row is the mean of its seeds' last evaluations, which may follow different rounds.

    - `round`, `time_s`: The round, and its mean device time.
    - `accuracy`, `weighted_accuracy`, `jain`, `loss`: The mean scores after it.

    `counts.csv` has a row for each cell and round.

    - `round`, `seeds`: The round, and the number of seeds in the means.
    - `online`, `accepted`: The mean numbers of devices online and of updates accepted.
    - `failed`: The tasks that were late, offline, rejected or lost.
    - `discarded`: The tasks that were on time in a failed round, stale, or cut off by an early close.
      Over-selection therefore shows fewer failures than its devices would have had.

    `labels.csv` has a row for each cell and label.

    - `label`: The label.
    - `accepted_share`, `population_share`: Its share of the samples behind accepted updates, and of the
      population's samples.
    - `ratio`: The first share divided by the second.

    `importances.csv` has a row for each experiment, measure and factor. A share is estimated with 64 trees.
    Its interval uses the standard error of 30 resamples with 2 to 8 trees each, which widens it a little. A
    random design is resampled by whole combinations. The baseline that fedrig adds under U is left out.

    - `experiment`, `measure`, `factor`: What the row is about.
    - `share`, `low`, `high`: The share of the measure's variance that the factor explains, and its 95%
      interval.
    - `runs`, `diverged`, `absent`: How many runs were used, and how many were left out because they diverged
      or have no result.
    - `best_rank`, `worst_rank`: The range of ranks that the factor may have.
    - `behind`: The factors whose shares are clearly larger.
    """
    factors = list(dict.fromkeys(factor for section in sections for factor in section.factors))
    place = ["experiment", "scenario", *(f"factor.{factor}" for factor in factors)]
    metrics = sorted({name for section in sections for name in section.own_metrics})
    written = []
    for name, (columns, rows_of) in _sheets(metrics).items():
        rows = (
            [section.name, cell.scenario, *(as_cell(cell.levels.get(factor)) for factor in factors), *row]
            for section in sections
            for cell in section.cells
            for row in rows_of(section, cell)
        )
        written.append(write_csv(folder / name, [*place, *columns], rows))
    shares: list[Row] = [
        [
            *(name, of.measure, each.factor, each.share, each.low, each.high),
            *(of.runs, of.diverged, of.absent, each.best_rank, each.worst_rank, " | ".join(each.behind)),
        ]
        for name, analysis in analyses.items()
        for of in analysis.found
        for each in of.shares
    ]
    header = ["experiment", "measure", "factor", "share", "low", "high", "runs", "diverged", "absent"]
    header += ["best_rank", "worst_rank", "behind"]
    return [*written, write_csv(folder / "importances.csv", header, shares)]


def _interval_columns(*names: str) -> list[str]:
    return [f"{name}_{part}" for name in names for part in ("mean", "low", "high", "n")]


def _intervals(*found: Estimate | None) -> Row:
    return [part for each in found for part in as_columns(each)]


def _runs(metrics: Sequence[str], section: Section, cell: Cell) -> Iterator[Row]:
    for run in cell.runs:
        yield [
            *(run.trial.seed, run.trial.run_id, run.state, run.is_untrained, run.is_untrustworthy),
            *map(run.scores.get, MEASURES),
            *map(run.ratios.get, NORMALISED),
            *(section.target_accuracy, run.time_to_s(section.target_accuracy)),
            run.result and run.result.error,
            run.result and run.result.true_noise_multiplier,
            run.result and run.result.summary.get("accepted_late"),
            *(run.epsilon, run.privacy.get("delta")),
            run.result and " | ".join(run.result.summary.get("warnings", ())),
            *map(run.scores.get, metrics),
        ]


def _cells(metrics: Sequence[str], section: Section, cell: Cell) -> Iterator[Row]:
    target = section.target_accuracy
    yield [
        *(len(cell.runs), len(cell.counted), *map(cell.caveats.get, MARKS)),
        *_intervals(*map(cell.mean, MEASURES)),
        *_intervals(*(cell.mean(name, normalised=True) for name in NORMALISED)),
        target,
        None if target is None else sum(run.time_to_s(target) is not None for run in cell.runs),
        *_intervals(cell.time_to(target)),
        *(cell.epsilon, cell.delta),
        *_intervals(*map(cell.mean, metrics)),
    ]


def _curves(_: Section, cell: Cell) -> Iterator[Row]:
    for point in cell.curve():
        yield [point.round, point.time_s, *_intervals(*map(point.scores.get, SCORES))]


def _counts(_: Section, cell: Cell) -> Iterator[Row]:
    columns = [means.round(4).tolist() for means in cell.counts().values()]
    for number, means in enumerate(zip(*columns, strict=True), start=1):
        yield [number, len(cell.counted), *means]


def _labels(_: Section, cell: Cell) -> Iterator[Row]:
    for label, share in cell.labels().items():
        yield [as_cell(label), *_intervals(share.accepted, share.population, share.ratio)]


def _sheets(metrics: Sequence[str]) -> dict[str, Sheet]:
    ratios = [f"{name}_normalised" for name in NORMALISED]
    return {
        "runs.csv": (
            [
                *("seed", "run_id", "status", "no_round_succeeded", "untrustworthy", *MEASURES, *ratios),
                *("target_accuracy", "time_to_target_s", "error", "true_noise_multiplier", "accepted_late"),
                *("epsilon", "delta", "warnings", *metrics),
            ],
            partial(_runs, metrics),
        ),
        "cells.csv": (
            [
                *("seeds", "counted", *MARKS, *_interval_columns(*MEASURES, *ratios)),
                *("target_accuracy", "reached_target", *_interval_columns("time_to_target_s")),
                *("epsilon", "delta", *_interval_columns(*metrics)),
            ],
            partial(_cells, metrics),
        ),
        "curves.csv": (["round", "time_s", *_interval_columns(*SCORES)], _curves),
        "counts.csv": (["round", "seeds", *COUNTED], _counts),
        "labels.csv": (["label", *_interval_columns("accepted_share", "population_share", "ratio")], _labels),
    }
