"""Parses dates and times, as people and spreadsheets spell them."""

import re
from datetime import datetime

# In English whatever the locale, so that a file reads the same everywhere.
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[A-Z]*\.?"
_YEAR = r"(?P<year>\d{4})(?!\d)"
_ONE_WAY = [
    re.compile(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)"),
    re.compile(rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}"),
    re.compile(rf"(?P<day>\d\d?)[ -]{_MONTH_NAME}[ -]{_YEAR}"),
    re.compile(rf"{_MONTH_NAME} (?P<day>\d\d?),? {_YEAR}"),
]
_DAY_FIRST = re.compile(rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}")
_MONTH_FIRST = re.compile(rf"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}")
_TIME = re.compile(r"(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:.*?)(?:\s?(?P<half>[AP])M)?")
_COMPACT = re.compile(r"(199\d|20\d\d)(\d\d)(\d\d)(?:(\d\d)(?:(\d\d)(?:(\d\d)(?:\d{3})?)?)?)?")


def compact_date(number: float) -> datetime | None:
    """Returns the date of 1990 to 2099 that a number's digits spell, as 20240131 and 20240131183000 do."""
    if not (digits := _COMPACT.fullmatch(f"{number // 1:.0f}")):
        return None
    year, month, day, hour, minute, second = map(int, digits.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None


def needs_order(cell: str) -> bool:
    """Returns whether the date is written like 01/02/2024, with either the day or the month first."""
    return bool(_DAY_FIRST.match(cell))


def is_day_first(cell: str) -> bool | None:
    """Returns whether the day comes before the month, or None if no number above 12 shows it."""
    date = _DAY_FIRST.match(cell)
    if date is None or max(int(date["day"]), int(date["month"])) <= 12:
        return None
    return int(date["day"]) > 12


def read_date(cell: str, day_first: bool) -> datetime:
    """Parses a date, perhaps with a time. Raises ValueError if the cell holds none."""
    cell = cell.upper().replace(" UTC", "Z")
    for pattern in (*_ONE_WAY, _DAY_FIRST if day_first else _MONTH_FIRST):
        if date := pattern.match(cell):
            month = _MONTHS.index(date["month"]) + 1 if date["month"] in _MONTHS else date["month"]
            time = _iso_time(cell[date.end() :])
            return datetime.fromisoformat(f"{date['year']}-{month:0>2}-{date['day']:0>2}{time}")
    return datetime.fromisoformat(cell)


def _iso_time(text: str) -> str:
    if not (time := _TIME.fullmatch(text)):
        return text
    hour = int(time["hour"])
    if time["half"]:
        if hour > 12:
            raise ValueError("no such hour on a 12-hour clock")
        hour = hour % 12 + 12 * (time["half"] == "P")
    return f" {hour:02}{time['rest']}"
