"""What every way of playing rounds shares: their order, checkpoints, evaluation, and the record."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache

from fedrig_core.devices.task import Report, Task
from fedrig_core.learning.evaluation import Scores
from fedrig_core.learning.weights import Weights
from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_server.checkpoint import Progress
from fedrig_server.federation import Federation
from fedrig_server.interrupts import Abandoned, stop_if_interrupted, uninterrupted
from fedrig_server.resuming import Checkpoints
from fedrig_server.rounds import protocol
from fedrig_server.rounds.interfaces import Fleet
from fedrig_server.rounds.script import Script

Score = Callable[[int], Scores | None]  # evaluates after a round, for a learner that does so itself


class RoundLoop(ABC):
    def __init__(
        self,
        federation: Federation,
        fleet: Fleet,
        current_model: Callable[[], Weights],
        log: EventLog,
        checkpoints: Checkpoints,
        script: Script | None = None,
        score: Score | None = None,
    ) -> None:
        self._federation = federation
        self._experiment = federation.experiment
        self._fleet = fleet
        self._current_model = current_model
        self._log = log
        self._script = script
        self._last_round = self._experiment.rounds if script is None else len(script)
        self._score = score or self._score_on_fleet
        self._checkpoints = checkpoints
        self._progress = checkpoints.start
        self._now_s, self._model_version = self._progress.now_s, self._progress.model_version
        self._untrained = cache(lambda: fleet.evaluate(federation.initial_model))
        self._scored: tuple[int, Scores | None] = (-1, None)

    def run(self) -> None:
        last = self._last_round
        self._fleet.start_at(self._now_s)
        try:
            while True:
                # A checkpoint comes before its round's evaluation, so a resumed run starts with that.
                done = self._progress.round
                if done and (done % self._experiment.evaluate_every == 0 or done == last):
                    self._evaluate(done)
                if done == last:
                    return
                stop_if_interrupted()
                self._play(done + 1)
                self._checkpoints.save(self._progress)
        except Abandoned:
            raise
        except KeyboardInterrupt:
            with uninterrupted():
                self._checkpoints.save(self._progress, at_once=True)
            raise

    @abstractmethod
    def _play(self, round_number: int) -> None:
        """It ends with `_close`."""

    def _succeed(
        self, ending: events.RoundEnded, accepted: Sequence[Task], diagnostics: dict[str, float]
    ) -> None:
        ending.failure, ending.diagnostics = None, diagnostics
        ending.label_samples = self._federation.label_samples([task.job.device for task in accepted])
        ending.model_version = self._model_version = self._model_version + 1

    def _close(self, *before: events.Event, ending: events.RoundEnded) -> None:
        self._log.record(*before, ending)
        self._progress = Progress(ending.round, self._now_s, self._model_version, self._log.size_bytes)

    def _evaluate(self, round_number: int) -> None:
        if scores := self._score(round_number):
            diverged = self._federation.has_diverged(scores, self._untrained)
            self._log.record(
                events.Evaluated(round=round_number, time_s=self._now_s, diverged=diverged, **asdict(scores))
            )

    def _score_on_fleet(self, round_number: int) -> Scores | None:
        if self._scored[0] != self._model_version:
            self._scored = self._model_version, self._fleet.evaluate(self._current_model())
        return self._scored[1]

    def _ending(
        self, round_number: int, start_s: float, failure: events.RoundFailure | None
    ) -> events.RoundEnded:
        return events.RoundEnded(
            round=round_number,
            start_s=start_s,
            end_s=self._now_s,
            failure=failure,
            model_version=self._model_version,
        )

    def _task_event(self, report: Report, outcome: events.Outcome, cause: str | None) -> events.TaskEnded:
        task, population = report.task, self._federation.population
        device, elapsed_s = task.job.device, report.elapsed_s
        measured, watts = report.measured, population.classes[population.class_of[device]].watts
        return events.TaskEnded(
            round=task.job.round_number,
            task_id=task.id,
            attempt=task.attempt,
            model_version=task.model_version,
            device=device,
            device_class=population.class_of[device],
            link=population.link_of[device],
            samples=self._federation.samples_used(device),
            steps=task.job.steps,
            full_steps=task.full_steps,
            straggler=task.straggler,
            outcome=outcome,
            cause=cause,
            start_s=task.start_s,
            elapsed_s=elapsed_s,
            outages=_until(task.outages.spans, elapsed_s),
            intended=task.intended,
            measured=measured,
            stopped_in=protocol.stopped_in(report),
            meant_to_arrive=task.meant_to_arrive,
            downloaded_bytes=report.downloaded_bytes,
            uploaded_bytes=report.uploaded_bytes,
            transfers_are_modelled=not task.link.needs_netem,
            speed=report.speed,
            worker=report.worker,
            cpu=report.cpu,
            is_real=task.is_real,
            energy_j=watts.joules(measured) if watts else None,
        )


def _until(spans: Sequence[tuple[float, float]], end_s: float) -> tuple[tuple[float, float], ...]:
    if not spans:
        return ()
    return tuple((leaves_s, min(returns_s, end_s)) for leaves_s, returns_s in spans if leaves_s < end_s)
