"""Gathers the warnings that a study's results call for, since a sweep shows no run's own output."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from fedrig.studies.records import Result
from fedrig_core import __version__
from fedrig_core.record import selector_choice
from fedrig_core.record.environment import CORRECTIONS_HINT
from fedrig_core.record.flower_warnings import MAX_WARNINGS, PREFIX, kind_of


def run_warnings(results: Iterable[Result]) -> Iterator[str]:
    """Yields what the runs said about their selectors, Flower and its privacy noise, once for each kind."""
    runs = {each.run_id: each for each in results if each.status == "finished"}.values()
    said = [(each, text) for each in runs for text in each.summary.get("warnings", ())]
    if unchosen := [text for _, text in said if text.startswith(selector_choice.PREFIX)]:
        yield (
            f"In {len(unchosen):,} of {len(runs):,} runs the selector had little or no choice, so they "
            f"cannot show whether it helps. One run says: {unchosen[0]}"
        )
    if noise := [(each, text) for each, text in said if "noise multiplier" in text]:
        count = len({each.run_id for each, _ in noise})
        known = [each.true_noise_multiplier for each, _ in noise if each.true_noise_multiplier is not None]
        lowest = f" The lowest is {min(known):.2g}, and exports/runs.csv has each run's." if known else ""
        yield (
            f"In {count:,} of {len(runs):,} runs the true noise multiplier is unknown, or not the one that "
            f"was asked for.{lowest} One run says: {noise[0][1]}"
        )
    by_kind = {kind_of(text): text for _, text in said if text.startswith(PREFIX)}
    yield from list(by_kind.values())[:MAX_WARNINGS]


def step_time_warnings(results: Iterable[Result]) -> Iterator[str]:
    """Yields a warning for each class whose estimate went beyond the measured models in some run."""
    reasons = defaultdict[str, list[str]](list)
    for result in {each.run_id: each for each in results}.values():
        for name, estimate in result.summary.get("step_time_estimates", {}).items():
            if estimate["unlike_measured"]:
                reasons[name].append("; ".join(estimate["unlike_measured"]))
    for name, found in sorted(reasons.items()):
        yield (
            f"In {len(found):,} of the runs, the model is unlike any that was measured on {name}, so its "
            f"step time may be far from the truth. In one run, {found[0]}."
        )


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
