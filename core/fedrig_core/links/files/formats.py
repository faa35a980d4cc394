"""Opens a file of rates, and tells the published formats apart by their contents."""

import re
from enum import Enum
from pathlib import Path

from fedrig_core import userfiles
from fedrig_core.csvfiles.table import CsvTable, heading_key
from fedrig_core.errors import InputError
from fedrig_core.traces.formats import find_format

MAX_BYTES = 100_000_000


class Published(Enum):
    """Names the formats in which data sets of rates are published."""

    MAHIMAHI = "a Mahimahi trace of packet times"
    NORWAY = "a log in the form of the Norway 3G set"
    GHENT = "a log in the form of the Ghent 4G set"
    COOKED = "a cooked trace in the form of Pensieve's FCC set"
    NYU = "an iPerf log in the form of the NYU-METS set"
    UCC = "a table in the form of the UCC 5G set"
    LUMOS = "a video session in the form of the Lumos set"
    STARLINK = "a table in the form of the Starlink on the Autobahn set"


_FIRST_LINES = {
    Published.MAHIMAHI: r"\d+",
    Published.NORWAY: r"\d{9,10}\s+\d+(\s+\S+){0,2}\s+\d+\s+\d+",
    Published.GHENT: r"\d{12,13}\s+\d+(\s+\S+){0,2}\s+\d+\s+\d+",
    Published.COOKED: r"\d+\.\d+\s+\d+\.\d+(e-?\d+)?",
    Published.NYU: r"[\d.]+[,\s]+[KMG]?bits/sec",
}
_COLUMNS = {
    Published.UCC: ("Timestamp", "DL_bitrate", "UL_bitrate", "State"),
    Published.LUMOS: ("app_throughput", "chunk_size", "bitrate"),
    Published.STARLINK: ("timestamp_start_dl", "download", "upload"),
}
_LINE_WITH_DATA = re.compile(r"^[^\S\n]*([^\s#].*)", re.MULTILINE)


def read_text(path: Path) -> str:
    """Returns the file's text, with Unix line ends."""
    if (kind := find_format(path, MAX_BYTES)) != "CSV":
        raise InputError(f"{path} is a {kind} file. Save its rates as CSV, with the columns time_s and mbps.")
    text = userfiles.read_text(path, MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")
    if not first_line(text):
        raise InputError(f"{path} is empty. A trace has the columns time_s and mbps.")
    return text


def first_line(text: str) -> str:
    """Returns the first line that is neither blank nor a comment."""
    found = _LINE_WITH_DATA.search(text)
    return found[1].rstrip() if found else ""


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Returns the lines that are neither blank nor comments, for a file without a header."""
    lines = enumerate(map(str.strip, text.split("\n")), start=1)
    return [(number, line) for number, line in lines if line.strip(",;") and line[0] != "#"]


def find_published(path: Path, text: str) -> Published | None:
    line = first_line(text)
    by_line = (kind for kind, pattern in _FIRST_LINES.items() if re.fullmatch(pattern, line))
    by_header = (kind for kind in _COLUMNS if published_table(path, text, kind).is_complete)
    return next(by_line, None) or next(by_header, None)


def published_table(path: Path, text: str, kind: Published) -> CsvTable:
    return CsvTable(path, text, [[heading_key(name)] for name in _COLUMNS[kind]])
