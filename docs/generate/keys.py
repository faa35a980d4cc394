"""Describes the keys of a Pydantic schema, with a heading for each key and for each table."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from docs.generate.docstrings import attribute_docstrings, required
from docs.generate.markdown import either
from fedrig_core.devices.profiles import Normal
from fedrig_core.validation_messages import format_bound

_NO_PRACTICAL_LIMIT = 10**9  # an upper bound from here on only keeps the arithmetic finite
_PLAIN = {"boolean": "`true` or `false`", "string": "text", "integer": "a whole number", "number": "a number"}


@dataclass(frozen=True)
class KeyReference:
    """Writes a schema's entries. Its mappings go by dotted key, and add what the schema does not hold."""

    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    additions: Mapping[str, str] = field(default_factory=dict)  # a paragraph after the description
    spellings: Mapping[str, str] = field(default_factory=dict)  # where a file differs from the schema

    def blocks(self, model: type[BaseModel], level: int, prefix: str = "") -> Iterator[str]:
        """Yields the model's own keys with headings of this level, and then its tables one level up."""
        meanings, properties = attribute_docstrings(model), model.model_json_schema()["properties"]
        tables = []
        for name, info in _fields(model).items():
            key = prefix + name
            description = required(meanings.get(name), key), self.additions.get(key, "")
            if inner := _table_of(info):
                path = f"{key}.NAME" if get_origin(info.annotation) is dict else key
                tables += [f"{'#' * (level - 1)} `[{path}]`", *description]
                tables += self.blocks(inner, level, f"{path}.")
            else:
                values = either([f"`{each}`" for each in self.choices[key]]) if key in self.choices else ""
                yield f"{'#' * level} `{self.spellings.get(key, key)}`"
                yield from description
                if key not in self.spellings:  # whose schema does not describe what a file holds
                    yield f"Takes {values or _values(properties[name])}. {_default(info)}".strip()
        yield from tables


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Returns a model's fields, with its own before those that it inherits."""
    return {name: model.model_fields[name] for name in model.__annotations__} | model.model_fields


def _table_of(info: FieldInfo) -> type[BaseModel] | None:
    kinds = (each for each in (info.annotation, *get_args(info.annotation)) if isinstance(each, type))
    return next((kind for kind in kinds if issubclass(kind, BaseModel) and kind is not Normal), None)


def _values(schema: Mapping[str, Any]) -> str:
    """Says in words what a JSON schema allows."""
    match schema:
        case {"anyOf": options}:
            return either([_values(each) for each in options if each.get("type") != "null"])
        case {"const": value}:
            return f"`{value}`"
        case {"enum": values}:
            return either([f"`{value}`" for value in values])
        case {"$ref": "#/$defs/Normal"}:
            return "a number above 0, or a normal distribution such as `{ mean = 10, sd = 2 }`"
        case {"type": "array", "items": items}:
            return f"a list, in which each entry is {_values(items)}" if items else "a list"
        case {"type": "object", "additionalProperties": dict(items)}:
            return f"a table, in which each value is {_values(items)}"
        case {"type": "object"}:
            return "a table"
    return f"{_PLAIN[schema['type']]} {_range(schema)}".strip()


def _range(schema: Mapping[str, Any]) -> str:
    least, above = schema.get("minimum"), schema.get("exclusiveMinimum")
    most, below = (
        bound if (bound := schema.get(name, _NO_PRACTICAL_LIMIT)) < _NO_PRACTICAL_LIMIT else None
        for name in ("maximum", "exclusiveMaximum")
    )
    if least is not None and most is not None:
        return f"from {format_bound(least)} to {format_bound(most)}"
    bounds = {"of {} or more": least, "above {}": above, "at most {}": most, "below {}": below}
    return " and ".join(
        words.format(format_bound(bound)) for words, bound in bounds.items() if bound is not None
    )


def _default(info: FieldInfo) -> str:
    if info.is_required():
        return "It is required."
    return "It is optional." if info.default is None else f"The default is `{_as_toml(info.default)}`."


def _as_toml(value: Any) -> str:
    if isinstance(value, dict) and value:
        return "{ " + ", ".join(f"{key} = {_as_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)
