"""Runs the experiment's selector, and tells it what a real server would have seen."""

from pathlib import Path

from fedrig_core import seeds
from fedrig_core.context import Context
from fedrig_core.data.partition import Indices
from fedrig_core.record import events
from fedrig_core.selection.oort import Oort
from fedrig_server.federation import Federation


class Selection:
    """Chooses the devices that get a task. It listens to the event log, so a resumed run teaches it again."""

    def __init__(self, federation: Federation, work_dir: Path) -> None:
        experiment = federation.experiment
        self._oort = Oort(experiment, federation.population) if experiment.round.selection == "oort" else None

    @property
    def follows_log(self) -> bool:
        """Whether it needs the events, which a resumed run has to read again for it."""
        return self._oort is not None

    def __call__(self, event: events.Event) -> None:
        if self._oort:
            self._oort(event)

    def select(self, candidates: Indices, count: int, time_s: float, context: Context) -> list[int]:
        """Returns up to `count` of the candidates, in device order. `count` is from 1 to their number."""
        if self._oort:
            return self._oort.select(context.round, candidates)
        return seeds.lowest_draws(context.seed, "selection", context.round, candidates, count)

    def flush(self) -> None:
        """Makes what a resume needs durable. It is called before each checkpoint."""
