"""Notes how many of a transfer's bytes had arrived by when, in a bounded number of points."""

from collections.abc import Iterable

Point = tuple[float, int]  # online wall seconds from the task's start, and the bytes received by then

MAX_POINTS = 256


class Arrivals:
    """Keeps evenly spaced chunks' arrivals, and always the first and the latest."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._chunks, self._stride = 0, 1
        self._keeps_last = True

    def note(self, online_s: float, received_bytes: int) -> None:
        if not self._keeps_last:
            self.points.pop()
        if len(self.points) == MAX_POINTS:
            self.points, self._stride = self.points[::2], 2 * self._stride
        self.points.append((online_s, received_bytes))
        self._keeps_last = self._chunks % self._stride == 0
        self._chunks += 1


def believable(points: Iterable[Point], until_s: float, size_bytes: float) -> list[Point]:
    """Returns the points up to the first that lies past the transfer's end, or goes backwards."""
    kept: list[Point] = [(0.0, 0)]
    for time_s, received_bytes in points:
        is_in_order = kept[-1][0] <= time_s <= until_s and kept[-1][1] <= received_bytes <= size_bytes
        if not is_in_order or len(kept) > MAX_POINTS:
            break
        kept.append((time_s, received_bytes))
    return kept[1:]
