"""Runs the experiment's selector, and tells it what a real server would have seen."""

import reprlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np

from fedrig_core.context import Context
from fedrig_core.data.partition import Indices
from fedrig_core.experiment.schema import Experiment
from fedrig_core.record import events
from fedrig_core.record.selector_choice import ChoiceCount
from fedrig_core.selection.lookup import build_selector
from fedrig_core.selection.selector import Observation, SelectionContext
from fedrig_core.selection.uniform import Uniform
from fedrig_core.selection.user_selector import UserSelector
from fedrig_server.checkpoint import Resumable, SavedState
from fedrig_server.engine.participations import Participations
from fedrig_server.engine.selection_calls import Call, CallRecord
from fedrig_server.federation import Federation

_CHOICES = "selector_choices"


class Selection(Resumable):
    """Chooses the devices that get a task. It listens to the event log, so a resumed run teaches it again."""

    def __init__(self, federation: Federation, work_dir: Path) -> None:
        self._experiment = experiment = federation.experiment
        self._selector = build_selector(experiment)
        held = federation.population.train_counts
        used = np.minimum(held, experiment.training.max_samples or held)
        self._samples = None if experiment.has_flower_app else used
        self._classes = np.array(federation.population.class_of, dtype=object)
        self._shapes = federation.layout.shapes
        self._ended: list[events.TaskEnded] = []  # in the round that is closing
        self._round = self._calls = 0  # the round of the last call, and how many calls it has had
        self._own = self._selector if isinstance(self._selector, UserSelector) else None
        self._record = CallRecord(work_dir, len(held)) if self._own and experiment.can_resume else None
        most = experiment.privacy.max_participations
        self._participations = Participations(len(held), most) if most else None
        # The log does not say which devices were busy at a call, so a checkpoint holds this count.
        self._choices = None if isinstance(self._selector, Uniform) else ChoiceCount()
        self._had_choice: bool | None = None  # in the open round, if the selector has been asked in it

    @property
    def follows_log(self) -> bool:
        """Whether it needs the events, which a resumed run has to read again for it."""
        return self._participations is not None or not isinstance(self._selector, Uniform)

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TaskEnded):
            self._ended.append(event)
        elif isinstance(event, events.RoundEnded):
            if self._participations:
                self._participations.end_round()
            if self._choices and self._had_choice is not None:
                self._choices.add_round(self._had_choice)
            self._had_choice = None
            for call in self._record.end_round() if self._record else ():
                self._repeat(call, event.round)
            ended, self._ended = self._ended, []
            with self._own.running("observe", event.round) if self._own else nullcontext():
                for task in ended:
                    self._selector.observe(_observation(self._experiment, task, _closed_s(task, event)))

    def eligible(self, online: Indices) -> Indices:
        """Leaves out the devices that have reached `privacy.max_participations`, and so check in no more."""
        return self._participations.eligible(online) if self._participations else online

    def select(self, candidates: Indices, count: int, time_s: float, context: Context) -> list[int]:
        """Returns up to `count` of the candidates, in device order. `count` is from 1 to their number."""
        answer = self._ask(candidates, count, time_s, context.round, context.model_version)
        if self._record:
            self._record.add(Call(candidates, count, time_s, context.model_version, list(answer)))
        if self._participations:
            self._participations.add(answer)
        self._had_choice = self._had_choice or len(answer) < len(candidates)
        return answer

    def warning(self) -> str | None:
        """Returns a warning for the run's end if its selector has had hardly any choice."""
        return self._choices.warning(self._experiment) if self._choices else None

    def save(self) -> SavedState:
        """Makes the recorded calls durable. The checkpoint itself holds none of a selector's state."""
        if self._record:
            self._record.flush()
        saved = SavedState(facts={_CHOICES: asdict(self._choices)} if self._choices else {})
        return saved | self._participations.save() if self._participations else saved

    def restore(self, saved: SavedState) -> None:
        # An earlier release kept no count, and one of only the later rounds would mislead.
        self._choices = ChoiceCount(**saved.facts[_CHOICES]) if _CHOICES in saved.facts else None
        if self._participations:
            self._participations.restore(saved)

    def _ask(self, online: Indices, count: int, time_s: float, round_number: int, version: int) -> list[int]:
        earlier = self._calls if round_number == self._round else 0
        self._round, self._calls = round_number, earlier + 1
        context = SelectionContext(
            seed=self._experiment.seed,
            round=round_number,
            model_version=version,
            shapes=self._shapes,
            time_s=float(time_s),
            deadline_s=self._experiment.cutoff_s(round_number),
            call=earlier,
            classes=self._classes,
            samples=self._samples,
        )
        # fedrig's own selectors take the array as it is, since a list of a million devices is slow to make.
        return list(self._selector.select(cast(Sequence[int], online), int(count), context))

    def _repeat(self, call: Call, round_number: int) -> None:
        answer = self._ask(call.candidates, call.count, call.time_s, round_number, call.model_version)
        if self._own and answer != call.answer:
            self._own.refuse(
                round_number,
                f"select chose {reprlib.repr(call.answer)} before the run stopped, and now chooses "
                f"{reprlib.repr(answer)}, so the run cannot be resumed. A selector should depend only on "
                "its arguments and its observations, and not on the clock or on a generator without a seed",
            )


def _closed_s(task: events.TaskEnded, ended: events.RoundEnded) -> float:
    """Returns the close of the task's round, or under secure aggregation that of the task's stage."""
    return next((stage.end_s for stage in ended.stages if stage.end_s > task.start_s), ended.end_s)


def _observation(experiment: Experiment, task: events.TaskEnded, closed_s: float) -> Observation:
    """Returns what a server knows of a task at `closed_s`, when it stops waiting for it."""
    started_round, arrived = task.origin_round, task.stopped_in is None
    deadline_s, elapsed_s = experiment.cutoff_s(started_round), task.elapsed_s
    # A device that drops out does so unseen, unless there is no deadline and the server has to be told.
    if not arrived and deadline_s is not None and task.cause not in events.CUT_OFF_CAUSES:
        ended_with_round = task.started_round is None and closed_s < task.start_s + deadline_s
        waits_for_close = ended_with_round or experiment.round.late_updates == "keep"
        elapsed_s = closed_s - task.start_s if waits_for_close else deadline_s
    return Observation(
        device=task.device,
        device_class=task.device_class,
        round=task.round,
        started_round=started_round,
        outcome=task.outcome,
        cause=None if task.outcome == "offline" else task.cause,
        arrived=arrived,
        elapsed_s=float(elapsed_s),
        deadline_s=deadline_s,
        samples=task.samples,
        steps=task.steps if arrived else 0,  # a device may have cut its work, foreseeing an outage
        loss=None if experiment.privacy.clip else task.loss_rms,
    )
