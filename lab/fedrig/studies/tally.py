"""Reduces a run's events to the result that a study keeps."""

from collections import Counter

from fedrig.studies.records import Counts, Evaluation, Result
from fedrig_core.record import events


class Tally:
    """Listens to a run's events, and collects its scores, counts and labels round by round."""

    def __init__(self) -> None:
        self._evaluations: list[Evaluation] = []
        self._counts = Counts()
        self._population_labels: dict[str, float] = {}
        self._accepted_labels: list[float] = []
        self._noise_multipliers: list[float] = []
        self._online = 0
        self._outcomes: Counter[str] = Counter()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TaskEnded():
                self._outcomes[event.outcome] += 1
            case events.CohortSelected():
                self._online = event.online
            case events.RoundEnded():
                self._end_round(event)
            case events.Evaluated():
                scores = event.accuracy, event.weighted_accuracy, event.jain, event.loss, event.metrics
                self._evaluations.append(Evaluation(event.round, event.time_s, *scores))
            case events.RunCreated():
                self._population_labels = event.label_samples
                self._accepted_labels = [0.0] * len(event.label_samples)

    def _end_round(self, event: events.RoundEnded) -> None:
        counts, outcomes = self._counts, self._outcomes
        counts.online.append(self._online)
        counts.accepted.append(outcomes.pop("accepted", 0))
        counts.discarded.append(outcomes.pop("discarded", 0))
        counts.failed.append(outcomes.total())
        outcomes.clear()
        if (multiplier := event.diagnostics.get("true_noise_multiplier")) is not None:
            self._noise_multipliers.append(multiplier)
        for at, samples in enumerate(event.label_samples[: len(self._accepted_labels)]):
            self._accepted_labels[at] += samples

    def result(self, run_id: str, summary: dict[str, object], cpu_s: float) -> Result:
        totals = (round(samples, 2) for samples in self._accepted_labels)
        return Result(
            run_id=run_id,
            status="finished",
            summary=summary,
            evaluations=self._evaluations,
            counts=self._counts,
            accepted_labels=dict(zip(self._population_labels, totals, strict=True)),
            population_labels=self._population_labels,
            cpu_s=round(cpu_s, 2),
            true_noise_multiplier=min(self._noise_multipliers, default=None),
        )
