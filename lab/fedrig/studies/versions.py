"""Finds the results of a study that another version of fedrig gave."""

from collections import Counter
from collections.abc import Iterable

from fedrig.studies.records import Result
from fedrig_core import __version__
from fedrig_core.record.environment import CORRECTIONS_HINT


def other_versions_warning(results: Iterable[Result]) -> str:
    """Returns "" if there are none. A run's id leaves the version out, so results outlast an upgrade."""
    versions = Counter(each.summary["fedrig_version"] for each in results if each.status == "finished")
    del versions[__version__]
    if not versions:
        return ""
    counts = " and ".join(f"{count:,} by fedrig {version}" for version, count in sorted(versions.items()))
    return (
        f"This is fedrig {__version__}, and it reuses results of another version: {counts}. "
        f"{CORRECTIONS_HINT} To run them again, give the sweep a new --out."
    )
