"""Parses numbers and devices' names, as people and spreadsheets spell them."""

import re
import unicodedata
from collections.abc import Collection

from fedrig_core.csvfiles.missing import ERROR_VALUE
from fedrig_core.csvfiles.table import quoted

OTHER_MARK = {".": ",", ",": "."}
INFINITE = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)
_UNGROUPED = re.compile(r"[+-]?(?=[.,]?\d)\d*(?:(?P<decimal>[.,])\d*)?(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,'’\s])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))(?P<decimal>[.,])\d+)?"
)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")

# What spreadsheets make of numeric names: 3 becomes 3.0, and a long one loses its last digits.
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]00?")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_SUMMARY_ROWS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def read_number(cell: str) -> tuple[float, str | None, bool] | None:
    """Returns the cell's value, its decimal mark, and whether that mark may separate thousands instead."""
    if cell.isdecimal():
        return float(cell), None, False
    cell = cell.replace("−", "-")
    if found := _EITHER.fullmatch(cell):
        return float(cell.replace(",", ".")), found["mark"], True
    if found := _UNGROUPED.fullmatch(cell):
        return float(cell.replace(",", ".")), found["decimal"], False
    if found := _GROUPED.fullmatch(cell):
        mark = found["decimal"] or OTHER_MARK.get(found["group"])
        return float(cell.replace(found["group"], "").replace(",", ".")), mark, False
    return None


def decimal_mark(shown: Collection[str], doubtful: Collection[str], delimiter: str) -> str | None:
    """Returns a file's decimal mark, if the marks in its clear and its ambiguous numbers settle it."""
    if not shown and delimiter == "," and "," not in doubtful:
        return "."  # a plain CSV: commas part its cells and appear in no number
    return next(iter(shown)) if len(shown) == 1 else None


def folded(name: str) -> str:
    """Returns a key that is equal for names that differ only in form. A single letter keeps its case."""
    name = unicodedata.normalize("NFKC", name)
    return name.casefold().removesuffix(".") if len(name) > 1 else name


def device_name(cell: str) -> str:
    """Returns the device that a cell names. Raises ValueError, with the cause and a fix."""
    if not cell or ERROR_VALUE.fullmatch(cell):
        raise ValueError("the device is missing. Name it on every row, or remove this one.")
    if cell.lower().rstrip(":") in _SUMMARY_ROWS:
        raise ValueError(f"{quoted(cell)} looks like a summary row. Remove it, or rename it.")
    if _CONTROL_CHARACTER.search(cell):
        raise ValueError(f"the device {quoted(cell)} holds a control character. Remove it.")
    if _ROUNDED_NUMBER.fullmatch(cell):
        raise ValueError(
            f"a spreadsheet has rounded the device {quoted(cell)}. Export that column again, as text."
        )
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(cell)) else cell
