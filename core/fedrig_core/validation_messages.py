"""Turns Pydantic's errors into messages that suggest a fix."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from fedrig_core.errors import nearest, suggest

_LONGEST_VALUE = 60
_MISPLACED_LIKENESS = 0.8
_KINDS = {
    "int": "a whole number",
    "float": "a number, such as 0.5, without a unit",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text in quotes",
    "list": "a list in square brackets",
}
_BOUNDS = {
    "greater_than": "above",
    "greater_than_equal": "at least",
    "less_than": "below",
    "less_than_equal": "at most",
}


def describe(root: type[BaseModel], problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"]]
    key, value = ".".join(path), problem["input"]
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {_suggest_key(root, path)}"
    if problem["type"] == "missing":
        place = f"under [{'.'.join(path[:-1])}]" if path[:-1] else "at the top of the file"
        return f"the key '{key}' is missing. Add a line `{path[-1]} = ...` {place}."
    subject = key if isinstance(value, dict) else f"{key} = {_as_written(value)}"
    reason = _reason(root, path, problem)
    return (f"{subject}: " if key else "") + (reason if reason.endswith("?") else f"{reason}.")


def _reason(root: type[BaseModel], path: list[str], problem: ErrorDetails) -> str:
    kind, limits = problem["type"], problem.get("ctx", {})
    if kind in ("model_type", "dict_type"):
        reason = f"it should be a table, written as [{'.'.join(path)}] with its keys below"
        if inner := _keys_at(root, path):
            reason += f", such as {inner[0]}"
        others = [name for name in _keys_at(root, path[:-1]) if name != path[-1]]
        meant = nearest(path[-1], others, _MISPLACED_LIKENESS)
        return f"{reason}. Did you mean '{meant}'?" if meant else reason
    if kind in _BOUNDS:
        (bound,) = limits.values()
        return f"it should be {_BOUNDS[kind]} {format_bound(bound)}"
    if kind == "literal_error":
        meant = nearest(str(problem["input"]), re.findall("'(.+?)'", limits["expected"]))
        return f"it should be {limits['expected']}" + (f". Did you mean '{meant}'?" if meant else "")
    if kind in ("too_short", "string_too_short"):
        return "it should not be empty"
    if (family := kind.partition("_")[0]) in _KINDS and not limits:
        return f"it should be {_KINDS[family]}"
    return problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")


def format_bound(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:g}"


def _as_written(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _suggest_key(root: type[BaseModel], path: list[str]) -> str:
    *section, word = path
    siblings = _keys_at(root, section)
    # The right word under the wrong heading is the commonest slip.
    homes = {name: home for home, name in _fixed_keys(root, ())} | dict.fromkeys(siblings, tuple(section))
    meant = nearest(word, homes, _MISPLACED_LIKENESS)
    if meant is None or meant in siblings:
        return suggest(word, siblings)
    home = homes[meant]
    place = f"under [{'.'.join(home)}]" if home else "at the top of the file, above every [table]"
    return f"Did you mean '{'.'.join((*home, meant))}'? It belongs {place}."


def with_known_case(
    root: type[BaseModel], values: dict[str, Any], section: Sequence[str] = ()
) -> dict[str, Any]:
    """Returns `values` with fedrig's own keys in lower case. Names that the user chooses keep theirs."""
    try:
        known = _keys_at(root, section)
    except LookupError:  # no table belongs here, which validation will say
        return values
    mended: dict[str, Any] = {}
    for written, value in values.items():
        lower = written.lower()
        key = lower if lower in known and lower not in values and lower not in mended else written
        mended[key] = with_known_case(root, value, (*section, key)) if isinstance(value, dict) else value
    return mended


def _keys_at(root: type[BaseModel], section: Sequence[str]) -> list[str]:
    """Returns the keys of the table at `section`. There are none where the user chooses the names."""
    kind: Any = root
    for name in section:
        kind = kind.model_fields[name].annotation if _is_table(kind) else get_args(kind)[-1]
        while get_origin(kind) not in (None, dict, list):  # Annotated[X, ...] and X | None
            kind = get_args(kind)[0]
    return list(kind.model_fields) if _is_table(kind) else []


def _fixed_keys(table: type[BaseModel], home: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, field in table.model_fields.items():
        yield home, name
        kind: Any = field.annotation
        if _is_table(kind):
            yield from _fixed_keys(kind, (*home, name))


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and get_origin(kind) is None and issubclass(kind, BaseModel)
