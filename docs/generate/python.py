"""Makes the page of the Python API, from the names in `fedrig.__all__`."""

import ast
import inspect
import sys
from collections.abc import Iterator
from importlib import import_module
from textwrap import dedent
from types import ModuleType
from typing import Any, get_origin

import fedrig
from docs.generate.docstrings import attribute_docstrings, required
from docs.generate.markdown import document, table

_GROUPS = {
    "Running and reading": ("run", "load_run", "Run", "FedrigError", "InputError", "__version__"),
    "Workloads": ("Task",),
    "Algorithms": ("FedAvg", "Weights", "Broadcast", "LocalProblem", "Trained", "Reply", "Update", "State"),
    "Selectors": ("Selector", "Observation", "SelectionContext"),
    "The server's parts": ("Combiner", "WeightedMove", "StalenessRule", "ServerOptimizer", "Context"),
}
_OPENING = """
These are all the public names of the package `fedrig`. Every other module is internal.
[Read the results](../guides/results.md) has an example of running from Python, and
[Summary keys, tables, events and metrics](results.md) explains what a run returns. To bring your own code,
start from the guides to [a model](../guides/own-model.md), [an algorithm](../guides/own-algorithm.md) and
[a selector](../guides/selector.md).
"""
# The classes that hooks are given, and that nobody needs to import.
_GIVEN_TYPES = {
    "AlgorithmSettings": """
Has an attribute for each key of [`[algorithm]`](experiment-keys.md#algorithm), such as `settings.mu`.
""",
    "Coverage": """
Says which values a device has trained, where classes train slices of the model.

| Attribute | Meaning |
|---|---|
| `trained: Weights` | True for each value that the device has trained. The reply has no move in the others. |
| `population_share: Tensor` | For each parameter, the share of the population's weight that trains it. |
""",
}
_INTERNAL = ("FedAvg.combines_itself", "Reply.is_finite")  # only fedrig itself calls these
_LINE_LENGTH = 100


def page() -> str:
    listed = [name for names in _GROUPS.values() for name in names]
    if unplaced := set(listed) ^ set(fedrig.__all__):
        raise LookupError(f"_GROUPS and fedrig.__all__ differ in {', '.join(sorted(unplaced))}.")
    blocks = []
    for title, names in _GROUPS.items():
        blocks += [f"## {title}", *(block for name in names for block in _entry(name))]
    blocks += ["## Other types", "Your code is given objects of these classes, and never has to import them."]
    blocks += [block for name, text in _GIVEN_TYPES.items() for block in (f"### `{name}`", text)]
    return document("The Python API", "the code's signatures and docstrings", _OPENING, *blocks)


def _entry(name: str) -> Iterator[str]:
    value = getattr(fedrig, name)
    yield f"### `fedrig.{name}`"
    if inspect.isfunction(value):
        yield from _function(_definition(value), name)
    elif inspect.isclass(value):
        yield from _class(value)
    else:
        home = import_module(fedrig._HOMES.get(name, "fedrig_core"))
        yield required(attribute_docstrings(home).get(name), name)


def _definition(value: Any) -> Any:
    """Returns the `ast.ClassDef` of a class, or the `ast.FunctionDef` of a function."""
    definition = ast.parse(dedent(inspect.getsource(value))).body[0]
    return _AliasExpander(sys.modules[value.__module__]).visit(definition)


class _AliasExpander(ast.NodeTransformer):
    """Replaces each of fedrig's private type aliases by what it stands for, in the code of one module."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in fedrig.__all__ or not get_origin(alias := vars(self._module).get(node.id)):
            return node
        for statement in ast.parse(inspect.getsource(self._module)).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == node.id:
                    return self.visit(value)
                case ast.ImportFrom(module=str(home)) if home.startswith("fedrig"):
                    if vars(module := import_module(home)).get(node.id) is alias:
                        return _AliasExpander(module).visit(node)
        return node


def _class(kind: type) -> Iterator[str]:
    name, definition = kind.__name__, _definition(kind)
    yield required(ast.get_docstring(definition), name)
    for base in kind.__bases__:
        if base.__name__ in fedrig.__all__:
            yield f"It is a subclass of [`fedrig.{base.__name__}`](#fedrig{base.__name__.lower()})."
    yield from _attributes(kind, definition)
    for method in definition.body:
        if isinstance(method, ast.FunctionDef) and _is_public(name, method.name):
            yield f"#### `{name}.{method.name}`"
            yield from _function(method, f"{name}.{method.name}")


def _is_public(owner: str, member: str) -> bool:
    return not member.startswith("_") and f"{owner}.{member}" not in _INTERNAL


def _attributes(kind: type, definition: ast.ClassDef) -> Iterator[str]:
    """Yields a table, or a section for each attribute if some description is too long for a cell."""
    owner, docstrings, found = kind.__name__, attribute_docstrings(kind), []
    for each in definition.body:
        if isinstance(each, ast.AnnAssign) and _is_public(owner, name := ast.unparse(each.target)):
            default = _default(each.value)
            declaration = f"{name}: {_type(each.annotation)}" + (default and f" = {default}")
            found.append((name, declaration, required(docstrings.get(name), f"{owner}.{name}")))
    if any("\n\n" in text for *_, text in found):
        for name, declaration, text in found:
            yield from (f"#### `{owner}.{name}`", f"```python\n{declaration}\n```", text)
    elif found:
        yield table(["Attribute", "Meaning"], [(f"`{declaration}`", text) for _, declaration, text in found])


def _default(value: ast.expr | None) -> str:
    match value:
        case None:
            return ""
        case ast.Call(func=ast.Name(id="field"), keywords=keywords):
            given = {each.arg: ast.unparse(each.value) for each in keywords}
            factory = given.get("default_factory")
            return given.get("default") or ("{}" if factory == "dict" else f"{factory}()" if factory else "")
    return _source(value)


def _type(annotation: ast.expr) -> str:
    match annotation:
        case ast.Constant(value=str(quoted)):
            return quoted
        case ast.Subscript(value=ast.Name(id="ClassVar"), slice=inner):
            return _type(inner)
    return _source(annotation)


def _source(node: ast.expr) -> str:
    """Returns an expression with double quotes, as the formatter writes it."""
    return ast.unparse(node).replace("'", '"')


def _function(definition: ast.FunctionDef, name: str) -> Iterator[str]:
    """Yields the signature, with its private aliases expanded, and then the docstring."""
    assert definition.returns
    arguments = definition.args
    missing = [None] * (len(arguments.args) - len(arguments.defaults))
    parts = [*map(_parameter, arguments.args, [*missing, *arguments.defaults])]
    if arguments.kwonlyargs:
        parts += ["*", *map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)]
    opening, closing = f"def {definition.name}(", f") -> {_type(definition.returns)}"
    signature = opening + ", ".join(parts) + closing
    if len(signature) > _LINE_LENGTH:
        signature = "\n".join([opening, *(f"    {part}," for part in parts), closing])
    decorators = "".join(f"@{ast.unparse(each)}\n" for each in definition.decorator_list)
    yield f"```python\n{decorators}{signature}\n```"
    yield required(ast.get_docstring(definition), name)


def _parameter(argument: ast.arg, default: ast.expr | None) -> str:
    annotation = f": {_type(argument.annotation)}" if argument.annotation else ""
    return argument.arg + annotation + (f" = {_source(default)}" if default else "")
