"""Chooses the figures and captions of each experiment in a study's report, and saves the figures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from fedrig.exports.style import save_figure
from fedrig.studies.report import canvas, effects, histories, privacy, views
from fedrig.studies.report.arm_curves import arm_curves
from fedrig.studies.report.importances import Analysis
from fedrig.studies.report.measures import NAMES
from fedrig.studies.report.sections import Section

DPI = 200
_KINDS = "(accuracy|jain|loss|device_time|rounds_succeeded)(_normalised)?|time_to_target|curves|counts|labels"
_OWN_FILE = re.compile(rf"\d+-[\w-]*-({_KINDS}|epsilon|importances|arms(_\d+)?)\.(png|pdf)")


@dataclass(frozen=True)
class SavedFigure:
    """Names a figure's PNG file, with the title and caption that the page gives it."""

    kind: str
    title: str
    caption: str
    png: Path
    width_in: float


def write_figures(
    sections: Sequence[Section], analyses: Mapping[str, Analysis], folder: Path
) -> dict[str, list[SavedFigure]]:
    """Saves each figure as a PNG with a PDF beside it, and returns the figures by experiment."""
    for path in list(folder.iterdir()):
        if _OWN_FILE.fullmatch(path.name):
            path.unlink()  # an earlier report's would pass for this one's
    drawn: dict[str, list[SavedFigure]] = {section.name: [] for section in sections}
    with canvas.styled():
        for number, section in enumerate(sections, start=1):
            missing = len({run.trial.run_id for run in section.runs if run.state == "missing"})
            for kind, title, caption, figure in _figures(section, analyses[section.name]):
                if figure is not None:
                    if missing:  # the file may travel without the page
                        figure.suptitle(f"Partly done: {missing:,} missing", x=0.995, ha="right", size=7)
                    # The number tells apart names that differ only in what a file's name cannot hold.
                    png = folder / f"{number}-{section.slug}-{kind}.png"
                    _save(figure, png)
                    drawn[section.name].append(SavedFigure(kind, title, caption, png, figure.get_figwidth()))
    return drawn


def _save(figure: Figure, png: Path) -> None:
    # Laying out is the dear part, so it is done once for both files, and nothing is cropped.
    save_figure(figure, png, dpi=DPI, bbox_inches=figure.bbox_inches)
    figure.set_layout_engine(None)
    save_figure(figure, png.with_suffix(".pdf"), bbox_inches=figure.bbox_inches)


def _figures(section: Section, analysis: Analysis) -> Iterator[tuple[str, str, str, Figure | None]]:
    for number, figure in enumerate(arm_curves(section), start=1):
        caption = "Means over seeds, with 95% bands. The black line is the scenario's baseline."
        yield "arms" + f"_{number}" * (number > 1), "Every arm, by device time", caption, figure
    view = views.of_section(section)
    how = "Means over seeds, with 95% intervals."
    if view.is_marginal:
        how = "Marginal effects: means over the combinations with each level, and 95% intervals over them."
    how += " An arrow marks an interval that goes on. A grey line is the baseline under U."
    if not effects.shares_scale(section):
        how += " Each panel has its own scale."
    if any(panel.usual for panel in view.panels):
        how += " A level in bold is the experiment's own."
    for measure, normalised in _effects(section):
        kind = measure.removesuffix("_s") + "_normalised" * normalised
        title, caption = NAMES[measure] + ", normalised to U" * normalised, how
        if measure == "time_to_target_s":
            title = f"Time to {section.target_accuracy:.1%} accuracy"
            caption += f" {effects.UNREACHED} stands where some seed never got there."
        yield kind, title, caption, effects.effect(section, view, measure, normalised)
    spent = "Means over seeds, with 95% intervals, at the largest epsilon of any seed."
    yield "epsilon", f"{NAMES[section.headline]} against epsilon", spent, privacy.against_epsilon(section)
    cells, which = view.featured, f"{view.why_featured} Means over seeds"
    target = " The grey line is the target." * (section.target_accuracy is not None)
    yield "curves", "Learning", f"{which}, with 95% bands.{target}", histories.curves(section, cells)
    kinds = "Failed: late, offline, rejected or lost. Discarded: in a failed round, stale, or cut off."
    yield "counts", "Devices by round", f"{which}. {kinds}", histories.counts(section, cells)
    bias = "On the right, 1 means that a label was trained on as often as the devices hold it."
    yield "labels", "Label frequencies", f"{which}, with 95% bands. {bias}", histories.labels(section, cells)
    yield "importances", "fANOVA importances", "", effects.importances(analysis.found)


def _effects(section: Section) -> Iterator[tuple[str, bool]]:
    """Yields the measures to plot, each with whether it is normalised."""
    scores = section.score_measures
    for measure in scores:
        has_ratios = section.baseline.mean(measure, normalised=True) is not None
        if has_ratios:
            yield measure, True
        if section.is_crossed or not has_ratios:
            yield measure, False
    yield "device_time_s", False
    if section.target_accuracy is not None:
        yield "time_to_target_s", False
    if not scores:
        yield "rounds_succeeded", False
