"""Builds a study's `report.html` as one file with no script, in the style of a run's page."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from fedrig.exports.latex import TextTable
from fedrig.studies.records import SCENARIOS, Plan
from fedrig.studies.report import comparison, differences, tables
from fedrig.studies.report.cells import CAVEAT_NAMES, MARKS, count_caveats
from fedrig.studies.report.figures import SavedFigure
from fedrig.studies.report.importances import RESAMPLES, Analysis
from fedrig.studies.report.markup import Html, note, tag
from fedrig.studies.report.measures import NAMES
from fedrig.studies.report.result_warnings import other_versions_warning, run_warnings
from fedrig.studies.report.runs import last_evaluations
from fedrig.studies.report.sections import DEFAULT_TARGET_SHARE, Section
from fedrig.studies.tuning_warnings import choice_warnings, unequal_tuning_warnings
from fedrig_core.plurals import counted
from fedrig_core.record.population_words import describe_scenario

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="color-scheme" content="light dark"><meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'\">"
)
_DESIGNS = {"one_at_a_time": "One factor at a time", "grid": "A grid", "random": "A random design"}
_FLEETS = {
    "sim": "in the simulator",
    "local": "on local processes",
    "docker": "on containers",
    "kubernetes": "on Kubernetes",
}
_MEANINGS = {
    "diverged": "diverged, and is left out of every mean",
    "no_round_succeeded": "had no round succeed, and counts with the untrained model's scores",
    "untrustworthy": "was not trustworthy, since its fleet missed the intended times. It still counts",
    "failed": "failed with an error",
    "missing": "is not done yet",
}
_PIXELS_PER_INCH = 120
_MOST_UNFOLDED_ROWS = 20


def page(
    plan: Plan,
    sections: Sequence[Section],
    analyses: Mapping[str, Analysis],
    figures: Mapping[str, Sequence[SavedFigure]],
    sheets: Sequence[Path],
) -> str:
    theme = files("fedrig_server.dashboard") / "static"
    sources = [theme / "1-theme.css", theme / "2-layout.css", files(__package__) / "study.css"]
    styles = Html("".join(source.read_text(encoding="utf-8") for source in sources))
    parts = list(_opening(plan, sections))
    for number, section in enumerate(sections, start=1):
        parts.append(tag("div", tag("h2", section.name), css="section", id=f"experiment-{number}"))
        parts += _section(section, analyses[section.name], figures[section.name])
    links = [tag("a", sheet.name, href=f"exports/{sheet.name}") for sheet in sheets]
    parts.append(
        _card("Files", tag("p", *links, css="links"), note("exports/ also has each figure as PDF and PNG."))
    )
    head = tag("head", _HEAD, tag("title", f"{plan.title} · fedrig"), tag("style", styles))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", *parts, css="page")), lang="en")


def _opening(plan: Plan, sections: Sequence[Section]) -> Iterator[Html]:
    runs = {run.trial.run_id: run for section in sections for run in section.runs}.values()
    caveats, seeds = count_caveats(runs), len({trial.seed for trial in plan.trials})
    in_means = [run for run in runs if run.has_ended_well]
    about = f"{_DESIGNS[plan.design]}, with {counted(seeds, 'seed')}, {_FLEETS.get(plan.on, plan.on)}"
    title = tag("div", tag("h1", tag("span", "fedrig", css="brand"), plan.title), tag("p", about))
    status, tone = "Finished", "plain" if caveats["failed"] else "good"
    if caveats["missing"]:
        status, tone = "Partly done", "warn"
    yield tag("header", title, tag("span", status, css=f"pill {tone}"), css="masthead")
    if caveats["missing"]:
        yield _banner(
            f"Missing: {caveats['missing']:,} of {counted(len(runs), 'run')}. The figures below cover only "
            "those that are done. The same fedrig sweep command carries on."
        )
    if any(arm.chosen is None for arm in plan.tuning):
        yield _banner("Tuning has not ended, so the study's own runs have not begun.")
    if warning := other_versions_warning(run.result for run in runs if run.result):
        yield _banner(warning)
    tiles: dict[str, str] = {
        "Runs in the means": tag("span", f"{len(in_means):,} ", tag("small", f"of {len(runs):,}"))
    }
    for caveat, name in CAVEAT_NAMES.items():
        is_unchecked = caveat == "untrustworthy" and plan.on == "sim"
        mark = f" ({MARKS[caveat]})" if caveats[caveat] else ""
        tiles[name + mark] = "–" if is_unchecked else f"{caveats[caveat]:,}"
    shown = (
        tag("div", tag("h2", name), tag("p", value, css="value"), css="tile") for name, value in tiles.items()
    )
    yield tag("div", *shown, css="tiles")
    scenarios = sorted({trial.scenario for trial in plan.trials}, key=SCENARIOS.index)
    lines = [
        " ".join(map(describe_scenario, scenarios)),
        "An arm is one variant of the experiment in one scenario, run on every seed.",
        "A normalised score (÷) is divided by the baseline under U: the same seed, with no factor changed.",
        "± gives Student's 95% interval over seeds. A figure from one seed has no interval.",
        *(f"{MARKS[caveat]} marks a run that {_MEANINGS[caveat]}." for caveat in MARKS if caveats[caveat]),
    ]
    if any(caveats.values()):
        lines.append(
            "In tables, the number of such seeds follows the mark. In figures, the marks are at the bottom."
        )
    yield _card("How to read this", tag("ul", *(tag("li", line) for line in lines)))
    if len(sections) > 1:
        links = (tag("a", each.name, href=f"#experiment-{at}") for at, each in enumerate(sections, start=1))
        yield tag("p", *links, css="links")


def _section(section: Section, analysis: Analysis, figures: Sequence[SavedFigure]) -> Iterator[Html]:
    if settings := section.plan.settings.get(section.name):
        yield _card("Settings, before any factor, scenario or tuning", tables.settings_table(settings))
    failed = [run for run in section.runs if run.state == "failed"]
    failures = [_card("Failed runs", tables.failures_table(failed))] if failed else []
    if not section.measures:
        yield _card("Results", tag("p", "None of this experiment's runs has finished.", css="empty"))
        yield from failures
        return
    yield from map(_banner, _baseline_warnings(section))
    yield from map(_banner, run_warnings([section]))
    if count := len({run.trial.run_id for run in section.runs if run.lacks_own_metrics}):
        yield _banner(
            f"The workload's own metrics are left out for {counted(count, 'run')}, of which an older fedrig "
            "kept only the last evaluation's. Set last_rounds = 1, or give the sweep a new --out."
        )
    for factor in filter(section.has_no_effect, section.factors):
        yield _banner(
            f"The factor {factor} changed nothing: all its levels gave the same results, to the last digit. "
            "Check that the algorithm, optimiser and scenarios use its keys."
        )
    yield from map(_banner, differences.device_time_warnings(section))
    yield from map(_banner, (*unequal_tuning_warnings(section.tuning), *choice_warnings(section.tuning)))
    yield from _comparison(section)
    notes = [note(" ".join(_method(section)))]
    if not section.is_crossed:
        defaults = [cell for cell in section.cells if not cell.levels]
        which = "their tuned" if section.tuning else "the experiment's own"
        yield _card(f"Scenarios, at {which} settings", tables.cells_table(section, defaults, []), *notes)
    yield tag("div", *(_figure(each) for each in figures if each.kind != "importances"), css="cards")
    yield _importances(analysis, [each for each in figures if each.kind == "importances"])
    if section.is_crossed:
        yield _card("Every arm", *notes, tables.cells_table(section, section.cells, list(section.factors)))
    elif section.factors:
        yield _card("Every arm, by factor", *(_factor(section, factor) for factor in section.factors))
    yield from failures


def _comparison(section: Section) -> Iterator[Html]:
    found = [comparison.differences_table(section, name) for name in differences.compared_measures(section)]
    found.append(comparison.own_metrics_table(section))
    if found := [each for each in found if each.rows]:
        baseline = differences.baseline_name(section)
        method = (
            f"Each arm's score minus its baseline's, seed by seed. The baseline is {baseline}, in the arm's "
            "own scenario. Each interval is for its own row, and is not adjusted for the number of rows. "
            "The verdict comes from a paired t-test at 5%, adjusted by Holm's method for all the arms, and "
            "needs every seed."
        )
        if section.own_metrics:
            method += (
                " fedrig does not know which way is better in the workload's own metrics, so it only says "
                "higher or lower. Each metric is adjusted on its own."
            )
        if not section.tuning:
            method += " This study tunes no arm, so a difference may come from settings that suit one better."
        said = (tag("p", tag("b", text)) for text in differences.conclusions(section))
        yield _card("Paired differences from the baseline", *said, *_arm_tables(found), note(method))
    gaps = (comparison.gap_table(section, name) for name in differences.compared_measures(section))
    if found := [each for each in gaps if each.rows]:
        method = (
            "The gap is the baseline's score under U minus its score in the arm's scenario. The share "
            "closed is the arm's gain divided by that gap. The intervals are Fieller's, paired by seed, and "
            "each holds for its row alone. Where the gap itself could be chance, no share is given."
        )
        if any(comparison.LIKE_FOR_LIKE in each.header for each in found):
            method += " Like for like first subtracts what the arm of the same name gains under U."
        yield _card("The gap to U that each arm closes", *_arm_tables(found), note(method))
    if (tuned := comparison.tuned_table(section)).rows:
        seeds = ", ".join(map(str, section.tuning[0].seeds))
        method = (
            f"Tuning used these seeds, which count in no other result: {seeds}. tuning.csv has every "
            "setting's score."
        )
        yield _card("Tuned settings", tables.text_table(tuned, "tuned.csv"), note(method))


def _arm_tables(found: Sequence[TextTable]) -> list[Html]:
    shown = []
    for each in found:
        table = tables.text_table(each, "differences.csv")
        summary = tag("summary", f"{each.header[each.text_columns + 1]}: {len(each.rows):,} rows")
        shown.append(tag("details", summary, table) if len(each.rows) > _MOST_UNFOLDED_ROWS else table)
    return shown


def _baseline_warnings(section: Section) -> Iterator[str]:
    baseline = section.baseline
    scored = {run.trial.seed for run in section.runs if run.scores}
    unusable = [run for run in baseline.runs if not run.has_ended_well and run.trial.seed in scored]
    if lacking := [f"seed {run.trial.seed} ({run.state})" for run in unusable]:
        yield f"There is no baseline for {', '.join(lacking)}. Normalised figures leave such seeds out."
    if count := baseline.caveats["no_round_succeeded"]:
        yield f"In {counted(count, 'seed')} the baseline under U had no round succeed, so it is untrained."
    if count := baseline.caveats["untrustworthy"]:
        yield f"In {counted(count, 'seed')} the baseline under U is not trustworthy, nor are ratios to it."


def _method(section: Section) -> Iterator[str]:
    results = [run.result for run in section.runs if run.result and run.scores]
    last_rounds = section.plan.last_rounds
    if section.headline == "device_time_s":
        yield "These runs have no accuracy or loss."
    has_scores = section.score_measures or section.own_metrics
    if has_scores and last_rounds == 1:
        yield "A run's score is its last evaluation."
    elif has_scores:
        count = _range(len(last_evaluations(result, last_rounds)) for result in results)
        evaluations = f"{count} evaluation{'s' * (count != '1')}"
        yield f"A run's score is the mean of {evaluations} in its last {last_rounds} rounds."
    if "weighted_accuracy" in section.measures:
        yield "Accuracy is the mean over devices, and weighted accuracy the mean over samples."
    if (target := section.target_accuracy) is not None:
        given = section.plan.target_accuracy is not None
        default = f"{DEFAULT_TARGET_SHARE:.0%} of the baseline's mean under U"
        source = "the study's target_accuracy" if given else default
        rounds = (
            [0, *(each.round for each in result.evaluations)] for result in results if result.evaluations
        )
        gaps = _range(max(after - before for before, after in pairwise(each)) for each in rounds)
        yield (
            f"The target accuracy is {target:.1%}, {source}. The time to it is the device time of the first "
            f"evaluation that reaches it. Evaluations are {gaps} round{'s' * (gaps != '1')} apart, so the "
            "time can be late by that much. Where only some seeds reached the target, the time is the mean "
            "over those seeds."
        )
    elif section.headline == "accuracy":
        yield "There is no time to a target without a baseline's accuracy, or the study's target_accuracy."
    if private := next((run.privacy for run in section.runs if run.privacy), None):
        yield "Epsilon is that of the device selected most, in the seed where it is largest."
        yield from private["assumptions"]
    yield "Online, accepted and failed are mean numbers of devices per round."
    yield "A device failed if its outcome was late, offline, rejected or lost."


def _factor(section: Section, factor: str) -> Html:
    cells = [cell for cell in section.cells if factor in cell.levels]
    cells.sort(key=lambda cell: section.levels(factor).index(cell.levels[factor]))
    marks = [f" {mark}" for mark in MARKS.values() if any(mark in cell.marks for cell in cells)]
    summary = tag("summary", factor, tag("b", *marks, css="warning"))
    unfolded = {"open": ""} if len(section.cells) <= _MOST_UNFOLDED_ROWS else {}
    return tag("details", summary, tables.cells_table(section, cells, [factor]), **unfolded)


def _importances(analysis: Analysis, figures: Sequence[SavedFigure]) -> Html:
    remarks = list(analysis.remarks)
    shown = []
    if analysis.found:
        shown = [tag("div", *map(_image, figures), tables.importances_table(analysis.found), css="beside")]
        remarks[:0] = [
            "A factor's importance is the share of the variance over the design that it explains alone. It "
            f"depends on the levels chosen. The intervals come from {RESAMPLES} bootstrap resamples of the "
            "runs, in which a random design's combinations stay whole. A factor's rank is a range where "
            "its share does not clearly differ from another's. All these ranges hold together at 95%. The "
            "trees miss part of a weak factor's effect, so a share of a few percent may be too low.",
            *(
                f"{NAMES[of.measure]}: {counted(of.runs, 'run')}. Left out are {of.diverged:,} that "
                f"diverged, and {of.absent:,} that failed, are missing or lack the score."
                for of in analysis.found
                if of.diverged or of.absent
            ),
        ]
    return _card("fANOVA importances", *shown, *map(note, remarks))


def _figure(drawn: SavedFigure) -> Html:
    width = f"flex-basis: {round(drawn.width_in * 0.8 * _PIXELS_PER_INCH)}px"
    return tag("section", tag("h2", drawn.title), _image(drawn), note(drawn.caption), css="card", style=width)


def _image(drawn: SavedFigure) -> Html:
    source = "data:image/png;base64," + base64.b64encode(drawn.png.read_bytes()).decode()
    return tag("img", src=source, alt=drawn.title, width=str(round(drawn.width_in * _PIXELS_PER_INCH)))


def _card(title: str, *children: Html) -> Html:
    return tag("section", tag("h2", title), *children, css="card")


def _banner(text: str) -> Html:
    return tag("p", text, css="banner")


def _range(counts: Iterable[int]) -> str:
    least, *_, most = 2 * sorted(counts)
    return f"{least}" if least == most else f"{least} to {most}"
