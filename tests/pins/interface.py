"""Lists what programs may rely on, one line for each name, argument or default."""

import dataclasses
import inspect

from pydantic import BaseModel
from typer.main import get_command

import fedrig
from fedrig import cli
from fedrig.api.tables import ROUND_COLUMNS, TASK_COLUMNS
from fedrig_core.experiment.schema import Experiment
from fedrig_server.metrics import Metrics


def public_interface():
    lines = [*_python(), *_commands(get_command(cli.app), "fedrig"), *_keys(Experiment, ""), *_metrics()]
    lines += [f"column rounds.{name}" for name in ROUND_COLUMNS]
    return sorted({*lines, *(f"column tasks.{name}" for name in TASK_COLUMNS)})


def _python():
    for name in fedrig.__all__:
        value = getattr(fedrig, name)
        yield f"python {name}"
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            yield from _arguments(name, value)
        if inspect.isclass(value) and not issubclass(value, Exception):
            for member in (each for each in dir(value) if not each.startswith("_")):
                yield f"python {name}.{member}"
                if inspect.isfunction(method := getattr(value, member)):
                    yield from _arguments(f"{name}.{member}", method)


def _arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is not each.KEYWORD_ONLY:
            yield f"python {name}({each.name}) is argument {place}"
        is_plain = isinstance(each.default, str | int | float | None)
        yield f"python {name}({each.name}{f'={each.default!r}' if is_plain else ''})"


def _commands(group, prefix):
    for each in group.params:
        yield from (f"command {prefix} {flag}" for flag in each.opts if flag.startswith("-"))
    for name, command in getattr(group, "commands", {}).items():
        if not command.hidden:
            yield f"command {prefix} {name}"
            yield from _commands(command, f"{prefix} {name}")


def _keys(table, prefix):
    for name, field in table.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")
        else:
            yield f"key {prefix}{name}" + ("" if field.is_required() else f" = {field.default!r}")


def _metrics():
    for metric in Metrics().registry.collect():
        yield f"metric {metric.name} {metric.type}"
        for sample in metric.samples:
            yield f"metric {sample.name} by {', '.join(sorted(sample.labels)) or 'nothing'}"
