"""Exports runs as CSV files for a spreadsheet, and as figures for a paper."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fedrig.api import Run, load_run
from fedrig_core.failures import cannot_export


def export(runs: Sequence[Path], folder: Path) -> list[Path]:
    """Writes the runs' tables and figures into `folder`, over an earlier export, and returns the files."""
    from fedrig.exports.figures import write_figures  # matplotlib
    from fedrig.exports.sheets import write_sheets  # pandas

    named = _named([load_run(path) for path in dict.fromkeys(run.resolve() for run in runs)])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return [*write_sheets(named, folder), *write_figures(named, folder)]
    except OSError as error:
        raise cannot_export(error, folder, "Or choose another folder.") from error


def _named(runs: Sequence[Run]) -> dict[str, Run]:
    """Names runs by their folders, with as many parent folders as it takes to tell them apart."""
    depth = 1
    while max(Counter(run.folder.parts[-depth:] for run in runs).values()) > 1:
        depth += 1
    return {Path(*run.folder.parts[-depth:]).as_posix(): run for run in runs}
