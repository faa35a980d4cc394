"""Reads and validates the text and TOML files that users write."""

import math
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import charset_normalizer
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedrig_core.errors import InputError
from fedrig_core.validation_messages import describe, with_known_case

MAX_TOML_BYTES = 1_000_000
MAX_TOML_DEPTH = 32
_MAX_PRINTABLE_BITS = 14_000  # Python refuses to print a longer number, so no message could quote it
# An unclosed string runs to the end, so that the search stays linear. The parser refuses it anyway.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]|\\.?|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.?)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[\w \t-]++){{{MAX_TOML_DEPTH}}}")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by preference: almost any bytes are valid Windows-1252
# The first pattern found in a line that is not TOML picks the mend.
_TOML_MENDS = {
    "\r": "Save it with Unix or Windows line endings.",
    "^```": "Remove the lines of backticks.",
    "[“”‘’]": 'Use straight quotes (").',
    "[^\\S \t]|[\u200b\ufeff]": "The line holds an invisible character or a no-break space. Type it again.",
    r"\\": "Write paths with forward slashes, or in single quotes.",
    r"=\s*-?\d+,\d": "Write numbers with a decimal point, and without commas.",
    "": 'A line should read key = value, with words in "quotes", and each key and [table] should come once.',
}


class Table(BaseModel):
    """Validates a TOML table. It refuses unknown keys, and values of the wrong kind."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _none_is_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {key: each for key, each in values.items() if each is not None or key not in cls.model_fields}

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_are_not_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        is_table = isinstance(kind, type) and issubclass(kind, Table)  # which checks its own keys
        parts = value.values() if isinstance(value, dict) and not is_table else [value]
        takes_any = kind is bool or Any in get_args(kind)
        if not takes_any and any(isinstance(part, bool) for part in parts):
            raise ValueError("true or false makes no sense here")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _choices_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        kinds = get_args(cls.model_fields[str(info.field_name)].annotation)
        choices = [choice for kind in kinds for choice in get_args(kind) or [kind] if isinstance(choice, str)]
        return next((choice for choice in choices if choice.lower() == value.lower()), value)


def _not_newer(value: Any) -> Any:
    if isinstance(value, int) and value > 1:
        raise ValueError("this file needs a newer fedrig")
    return 1 if value == "1" else value


Format = Annotated[Literal[1], BeforeValidator(_not_newer)]
TableT = TypeVar("TableT", bound=Table)


def expand_home(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on "~nobody")


def anchored(name: str, folder: Path) -> str:
    """Returns the path `name` as seen from `folder`. A Windows path may be read in a Linux container."""
    return str(folder / expand_home(name.replace("\\", "/")))


def read_bytes(path: Path, max_bytes: int, first: int | None = None) -> bytes:
    """Returns the whole file, or its `first` bytes."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe or a device states no size.
            raw = b"" if size > max_bytes else file.read(first or size or max_bytes + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {reason}. Check the path.") from error
    if max(size, len(raw)) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes for such a file.")
    return raw


def read_text(path: Path, max_bytes: int) -> str:
    return decode_text(read_bytes(path, max_bytes), path)


def decode_text(raw: bytes, path: Path) -> str:
    # With the usual threshold, sound UTF-8 can be judged a mess and read as Windows-1252.
    readings = charset_normalizer.from_bytes(
        raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not readings:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))


def parse_toml(text: str, origin: object) -> dict[str, Any]:
    """Parses TOML of at most `MAX_TOML_DEPTH` levels, as deep keys take `tomllib` quadratic memory."""
    too_deep = InputError(f"{origin} nests its values too deeply. The limit is {MAX_TOML_DEPTH} levels.")
    if _LONG_DOTTED_KEY.search(_STRING_OR_COMMENT.sub("_", text)):
        raise too_deep
    try:
        values = tomllib.loads(text)
    except RecursionError as error:
        raise too_deep from error
    level: list[Any] = [values]
    for _ in range(MAX_TOML_DEPTH):
        items = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        if any(isinstance(item, int) and item.bit_length() > _MAX_PRINTABLE_BITS for item in items):
            raise InputError(f"{origin} holds a number with thousands of digits.")
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return values


def read_toml(path: Path, table: type[Table] = Table) -> dict[str, Any]:
    """Reads a TOML file, in which the keys of `table` may be written in any letter case."""
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return with_known_case(table, parse_toml(text, path))
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].rstrip("\r")
        mend = next(mend for pattern, mend in _TOML_MENDS.items() if re.search(pattern, line))
        raise InputError(f"{path} is not valid TOML: {error}. {mend}") from error


def validate(table: type[TableT], values: dict[str, Any], source_of: Callable[[str], str]) -> TableT:
    """Returns `values` as a `table`. `source_of` names the file or flag that a dotted key came from."""
    try:
        return table.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better clue.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(str(part) for part in problem["loc"])
        raise InputError(f"{source_of(key)}: {describe(table, problem)}") from error
