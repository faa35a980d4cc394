"""Keeps the list of what an import repaired or dropped."""

from collections import Counter

from fedrig_core.plurals import counted


class Findings:
    """Counts an import's repairs by cause, and keeps the first example of each."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self.remarks: list[str] = []
        self._first: dict[tuple[str, str, str], str] = {}

    def add(self, action: str, thing: str, cause: str, example: str, count: int = 1) -> None:
        """Counts a repair, which reads "Dropped 4 intervals: the end is before the start (first: ...)"."""
        self.counts[action, thing, cause] += count
        self._first.setdefault((action, thing, cause), example)

    def lines(self) -> list[str]:
        return [
            f"{action} {counted(count, thing)}: {cause} (first: {first})."
            for ((action, thing, cause), count), first in zip(
                self.counts.items(), self._first.values(), strict=True
            )
        ] + self.remarks
