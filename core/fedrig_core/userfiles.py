"""Reading the files that users write, and saying exactly what is wrong with them."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import charset_normalizer
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from fedrig_core.errors import InputError, suggest

MAX_TOML_BYTES = 1_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Table(BaseModel):
    """A TOML table that refuses unknown keys, and values of the wrong kind."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_are_not_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("true or false makes no sense here")
        return value


TableT = TypeVar("TableT", bound=Table)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes for such a file.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return str(decoded)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_TOML_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{path} nests its values too deeply.") from error


def validate(table: type[TableT], values: dict[str, Any], source_of: Callable[[str], str]) -> TableT:
    """`values` as a `table`. `source_of` names the file or flag that a dotted key came from."""
    try:
        return table.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better clue.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(str(part) for part in problem["loc"])
        raise InputError(f"{source_of(key)}: {_describe(table, key, problem)}") from error


def _describe(table: type[Table], key: str, problem: ErrorDetails) -> str:
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {_suggest_key(table, key)}"
    if problem["type"] == "missing":
        return f"the key '{key}' is missing."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    if problem["type"] == "model_type":
        reason = f"it should be a table, written as [{key}] with its keys below"
    if isinstance(problem["input"], dict):
        reason = f"{key}: {reason}" if key else reason
    else:
        reason = f"{key} = {problem['input']!r}: {reason}"
    return reason if reason.endswith("?") else f"{reason}."


def _suggest_key(table: type[Table], key: str) -> str:
    *section, word = key.split(".")
    known = _keys(table)
    # The right word under the wrong heading is the commonest slip.
    for candidate in known:
        if candidate[-1] == word and "*" not in candidate:
            return f"Did you mean '{'.'.join(candidate)}'?"
    siblings = [
        candidate[-1]
        for candidate in known
        if len(candidate) == len(section) + 1
        and all(part in ("*", given) for part, given in zip(candidate, section, strict=False))
    ]
    return suggest(word, siblings)


def _keys(table: type[Table]) -> list[tuple[str, ...]]:
    """Every key's path, with `*` where the user chooses the name."""
    paths: list[tuple[str, ...]] = []
    for name, field in table.model_fields.items():
        paths.append((name,))
        for depth, kind in enumerate((field.annotation, *get_args(field.annotation)[1:2])):
            if isinstance(kind, type) and not get_args(kind) and issubclass(kind, Table):
                paths += [(name, *"*" * depth, *inner) for inner in _keys(kind)]
    return paths
