"""Reads what a heading such as `Download (kbit/s)` says: a time or a rate, its unit and its direction."""

import re
import unicodedata
from dataclasses import dataclass

from fedrig_core.links.generator import Direction

_PREFIXES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
MBPS_IN = {
    f"{prefix}{base}/s": factor * bits / 1e6
    for base, bits in (("bit", 1), ("B", 8))
    for prefix, factor in _PREFIXES.items()
}
SECONDS_IN = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}
USUAL_RATE_UNITS = ("Mbit/s", "kbit/s", "bit/s", "MB/s", "kB/s", "B/s")

_RATE_UNIT = re.compile(
    r"\b(?P<prefix>[kmg]i?|kilo|mega|giga)? ?(?P<base>bits?|bytes?|b)(?P<per> ?ps| (per )?s(ec|econd)?)\b",
    re.IGNORECASE,
)
_TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "usec", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanoseconds"), "ns"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("h", "hour", "hours"), "h"),
}
_TIME_WORDS = {"t", "ts", "time", "times", "timestamp", "date", "datetime", "elapsed", "start", "epoch"}
_END_WORDS, _LENGTH_WORDS = {"end", "stop", "until"}, {"duration"}
_RATE_WORDS = {"rate", "bitrate", "throughput", "goodput", "bandwidth", "bw", "capacity", "speed"}
_DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys(("down", "downlink", "download", "downstream", "dl"), "downlink"),
    **dict.fromkeys(("up", "uplink", "upload", "upstream", "ul"), "uplink"),
}
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")


@dataclass(frozen=True)
class Heading:
    """Interprets one column's heading. A unit is None unless the heading leaves no doubt about it."""

    text: str

    @property
    def is_surely_a_rate(self) -> bool:
        """Whether it names a unit of rate, or a direction and nothing else. A `speed` may be a vehicle's."""
        is_direction = bool(self.direction) and set(self._words) <= {*_RATE_WORDS, *_DIRECTIONS}
        return is_direction or bool(_RATE_UNIT.search(self._spaced))

    @property
    def may_be_a_rate(self) -> bool:
        return self.is_surely_a_rate or not _RATE_WORDS.isdisjoint(self._words)

    @property
    def is_a_time(self) -> bool:
        is_unit = len(self._words) == 1 and self._words[0] in _TIME_UNITS
        return (is_unit or not _TIME_WORDS.isdisjoint(self._words)) and not self.may_be_a_rate

    @property
    def is_an_end(self) -> bool:
        """Whether it names the time until which a row holds, such as `end_s`."""
        return self._is_only(_END_WORDS)

    @property
    def is_a_length(self) -> bool:
        """Whether it names how long a row holds, such as `duration_s`."""
        return self._is_only(_LENGTH_WORDS)

    @property
    def direction(self) -> Direction | None:
        named = {_DIRECTIONS[word] for word in self._words if word in _DIRECTIONS}
        return named.pop() if len(named) == 1 else None

    @property
    def time_unit(self) -> str | None:
        return next((_TIME_UNITS[word] for word in self._words if word in _TIME_UNITS), None)

    @property
    def rate_unit(self) -> str | None:
        """A key of `MBPS_IN`. People write `mb/s` and `MBps` for bits and for bytes alike."""
        if not (unit := _RATE_UNIT.search(self._spaced)):
            return None
        written, base = unit[0], unit["base"]
        has_one_case, has_ps = written.islower() or written.isupper(), unit["per"].strip().lower() == "ps"
        if len(base) > 1:
            is_bytes = base.lower().startswith("byte")
        elif has_ps and (has_one_case or base == "b"):
            is_bytes = False
        elif not has_ps and not has_one_case:
            is_bytes = base == "B"
        else:
            return None
        prefix = unit["prefix"] or ""
        prefix = prefix.capitalize() if len(prefix) == 2 else prefix[:1].upper().replace("K", "k")
        return f"{prefix}{'B' if is_bytes else 'bit'}/s"

    def _is_only(self, wanted: set[str]) -> bool:
        others = set(self._words) - {"time", *_TIME_UNITS}
        return bool(others) and others <= wanted

    @property
    def _spaced(self) -> str:
        text = _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", self.text))
        return re.sub(r"[\W_]+", " ", text)

    @property
    def _words(self) -> list[str]:
        return self._spaced.lower().split()
