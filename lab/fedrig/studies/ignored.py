"""Finds the keys and factors of a study that have no effect, so that a sweep can say so once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from fedrig.studies.settings import Settings
from fedrig_core.loading.ignored_keys import ignored_keys, why_ignored
from fedrig_core.loading.run_setup import RunSetup


class IgnoredInStudy:
    """Collects the trials of one experiment. A key that some of them use may be there for just those."""

    def __init__(self, levels: Mapping[str, Mapping[str, Settings]], preset_values: Settings) -> None:
        self._varied = {factor: _varied_keys(list(each.values())) for factor, each in levels.items()}
        self._preset_values = preset_values
        self._trials: Counter[str] = Counter()  # by factor
        self._reasons: defaultdict[str, list[str]] = defaultdict(list)  # by factor, for each idle trial
        self._ignored: dict[tuple[str, str], str] = {}  # the reason, by key and value
        self._used: set[tuple[str, str]] = set()

    def add(self, run: RunSetup, factors: Mapping[str, str]) -> None:
        ignored = ignored_keys(run)
        for key, value in run.changed_values().items():
            if key not in ignored or value == self._preset_values.get(key):
                self._used.add((key, repr(value)))
            else:
                self._ignored.setdefault((key, repr(value)), ignored[key])
        for factor in factors:
            self._trials[factor] += 1
            reasons = [why_ignored(run, key) for key in self._varied[factor]]
            if reasons and all(reasons):
                self._reasons[factor].append(str(reasons[0]))

    def warnings(self, experiment: str) -> Iterator[str]:
        """Yields one for each factor and each other key that has no effect in any trial."""
        idle = [factor for factor, reasons in self._reasons.items() if len(reasons) == self._trials[factor]]
        for factor in idle:
            yield f"On {experiment}, the factor {factor} has no effect: {self._reasons[factor][0]}."
        explained = {key for factor in idle for key in self._varied[factor]}
        keys = {pair[0]: reason for pair, reason in self._ignored.items() if pair not in self._used}
        for key in keys.keys() - explained:
            yield f"On {experiment}, {key} has no effect: {keys[key]}."

    def remarks(self, experiment: str) -> Iterator[str]:
        """Yields one for each factor that has no effect in some trials, as is usual in a grid."""
        for factor, reasons in self._reasons.items():
            if len(reasons) < self._trials[factor]:
                yield (
                    f"On {experiment}, the factor {factor} changes nothing in {len(reasons):,} of its "
                    f"{self._trials[factor]:,} runs. In the first of them, {reasons[0]}."
                )


def _varied_keys(levels: list[Settings]) -> list[str]:
    """Returns the keys in which the levels differ. An entry such as `population.mix.le` counts as its key."""
    written = {key for level in levels for key in level}
    varied = [key for key in written if len({repr(level.get(key)) for level in levels}) > 1]
    return sorted({".".join(key.split(".")[:2]) for key in varied or written})
