"""Writes the table of the largest inputs, from the constants that enforce them."""

from typing import Any

from docs.generate.markdown import document, table
from fedrig.launch import processes
from fedrig.studies import definition, design
from fedrig.traces import entries, json_file, pickle_file
from fedrig_core import seeds, userfiles
from fedrig_core.csvfiles import table as csv_table
from fedrig_core.data import table_columns, table_encoding, table_roles
from fedrig_core.devices import outage_finder
from fedrig_core.experiment.schema import Experiment
from fedrig_core.links.files import formats as link_formats
from fedrig_core.links.files import recording
from fedrig_core.traces import csv_file, csv_times, recipe
from fedrig_core.user_code import flower_app, source

_OPENING = (
    "Input past one of these limits ends the command with exit status 2 and a message that names the limit."
)
_CLOSING = """
fedrig checks a file's size and an experiment's keys before anything runs. It checks a round's limits when
that round comes, and counts a file's contents as it reads them.

## What your machine limits

- Each worker and each of a sweep's `--jobs` is a process. fedrig starts at most one for each {process_mb} MB
  of memory.
- The server needs up to five open files for each worker, and refuses the run if `ulimit -Hn` does not allow
  that.
- A run is refused if its updates and device state may not fit on the disk. So is generating Synthetic's data.
- A remote worker has two minutes to send or fetch a device's state, or an hour for a Flower app.
- Input within the limits can still need more memory than you have. fedrig says so if the system refuses it
  memory, but Linux may kill the process instead.
"""


def page() -> str:
    rows = [
        ("" if place else subject, counted, f"{int(limit):,}")
        for subject, limits in _limits().items()
        for place, (counted, limit) in enumerate(limits.items())
    ]
    limits_table = table(("Input", "What is counted", "Limit"), rows)
    closing = _CLOSING.format(process_mb=processes.LEAST_PROCESS_BYTES // 10**6)
    return document("Limits", "the limits in the code", _OPENING, limits_table, closing)


def _limits() -> dict[str, dict[str, float]]:
    keys = (
        *("data.devices", "rounds", "training.epochs", "training.batch_size", "round.window_s"),
        *("round.deadline_s", "population.start_s", "fleet.workers"),
    )
    return {
        "Any TOML file": {
            "Bytes": userfiles.MAX_TOML_BYTES,
            "Levels of tables, lists and dotted keys": userfiles.MAX_TOML_DEPTH,
        },
        "An experiment": {
            **{f"`{key}`": _largest(Experiment, key) for key in keys},
            "Files in `population.profiles`": _largest(Experiment, "population.profiles"),
        },
        "A round": {
            f"Outages that its tasks meet, beyond the first {outage_finder._FEW_OUTAGES} of each": (
                outage_finder.MAX_OUTAGES_PER_ROUND
            ),
            "Samples times epochs, in one task or in the tasks that the simulator trains together": (
                seeds.MAX_SHUFFLED_SAMPLES
            ),
        },
        "A study": {
            "Runs, over all its experiments": design.MOST_TRIALS,
            "Factors": definition.MOST_FACTORS,
        },
        "Your Python file": {"Bytes": source.MAX_SOURCE_BYTES},
        "A Flower app": {"Bytes": flower_app.MAX_APP_BYTES, "Files": flower_app.MAX_APP_FILES},
        "Any CSV file": {"Characters in a line": csv_table.MAX_LINE_LENGTH},
        "A CSV workload": {
            "Bytes": table_columns.MAX_TABLE_BYTES,
            "Columns": table_roles.MAX_COLUMNS,
            "Cells": table_columns.MAX_CELLS,
            "Values, once each category is a column": table_encoding.MAX_VALUES,
            "Classes": table_encoding.MAX_CLASSES,
            "Categories in a column": table_encoding.MAX_CATEGORIES,
        },
        "An availability trace in CSV": {
            "Bytes": csv_file.MAX_CSV_BYTES,
            "Seconds of a time or a period": csv_times.MAX_TIME_S,
        },
        "A trace in JSON": {
            "Bytes": json_file.MAX_JSON_BYTES,
            "Characters for one device": json_file.MAX_MEMBER_CHARACTERS,
            "Levels": json_file.MAX_DEPTH,
        },
        "A trace in a pickle": {
            "Bytes": pickle_file.MAX_PICKLE_BYTES,
            "Instructions": pickle_file.MAX_INSTRUCTIONS,
            "Groups open at once": pickle_file.MAX_OPEN_GROUPS,
        },
        "A trace in JSON or a pickle": {"Devices": entries.MAX_DEVICES, "Intervals": entries.MAX_INTERVALS},
        "A trace's recipe": {
            **{f"`{key}`": _largest(recipe.Recipe, key) for key in ("traces", "period_s")},
            "Sessions": recipe.MAX_SESSIONS,
            "Sessions that one trace has room for": recipe.MAX_SESSIONS_PER_TRACE,
        },
        "A link trace": {"Bytes": link_formats.MAX_BYTES, "Rows": recording.MAX_STEPS},
    }


def _largest(model: Any, key: str) -> float:
    """Returns the most that the schema which validates `key` allows."""
    *sections, name = key.split(".")
    for section in sections:
        model = model.model_fields[section].annotation
    schema = model.model_json_schema()["properties"][name]
    schema = schema.get("anyOf", [schema])[0]
    return float(schema.get("maximum") or schema["maxItems"])
