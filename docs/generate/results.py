"""Makes the page of a run's summary keys, events, metrics and table columns."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_type_hints

from docs.generate.docstrings import attribute_docstrings, required
from docs.generate.markdown import document, one_line, table
from fedrig import tracking
from fedrig.api.tables import Tables
from fedrig.studies.report.comparison import write_comparison_sheets
from fedrig.studies.report.sheets import write_sheets
from fedrig_core.record import blame, events, traffic
from fedrig_core.record.fidelity import Fidelity
from fedrig_core.record.link_fidelity import LinkFidelity
from fedrig_core.record.privacy import PrivacyLedger
from fedrig_core.record.stages import StageTotals
from fedrig_core.record.summary import Summary
from fedrig_server.metrics import Metrics

_ENTRY = re.compile(r"((?:`[^`]+`(?:, )?)+): (\S.*)")  # such as "`start_s`, `end_s`: When it ..."

_OPENING = """
This page lists every figure that fedrig records. [Files](files.md) says where they are stored, and
[Read the results](../guides/results.md) shows how to use them. Times are device seconds, unless a name says
`wall`. [Rounds](../concepts/rounds.md) explains the outcomes and their causes.
"""
_SUMMARY = "A run writes these keys to `summary.json`. In Python they are in `run.summary`."
_TABLES = """
`run.rounds` and `run.tasks` are pandas tables, which `fedrig report` also writes as CSV files. A value that
the run did not record is missing, and never zero. Later releases may add columns, so choose them by name.
"""
_STUDIES = """
A study's report writes these files under `exports/`. Accuracies and shares are fractions.
[Statistics](../concepts/statistics.md) explains how the figures are computed.
"""
_EVENTS = """
Each line of `events.jsonl` is a JSON object. Its field `event` gives its kind, and `wall_s` gives the wall
seconds since the log was opened. Later releases may add kinds and fields.
"""
_METRICS = """
A networked run serves these at `/metrics` on the dashboard's port. Durations are device seconds, and a
round's tasks are counted when it closes. A gauge that has no value yet is NaN. No metric is labelled by
device, and the metrics of workers leave boards out. Where tasks outlast their round, a load waits until the
tasks of its time have been judged, but for no longer than three deadlines.

For example, this query gives the mean training time of each class:

```text
fedrig_training_duration_seconds_sum / fedrig_training_duration_seconds_count
```
"""


def page() -> str:
    kinds = get_args(events.Event)
    return document(
        "Summary keys, tables, events and metrics",
        "the descriptions in the code that computes each figure",
        _OPENING,
        *("## The summary", _SUMMARY, _explanation(Summary.figures)),
        *("### Fidelity", _explanation(Fidelity.figures)),
        *("### The checks of real links", _explanation(LinkFidelity.link_figures)),
        *("### Differential privacy", _explanation(PrivacyLedger.figures)),
        *("### Secure aggregation", _explanation(StageTotals.figures)),
        *("### What made an update late", _explanation(blame)),
        *("### The server's peak traffic", _explanation(traffic)),
        *("## A run's tables", _TABLES),
        *("### The table of rounds", _explanation(Tables.rounds, "Column")),
        *("### The table of tasks", _explanation(Tables.tasks, "Column")),
        *("## A study's tables", _STUDIES),
        *(_explanation(each, "Column") for each in (write_sheets, write_comparison_sheets)),
        *("## Events", _EVENTS),
        *(_record(f"`{kind.__dataclass_fields__['event'].default}`", kind) for kind in kinds),
        "## Objects inside events",
        *(_record(each.__name__, each) for each in _inner_records(kinds)),
        *("## Prometheus metrics", _METRICS, _metrics()),
        *("## MLflow and TensorBoard", _explanation(tracking, "Figure")),
    )


def described_names(owner: Any) -> set[str]:
    """Returns the keys or columns that have an entry in the docstring of a function or a module."""
    lists = filter(None, map(_entries, _paragraphs(owner)))
    return {name.strip("`") for entries in lists for names, _ in entries for name in names.split(", ")}


def _paragraphs(owner: Any) -> list[str]:
    """Returns a docstring without its first paragraph, which is for those who read the code."""
    rest = required(owner.__doc__, owner.__name__).partition("\n\n")[2]
    return required(rest, owner.__name__).split("\n\n")


def _entries(paragraph: str) -> list[tuple[str, str]]:
    """Returns the names and the meaning of each item of a list, and nothing for any other paragraph."""
    entries = []
    for item in re.split(r"^- ", paragraph, flags=re.MULTILINE)[1:]:
        entry = _ENTRY.fullmatch(one_line(item))
        meaning = required(entry and entry[2], f"The item '{one_line(item)}'")
        assert entry
        entries.append((entry[1], meaning))
    return entries


def _explanation(owner: Any, heading: str = "Key") -> str:
    """Returns the part of a docstring that is for users, with each list as a table."""
    return "\n\n".join(
        table([heading, "Meaning"], entries) if (entries := _entries(paragraph)) else paragraph
        for paragraph in _paragraphs(owner)
    )


def _records_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type) and is_dataclass(annotation):
        yield annotation
    for inner in get_args(annotation):
        yield from _records_in(inner)


def _inner_records(kinds: tuple[type, ...]) -> list[type]:
    found = list(kinds)
    for record in found:  # which grows, so that the records inside those are found too
        inner = (each for hint in get_type_hints(record).values() for each in _records_in(hint))
        found += [each for each in dict.fromkeys(inner) if each not in found]
    return sorted(found[len(kinds) :], key=lambda record: record.__name__)


def _record(title: str, record: type) -> str:
    docstrings, hints = attribute_docstrings(record), get_type_hints(record)

    def meaning(name: str) -> str:
        links = "".join(f" See {_link_to(each)}." for each in _records_in(hints[name]))
        return required(docstrings.get(name), f"{record.__name__}.{name}") + links

    names = [each.name for each in fields(record) if each.name not in ("event", "wall_s")]
    rows = [(f"`{name}`", meaning(name)) for name in names]
    is_written = not str(record.__doc__).startswith(f"{record.__name__}(")  # else `dataclass` made it up
    description = required(record.__doc__ if is_written else None, record.__name__)
    return f"### {title}\n\n{description}\n\n{table(['Field', 'Meaning'], rows)}"


def _link_to(record: type) -> str:
    kind = next((each for each in fields(record) if each.name == "event"), None)
    return (
        f"[`{kind.default}`](#{kind.default})" if kind else f"[{record.__name__}](#{record.__name__.lower()})"
    )


def _metrics() -> str:
    rows = []
    # The registry's public samples show no label until one has been used.
    collectors: list[Any] = [*Metrics().registry._collector_to_names]
    for collector in collectors:
        (metric,) = collector.describe()
        name = metric.name + "_total" * (metric.type == "counter")
        labels = ", ".join(f"`{label}`" for label in collector._labelnames)
        meaning = required(metric.documentation, name) + (labels and f" Labelled by {labels}.")
        rows.append((f"`{name}`", metric.type, meaning))
    return table(["Metric", "Type", "Meaning"], rows)
