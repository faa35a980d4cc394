"""Gathers the warnings that a study's results call for, since a sweep shows no run's own output."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from fedrig.studies.records import Result
from fedrig.studies.report.sections import Section
from fedrig_core import __version__
from fedrig_core.plurals import counted
from fedrig_core.record import selector_choice
from fedrig_core.record.environment import CORRECTIONS_HINT

MOST_KINDS = 12
_NOISE = "noise multiplier"
_IGNORED_KEY = re.compile(r"[\w.]+ has no effect: ")
# A number with the noun that it counts. Digits within a name, such as pi4, are part of that name.
_NUMBER = re.compile(r"(?<![\w-])-?\d+(?:[,.]\d+)*(?:e[+-]?\d+)?(?:( [a-z]+?)s?\b)?")


def run_warnings(sections: Sequence[Section], already_shown: Collection[str] = ()) -> Iterator[str]:
    """Yields each kind of warning that the runs gave, once, with the number of runs that gave it.

    `already_shown` has the warnings of the study's design, which a sweep gives before its first run.
    """
    results = {key: each for section in sections for key, each in _finished(section).items()}
    kinds = defaultdict[str, dict[str, str]](dict)  # by kind, then by run: its first warning of that kind
    wordings = defaultdict[str, set[str]](set)  # by kind
    for section in sections:
        for run_id, text in _warnings(section):
            kind = _kind_of(text)
            starts = f"On {section.name}, {kind}", f"On {section.name}, the factor {kind}"
            if not any(each.startswith(starts) for each in already_shown):
                kinds[kind].setdefault(run_id, text)
                wordings[kind].add(text)

    def how_many(texts: dict[str, str]) -> str:
        return f"In {len(texts):,} of {counted(len(results), 'run')}"

    if texts := kinds.pop(selector_choice.PREFIX, None):
        yield (
            f"{how_many(texts)} the selector had little or no choice, so they cannot show whether it helps. "
            f"One run says: {_first(texts)}"
        )
    if texts := kinds.pop(_NOISE, None):
        known = [found for key in texts if (found := results[key].true_noise_multiplier) is not None]
        lowest = f" The lowest is {min(known):.2g}, and exports/runs.csv has each run's." if known else ""
        yield (
            f"{how_many(texts)} the true noise multiplier is unknown, or not the one that was asked for."
            f"{lowest} One run says: {_first(texts)}"
        )
    commonest = sorted(kinds, key=lambda kind: len(kinds[kind]), reverse=True)
    for kind in commonest[:MOST_KINDS]:
        varying = ", with details that vary" * (len(wordings[kind]) > 1)
        yield f"{how_many(kinds[kind])}{varying}: {_first(kinds[kind])}"
    if rest := commonest[MOST_KINDS:]:
        yield f"The runs gave {counted(len(rest), 'other warning')}. exports/runs.csv has all of each run's."


def _finished(section: Section) -> dict[str, Result]:
    results = (run.result for run in section.runs if run.result)
    return {each.run_id: each for each in results if each.status == "finished"}


def _warnings(section: Section) -> list[tuple[str, str]]:
    """Returns each run's id with each of its warnings.

    A key that is set for all runs may be there for just some, as a trace is for the scenarios other than U.
    Where the baseline ignores a key that another run uses, that is therefore no cause for a warning.
    """
    results = _finished(section)
    said = [(key, text) for key, each in results.items() for text in each.summary.get("warnings", ())]
    ignoring = defaultdict[str, set[str]](set)  # the runs, by the start of their warning
    for run_id, text in said:
        if found := _IGNORED_KEY.match(text):
            ignoring[found[0]].add(run_id)
    baselines = {run.trial.run_id for run in section.baseline.runs}
    intended = tuple(
        start for start, runs in ignoring.items() if runs & baselines and len(runs) < len(results)
    )
    return [(run_id, text) for run_id, text in said if not text.startswith(intended)]


def _kind_of(text: str) -> str:
    """Returns a key that is equal for warnings that differ only in their numbers, or are about one key."""
    if text.startswith(selector_choice.PREFIX):
        return selector_choice.PREFIX
    if found := _IGNORED_KEY.match(text):
        return found[0]
    return _NOISE if _NOISE in text else _NUMBER.sub(r"0\1", text)


def _first(texts: dict[str, str]) -> str:
    return next(iter(texts.values()))


def other_versions_warning(results: Iterable[Result]) -> str:
    """Returns a warning if another version of fedrig gave some results, or "". Run ids omit the version."""
    versions = Counter(each.summary["fedrig_version"] for each in results if each.status == "finished")
    del versions[__version__]
    if not versions:
        return ""
    counts = " and ".join(f"{count:,} by fedrig {version}" for version, count in sorted(versions.items()))
    return (
        f"This is fedrig {__version__}, and it reuses results of another version: {counts}. "
        f"{CORRECTIONS_HINT} To run them again, give the sweep a new --out."
    )
