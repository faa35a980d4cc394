"""Streams the members of a JSON file's outermost object or list, so that only one is ever in memory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson

from fedrig_core import userfiles
from fedrig_core.csvfiles.table import line_error

MAX_JSON_BYTES = 20_000_000_000
MAX_MEMBER_CHARACTERS = 20_000_000
MAX_DEPTH = 32


class _Lines:
    """Feeds the parser a line at a time, since it does not count lines itself."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._next_line = self.line = 1
        self.characters = 0

    def read(self, size: int) -> bytes:
        text = self._file.readline(size)
        if text:
            self.line = self._next_line
            self._next_line += text[-1] == "\n"
            self.characters += len(text)
        if self.characters > MAX_MEMBER_CHARACTERS:
            message = f"one device's entry is longer than the limit of {MAX_MEMBER_CHARACTERS:,} characters."
            raise line_error(self._path, self.line, message)
        return text.encode()


def json_members(path: Path) -> Iterator[tuple[int, str | None, Any]]:
    """Yields each member's first line, its key unless the file is a list, and its value."""
    encoding = json.detect_encoding(userfiles.read_bytes(path, MAX_JSON_BYTES, first=4))
    with path.open(encoding=encoding) as file:
        lines = _Lines(path, file)
        try:
            yield from _members(path, lines)
        except UnicodeError as error:
            raise line_error(
                path, lines.line, "the text from here on is damaged. Save it as UTF-8."
            ) from error
        except (ijson.JSONError, ValueError) as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise line_error(
                path,
                lines.line,
                f"this is not valid JSON ({cause.splitlines()[0].rstrip('.')}). Check that it is whole, "
                "and has no comments, NaN or comma before a closing bracket.",
            ) from error


def _members(path: Path, lines: _Lines) -> Iterator[tuple[int, str | None, Any]]:
    unclosed: list[tuple[Any, Any]] = []  # each container that encloses `inner`, and the key it is at
    inner: Any = None
    key: Any = None
    line = 1
    for event, value in ijson.basic_parse(lines, use_float=True, buf_size=1 << 20):
        if event == "map_key":
            if len(unclosed) > 1 and value in inner:
                raise line_error(path, lines.line, f"the key {value[:40]!r} comes twice. Remove one.")
            key = value
            continue
        if event in ("end_map", "end_array"):
            value, (inner, key) = inner, unclosed.pop()  # noqa: PLW2901
        else:
            if len(unclosed) == 1:
                line = lines.line
            if event in ("start_map", "start_array"):
                unclosed.append((inner, key))
                inner, key = {} if event == "start_map" else [], None
                if len(unclosed) > MAX_DEPTH:
                    raise line_error(path, lines.line, f"values nest deeper than the limit of {MAX_DEPTH}.")
                continue
        if len(unclosed) == 1:
            lines.characters = 0
            yield line, key, value
        elif key is not None:
            inner[key] = value
        elif unclosed:
            inner.append(value)
