"""Compares two runs task by task, for `fedrig compare`."""

import json
from collections import Counter
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from rich.table import Table
from rich.text import Text

from fedrig.dotted_keys import flatten
from fedrig.terminal import plain_console, printable, say
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.net.garbage import no_collections
from fedrig_core.record.events import SCORES, TaskEnded
from fedrig_core.record.log import read_events
from fedrig_core.record.summary import MODEL_NAME, Summary

_SIDE_BY_SIDE = (
    *("method", "status", "fleet", "replay_of", "rounds_succeeded", "rounds_failed"),
    *("outcomes.accepted", "outcomes.late", "outcomes.offline", "outcomes.rejected", "outcomes.discarded"),
    *("accepted_late", "interrupted_tasks", *SCORES),
    *("server_peak_mbps.sent", "server_peak_mbps.received"),
    *("device_time_s", "wall_time_s", "fidelity.trustworthy"),
)
_OF_PRIVATE_RUNS = ("privacy.epsilon", "privacy.delta")


class _Task(NamedTuple):
    """Holds what is compared of a task. A long run's whole events would fill hundreds of megabytes."""

    round: int
    steps: int
    outcome: str
    stopped_in: str | None
    elapsed_s: float


@dataclass(frozen=True)
class _Run:
    folder: Path
    experiment: dict[str, Any]
    figures: dict[str, Any]
    tasks: dict[tuple[int, int], _Task]  # by the round that started them, and device


@no_collections()
def compare_runs(first: Path, second: Path) -> dict[str, Any]:
    a, b = _read(first), _read(second)
    pairs = [(task, b.tasks[key]) for key, task in a.tasks.items() if key in b.tasks]
    # A task that was stopped lasts until its deadline in both runs, which would flatter the agreement.
    timed = [(x, y) for x, y in pairs if not x.stopped_in and not y.stopped_in]
    differences = [abs(x.elapsed_s / y.elapsed_s - 1) for x, y in timed]
    disagreements = Counter(f"{x.outcome} in A, {y.outcome} in B" for x, y in pairs if x.outcome != y.outcome)
    keys = sorted(a.experiment.keys() | b.experiment.keys())
    shown = *_SIDE_BY_SIDE, *(key for key in _OF_PRIVATE_RUNS if key in a.figures or key in b.figures)
    return {
        "runs": {key: [a.figures.get(key), b.figures.get(key)] for key in shown},
        "differing_keys": {
            key: [a.experiment.get(key), b.experiment.get(key)]
            for key in keys
            if a.experiment.get(key) != b.experiment.get(key) and _is_of_the_experiment(key)
        },
        "tasks": [len(a.tasks), len(b.tasks)],
        "matched_tasks": len(pairs),
        "outcome_agreement": 1 - disagreements.total() / len(pairs) if pairs else None,
        "disagreements": dict(disagreements),
        "timed_tasks": len(timed),
        "task_time_difference_p50": float(np.median(differences)) if timed else None,
        "task_time_difference_p95": float(np.percentile(differences, 95)) if timed else None,
        "same_updates_accepted": _accepted(a) == _accepted(b),
        "largest_weight_difference": _largest_weight_difference(a, b),
    }


def _is_of_the_experiment(key: str) -> bool:
    """Returns False for the keys that only say what runs the devices."""
    return not key.startswith("fleet.") or key == "fleet.congestion_control"


def show_comparison(first: Path, second: Path, as_json: bool) -> None:
    found = compare_runs(first, second)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    say(f"A is {first}, and B is {second}.")
    table = Table("", "A", "B", box=None)
    for key, values in (found["differing_keys"] | found["runs"]).items():
        table.add_row(Text(printable(key)), *(Text(printable(_shown(value))) for value in values))
    plain_console().print(table, "")
    if found["differing_keys"]:
        say(f"These are different experiments: see {', '.join(found['differing_keys'])}.", "yellow")
    for line in _task_lines(found):
        say(line)


def _task_lines(found: dict[str, Any]) -> list[str]:
    lines = [f"{found['matched_tasks']:,} tasks have the same round and device in both."]
    if found["matched_tasks"] < max(found["tasks"]) and not found["differing_keys"]:
        lines.append(
            "Measured round lengths shift later rounds. To match every task: fedrig run --on sim --replay A"
        )
    if any(found["runs"]["replay_of"]):
        lines.append("A replay copies its round starts, so the runs' device times agree by construction.")
    if found["matched_tasks"]:
        details = "".join(f"; {count} {kind}" for kind, count in found["disagreements"].items())
        lines.append(f"Their outcomes agree in {found['outcome_agreement']:.1%}{details}.")
    if found["timed_tasks"]:
        lines.append(
            f"The {found['timed_tasks']:,} that arrived in both differ in time by "
            f"{found['task_time_difference_p50']:.2%} at the median, and "
            f"{found['task_time_difference_p95']:.2%} at the 95th percentile."
        )
    if found["largest_weight_difference"] is not None:
        which = "The same" if found["same_updates_accepted"] else "Different"
        lines.append(
            f"{which} updates were accepted, "
            f"and no weight differs by more than {found['largest_weight_difference']:.2g}."
        )
    return lines


def _read(folder: Path) -> _Run:
    summary, tasks, compared = Summary(), {}, attrgetter(*_Task._fields)
    for event in read_events(folder):
        summary(event)
        if isinstance(event, TaskEnded):
            tasks[event.origin_round, event.device] = _Task._make(compared(event))
    if summary.created is None:
        raise InputError(f"{folder} holds no run: its event log does not begin with one.")
    return _Run(
        folder,
        flatten({**_with_defaults(summary.created.experiment), "inputs": summary.created.input_sha256}),
        flatten(summary.figures()),
        tasks,
    )


def _with_defaults(experiment: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that an earlier release's run lacks. That run behaved as their defaults do."""
    defaults = Experiment(task="digits").model_dump(exclude_none=True)
    tables = {name: keys for name, keys in defaults.items() if isinstance(keys, dict)}
    return defaults | experiment | {name: keys | experiment.get(name, {}) for name, keys in tables.items()}


def _accepted(run: _Run) -> set[tuple[int, ...]]:
    return {(*key, task.round, task.steps) for key, task in run.tasks.items() if task.outcome == "accepted"}


def _largest_weight_difference(a: _Run, b: _Run) -> float | None:
    """Returns the largest difference of any weight, or None unless both runs saved models of one shape."""
    paths = [run.folder / MODEL_NAME for run in (a, b)]
    if not all(path.is_file() for path in paths):
        return None
    try:
        x, y = (safetensors.numpy.load_file(path) for path in paths)
    except safetensors.SafetensorError as error:
        raise InputError(f"{paths[0]} or {paths[1]} is damaged: {error}.") from error
    if {name: each.shape for name, each in x.items()} != {name: each.shape for name, each in y.items()}:
        return None
    return max(float(np.abs(x[name].astype(np.float64) - y[name]).max()) for name in x)


def _shown(value: object) -> str:
    if isinstance(value, float) and 0 < abs(value) < 1e-4:  # such as a delta
        return f"{value:g}"
    if isinstance(value, float):
        return f"{value:,.4f}".rstrip("0").rstrip(".")
    return "-" if value is None else str(value)
