"""Turns a run's events into two tables. The columns are public: add some, but never change or remove one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig_core.record import events
from fedrig_core.record.blame import LateUpdates
from fedrig_core.record.privacy import PrivacyLedger, ledger_for

_OUTCOMES = get_args(events.Outcome)
_SUMMED = ("downloaded_bytes", "uploaded_bytes", "accepted_late")  # over a round's tasks
_MEASURED = tuple(f"{phase}_s" for phase in events.PHASES)
_INTENDED = tuple(f"intended_{name}" for name in _MEASURED)
_TASKS_AT_ONCE = 500  # few enough to stay in the processor's cache while each column is taken from them

ROUND_COLUMNS = {
    "round": "int64",
    **dict.fromkeys(("start_s", "end_s", "wall_time_s", "deadline_s"), "float64"),
    "succeeded": "bool",
    "failure": "string",
    **dict.fromkeys(("model_version", "online", "selected", *_OUTCOMES), "int64"),
    **dict.fromkeys(("downloaded_bytes", "uploaded_bytes"), "int64"),
    **dict.fromkeys(("energy_j", *events.SCORES), "float64"),
    "evaluated_devices": "Int64",
    "accepted_late": "int64",
    "epsilon": "float64",
}
TASK_COLUMNS = {
    **dict.fromkeys(("round", "device"), "int64"),
    **dict.fromkeys(("device_name", "device_class", "link", "outcome", "cause", "stopped_in"), "string"),
    **dict.fromkeys(("samples", "steps", "full_steps"), "int64"),
    "straggler": "bool",
    **dict.fromkeys(("start_s", "elapsed_s", "offline_s", *_MEASURED, *_INTENDED), "float64"),
    **dict.fromkeys(("downloaded_bytes", "uploaded_bytes"), "int64"),
    **dict.fromkeys(("energy_j", "speed"), "float64"),
    "worker": "Int64",
    "task_id": "string",
    **dict.fromkeys(("attempt", "model_version", "started_round"), "int64"),
    "loss_rms": "float64",
    **dict.fromkeys(("blame", "bottleneck"), "string"),
    "epsilon": "float64",
    "lost_in": "string",
}


class Tables:
    """Listens to a run's events, and builds a table of its rounds and a table of its tasks."""

    def __init__(self) -> None:
        self._rounds: dict[int, dict[str, Any]] = defaultdict(dict)
        self._new_tasks: list[events.TaskEnded] = []  # that are not in the columns yet
        self._task_columns: dict[str, list[NDArray[Any]]] = {name: [] for name in TASK_COLUMNS}
        self._device_names: Sequence[str] = ()
        self._labels: Sequence[str] = ()
        self._late_updates = LateUpdates()
        self._zero_wall_s = self._wall_time_s = 0.0
        self._privacy: PrivacyLedger | None = None
        self._tasks_of: Counter[int] = Counter()  # by device

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TaskEnded):
            self._add_task(event)
            return
        if self._privacy:
            self._privacy(event)
        match event:
            case events.RunCreated():
                self._device_names, self._labels = event.device_names, list(event.label_samples)
                self._privacy = ledger_for(event)
            case events.RunStarted():  # again after a resume, whose wait does not count
                self._zero_wall_s = event.wall_s - self._wall_time_s
            case events.CohortSelected():
                self._rounds[event.round] = {
                    "online": event.online,
                    "selected": len(event.devices),
                    "deadline_s": event.deadline_s,
                    **dict.fromkeys((*_OUTCOMES, *_SUMMED), 0),
                }
            case events.RoundEnded():
                self._end_round(event)
            case events.Evaluated():
                self._wall_time_s = event.wall_s - self._zero_wall_s
                self._rounds[event.round] |= _fields(event, *events.SCORES, "evaluated_devices")
                self._rounds[event.round] |= {f"metrics.{name}": each for name, each in event.metrics.items()}

    def rounds(self) -> pd.DataFrame:
        """Returns `Run.rounds`. The manual's reference shows the rest of this docstring.

        It has a row for each round that has ended.

        - `round`: The round's number, from 1.
        - `start_s`, `end_s`: When its selection window began, and when it closed.
        - `wall_time_s`: The wall time from the first round's start to this round's end.
        - `deadline_s`: Its deadline.
        - `succeeded`, `failure`: Whether it succeeded, and if not, why.
        - `model_version`: The number of rounds that have succeeded so far.
        - `online`, `selected`: The devices that were online when the window ended, and those that were
          chosen. Under a buffer, `selected` counts the tasks that the round judged.
        - `accepted`, `late`, `offline`, `rejected`, `discarded`, `lost`: Its tasks by outcome. They add up to
          `selected` unless late updates are kept, when a task counts in the round that judged it.
        - `accepted_late`: How many of the accepted updates had missed an earlier round.
        - `downloaded_bytes`, `uploaded_bytes`: The sums over its tasks.
        - `energy_j`: An estimate of its tasks' energy. It is missing unless every task's class has watts.
        - `accuracy`, `weighted_accuracy`, `jain`, `loss`, `evaluated_devices`: The scores as in the summary,
          for a round that was evaluated.
        - `epsilon`: The run's epsilon so far. It is missing without differential privacy, and infinite
          without noise.
        - `metrics.NAME`: One of the workload's own metrics.
        - `diagnostics.NAME`: A figure that the algorithm or one of its parts logged.
        - `label_samples.LABEL`: The samples of that label behind the accepted updates, where labels are
          counted.
        """
        return _table([row for row in self._rounds.values() if "end_s" in row], ROUND_COLUMNS)

    def tasks(self) -> pd.DataFrame:
        """Returns `Run.tasks`. The manual's reference shows the rest of this docstring.

        It has a row for each device that a round selected.

        - `round`, `started_round`: The round that judged the task, and the one in which it began. They differ
          only under a buffer or with late updates kept.
        - `device`, `device_name`: The device's number, from 0, and its name if the data gives one.
        - `device_class`, `link`: The names of its class and its link.
        - `outcome`, `cause`: How the task ended, and why.
        - `stopped_in`: The phase in which it was stopped, if its update did not arrive.
        - `blame`: For a late update, [what made it late](#what-made-an-update-late).
        - `bottleneck`: The bottleneck that held the task back longest, whether or not it was late.
        - `samples`: The samples that the device uses in an epoch.
        - `steps`, `full_steps`: The training steps that the task was to take, and those of the full work.
        - `straggler`: Whether `population.stragglers` slowed it.
        - `start_s`, `elapsed_s`, `offline_s`: When it began, how long it ran, and how much of that time it
          was offline.
        - `download_s`, `training_s`, `upload_s`: Its time online in each phase, as far as it got. Workers
          measure these times, and the simulator computes them.
        - `intended_download_s`, `intended_training_s`, `intended_upload_s`: What each whole phase was meant
          to take. They are missing for a real board.
        - `downloaded_bytes`, `uploaded_bytes`: The bytes of arrays that arrived.
        - `energy_j`: An estimate of its energy, if its class has watts.
        - `speed`, `worker`: In a networked run, the task's speed and the worker that played it.
        - `task_id`, `attempt`: The task's name, and which attempt at it this was, from 1.
        - `model_version`: The version of the model that it started from.
        - `loss_rms`: The root mean square of its samples' losses, if the selector reads losses.
        - `epsilon`: Its device's epsilon, with this task counted.
        - `lost_in`: The stage of secure aggregation in which its device dropped out. After `unmask`, its
          update still counts.
        """
        self._store_new_tasks()
        columns = self._task_columns
        return pd.DataFrame(
            {
                name: pd.Series(np.concatenate(columns[name]), dtype=kind)
                for name, kind in TASK_COLUMNS.items()
            }
        )

    def _add_task(self, task: events.TaskEnded) -> None:
        self._new_tasks.append(task)
        if len(self._new_tasks) == _TASKS_AT_ONCE:
            self._store_new_tasks()
        row = self._rounds[task.round]
        row[task.outcome] = row.get(task.outcome, 0) + 1
        for name in _SUMMED:
            row[name] = row.get(name, 0) + getattr(task, name)
        # Unknown if any task's is: a sum over some of the classes would pass for the whole.
        so_far_j = row.get("energy_j", 0.0)
        row["energy_j"] = None if so_far_j is None or task.energy_j is None else so_far_j + task.energy_j

    def _store_new_tasks(self) -> None:
        tasks, names, self._new_tasks = self._new_tasks, self._device_names, []
        computed: dict[str, list[Any]] = {
            "started_round": [task.origin_round for task in tasks],
            "device_name": [names[task.device] if names else None for task in tasks],
            "offline_s": [
                sum(returns_s - leaves_s for leaves_s, returns_s in task.outages) if task.outages else 0.0
                for task in tasks
            ],
            "blame": [*map(self._late_updates.blame, tasks)],
            "bottleneck": [task.network and task.network.bottleneck for task in tasks],
            "epsilon": [self._privacy and self._epsilon_after(task, self._privacy) for task in tasks],
            "lost_in": [task.lost_in if task.stages else None for task in tasks],
        }
        measured, intended = [task.measured for task in tasks], [task.intended for task in tasks]
        for name, intended_name in zip(_MEASURED, _INTENDED, strict=True):
            computed[name] = [*map(attrgetter(name), measured)]
            pairs = zip(tasks, map(attrgetter(name), intended), strict=True)
            computed[intended_name] = [None if task.is_real else seconds for task, seconds in pairs]
        for name, kind in TASK_COLUMNS.items():
            values = computed[name] if name in computed else map(attrgetter(name), tasks)
            stored_kind = object if kind in ("string", "Int64") else kind  # NumPy's have no missing value
            self._task_columns[name].append(np.fromiter(values, stored_kind, len(tasks)))

    def _epsilon_after(self, task: events.TaskEnded, ledger: PrivacyLedger) -> float:
        self._tasks_of[task.device] += 1
        return ledger.epsilon_of(self._tasks_of[task.device])

    def _end_round(self, ended: events.RoundEnded) -> None:
        self._wall_time_s = ended.wall_s - self._zero_wall_s
        self._late_updates.end_round(ended)
        samples = ended.label_samples or [0.0] * len(self._labels)
        self._rounds[ended.round] |= {
            **_fields(ended, "round", "start_s", "end_s", "failure", "model_version"),
            "wall_time_s": round(self._wall_time_s, 4),
            "succeeded": ended.failure is None,
            "epsilon": self._privacy and self._privacy.epsilon(),
            **{f"diagnostics.{name}": value for name, value in ended.diagnostics.items()},
            **{f"label_samples.{label}": count for label, count in zip(self._labels, samples, strict=False)},
        }


def _fields(event: events.Event, *names: str) -> dict[str, Any]:
    return {name: getattr(event, name) for name in names}


def _table(rows: list[dict[str, Any]], fixed: dict[str, str]) -> pd.DataFrame:
    """Builds a table with the `fixed` columns, followed by those that this run named itself."""
    own = dict.fromkeys((name for row in rows for name in row if name not in fixed), "float64")
    kinds = fixed | {name: own[name] for name in sorted(own, key=lambda name: name.partition(".")[0])}
    return pd.DataFrame(
        {name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in kinds.items()}
    )
