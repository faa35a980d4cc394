"""What a replay takes from another run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fedrig_core.record import events


@dataclass(frozen=True)
class PastRound:
    selection: events.CohortSelected
    tasks: list[events.TaskEnded]  # only FedBuff's, which start at times of their own
    ending: events.RoundEnded


Script = Mapping[int, PastRound]


def script_of(history: Iterable[events.Event]) -> Script:
    """The rounds that the run completed."""
    script: dict[int, PastRound] = {}
    selection: events.CohortSelected | None = None
    tasks: list[events.TaskEnded] = []
    for event in history:
        if isinstance(event, events.CohortSelected):
            selection, tasks = event, []
        elif isinstance(event, events.TaskEnded) and event.started_round is not None:
            tasks.append(event)
        elif isinstance(event, events.RoundEnded) and selection is not None:
            script[event.round] = PastRound(selection, tasks, event)
    return script
