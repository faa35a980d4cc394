"""Condenses a run's events into the messages that static/run.js reads.

This runs beside the server's timing, so it does a few microseconds for a task, and the rest when a round has
closed and the clock stands still. It does the same whether or not a page is open.
"""

import math
import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

from pydantic_core import to_json

from fedrig_core.experiment.schema import DEFAULT_WORKERS
from fedrig_core.record import events, fidelity, link_fidelity
from fedrig_core.record.network_words import describe_means
from fedrig_core.record.population_words import describe_population
from fedrig_core.record.summary import Summary
from fedrig_server.dashboard.feed import Feed
from fedrig_server.dashboard.load_history import LoadHistory
from fedrig_server.dashboard.timelines import network_detail, rounds_that_fit, task_row

HELD_TIMELINE_BYTES = 24e6
_MOST_LOAD_WORK = 0.003  # the share of wall time that may go into keeping the live page's loads fresh
_MOST_PRIVACY_WORK = 0.02  # and into its epsilons
_TOTALS_EVERY_S = 0.05  # of wall time, in which the simulator closes dozens of rounds


@dataclass(slots=True)
class Tally:
    """Sums up the tasks of one class that ended in one way."""

    number: int
    device_class: str
    outcome: str
    cause: str | None
    last_round: int = 0
    tasks: int = 0
    samples: int = 0
    training_s: float = 0.0
    moved_bytes: int = 0
    energy_j: float | None = None


@dataclass(slots=True)
class _Worker:
    latest: events.WorkerHealth
    is_attached: bool = True
    mean_cpu_share: float = 0.0
    samples: int = 0
    peak_bytes: int = 0


class Digest:
    """Listens to a run's events, and keeps the page's feed up to date."""

    def __init__(self, held_timeline_bytes: float = HELD_TIMELINE_BYTES, is_live: bool = True) -> None:
        """Unless it `is_live`, no page sees the totals of each round, and the caller publishes the last."""
        self.feed, self._is_live = Feed(), is_live
        self.summary = Summary()
        self._loads, self._loads_due_s = LoadHistory(self.summary.loads), 0.0
        self._privacy_due_s = self._totals_due_s = 0.0
        self.timeline_bytes: dict[int, int] = {}  # by round
        self._held_bytes, self._most_held_bytes = 0, held_timeline_bytes
        self._opened_s = time.monotonic()
        self._tallies: dict[tuple[str, str, str | None], Tally] = {}
        self._label_samples: list[float] = []
        self._workers: dict[int | str, _Worker] = {}
        self._notices = 0
        self._cohort: events.CohortSelected | None = None
        self._rows: list[list[object]] = []
        self._ended: list[str] = []
        self._usable = self._accepted_late = 0  # of the round's updates
        self._buffer: int | None = None
        self._keeps_late_updates = False
        self._running: dict[int, events.CohortSelected] = {}  # by device, where late updates are kept
        self._open_round, self._opened_at_s = 1, 0.0
        self._marks: dict[int, list[events.TaskProgressed]] = {}

    def wall_s(self) -> float:
        """Now, on the clock that stamps the events."""
        return time.monotonic() - self._opened_s

    def __call__(self, event: events.Event) -> None:
        self.summary(event)
        if isinstance(event, events.TaskEnded):  # nearly every event is one, and `match` is slower
            self._add_task(event)
            return
        match event:
            case events.TaskProgressed():
                earlier = self._marks.get(event.device, [])
                if event.phase == "download":  # a task that is tried again starts afresh
                    began_s = event.stage_start_s or 0.0
                    earlier = [
                        mark for mark in earlier if mark.stage and (mark.stage_start_s or 0.0) < began_s
                    ]
                self._marks[event.device] = marks = [*earlier, event]
                self.feed.put("progress", marks, event.device)
                if self._buffer and not earlier:
                    self._publish_tasks_in_flight()
            case events.CohortSelected():
                self._publish_cohort(event)
            case events.RoundEnded():
                self._close_round(event)
            case events.Evaluated():
                scores = event.accuracy, event.weighted_accuracy, event.jain, event.loss
                row = event.round, event.time_s, *scores, event.accuracy_histogram, event.metrics
                self.feed.put("scores", row, event.round)
                self._pause(event)
            case events.WorkersSampled():
                self._sample_workers(event)
            case events.Notice():
                self._notices += 1
                self.feed.put("notice", event, self._notices)
            case events.RunCreated():
                self._opened_s = time.monotonic() - event.wall_s
                self.feed.put("created", event)
                self.feed.put("labels", list(event.label_samples.items()))  # JavaScript would sort the keys
                words = describe_population(event.experiment["population"], event.class_counts)
                self.feed.put("population_words", words)
                self.feed.put("expected_workers", _expected_workers(event.experiment))
                self.publish_totals()
            case events.RunResumed():
                self._opened_s = time.monotonic() - event.wall_s
                self._drop_marks(list(self._marks))
                self.feed.put("run_resumed", event)
            case events.RunStarted():
                self._start(event)
            case events.RunEnded():
                self._pause(event)
                self.publish_loads()
                self.publish_privacy()
                self.feed.put("run_ended", event)

    def publish_totals(self) -> None:
        figures = self.summary.quick_figures()
        link = figures["fidelity"]["link"]
        totals = {
            "summary": figures,
            "verdict_reason": fidelity.explain(figures["fidelity"]),
            "allowed_errors": (fidelity.MAX_ERROR_P50, fidelity.MAX_ERROR_P95),
            "link_findings": link_fidelity.findings(link) if link else [],
            "tallies": list(self._tallies.values()),
            "label_samples": self._label_samples,
        }
        self.feed.put("totals", totals)

    def publish_loads(self) -> None:
        began_s = time.monotonic()
        self.feed.put("loads", self._loads.message())
        self._loads_due_s = began_s + (time.monotonic() - began_s) / _MOST_LOAD_WORK

    def publish_privacy(self) -> None:
        if ledger := self.summary.privacy:
            began_s = time.monotonic()
            message = {"round": self._open_round - 1, "figures": ledger.figures()}
            self.feed.put("privacy", message | {"histogram": ledger.histogram()})
            self._privacy_due_s = began_s + (time.monotonic() - began_s) / _MOST_PRIVACY_WORK

    def _pause(self, event: events.Event) -> None:
        """The device clock stands at such an event, and the next selection window counts from the last."""
        is_simulated_round = isinstance(event, events.RoundEnded) and self.summary.loads.is_simulated
        if self._is_live and not (is_simulated_round and event.wall_s < self._totals_due_s):
            self.publish_totals()
            self._totals_due_s = event.wall_s + _TOTALS_EVERY_S
        self.feed.put("window_wall_s", event.wall_s)

    def _start(self, started: events.RunStarted) -> None:
        created = self.summary.created
        assert created is not None
        if (algorithm := created.experiment.get("algorithm", {})).get("name") == "fedbuff":
            started = replace(started, buffer_size=algorithm["buffer"])  # earlier releases did not record it
        self._buffer, self._keeps_late_updates = started.buffer_size, started.keeps_late_updates
        if started.boards:  # only now is it known what they hold
            self.feed.put("created", replace(created, class_samples=started.class_samples))
            self.feed.put("labels", list(zip(created.label_samples, started.label_samples, strict=True)))
        self._pause(started)
        self.feed.put("network_means", describe_means(asdict(started.network)))
        self.feed.put("run_started", started)

    def _publish_cohort(self, selected: events.CohortSelected) -> None:
        self._cohort = cohort = replace(selected, update_fraction=self._fraction_in_force(selected))
        if not self._keeps_late_updates:
            self.feed.put("cohort", cohort)
            return
        cohort.closes_on = cohort.closes_on or cohort.min_select  # what a round without a cohort wants
        self._running |= dict.fromkeys(cohort.devices, cohort)
        starts = [(each.round, each.time_s) for each in self._running.values()]
        self.feed.put("cohort", asdict(cohort) | {"devices": list(self._running), "starts": starts})

    def _fraction_in_force(self, cohort: events.CohortSelected) -> float:
        if cohort.update_fraction is not None:
            return cohort.update_fraction
        assert self.summary.created is not None
        experiment = self.summary.created.experiment  # the first release did not record it
        needs_everyone = experiment["algorithm"]["name"] == "fedpd_faithful"
        return 1.0 if needs_everyone else float(experiment["round"]["update_fraction"])

    def _add_task(self, task: events.TaskEnded) -> None:
        key = task.device_class, task.outcome, task.cause
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = Tally(len(self._tallies), *key)
            self._totals_due_s = 0.0  # a page needs it to read this round's rows
        tally.last_round = task.round
        tally.tasks += 1
        tally.samples += task.samples
        tally.training_s += task.measured.training_s
        tally.moved_bytes += task.downloaded_bytes + task.uploaded_bytes
        if task.energy_j is not None:
            tally.energy_j = (tally.energy_j or 0.0) + task.energy_j
        self._rows.append(row := task_row(task, tally.number))
        if task.network or task.missed_round or task.outcome == "late":
            row.append(network_detail(task, self.summary.late_updates.blame(task)))
            self._accepted_late += task.accepted_late
        self._ended.append(task.outcome)
        self._usable += task.outcome == "accepted" or task.cause == "round_failed"
        # The device may have begun its next task already.
        if (cohort := self._running.get(task.device)) and cohort.round == task.started_round:
            del self._running[task.device]
        if (marks := self._marks.get(task.device)) and marks[0].round == task.started_round:
            self._drop_marks([task.device])

    def _close_round(self, ended: events.RoundEnded) -> None:
        assert self._cohort is not None
        pairs = zip_longest(self._label_samples, ended.label_samples, fillvalue=0.0)
        self._label_samples = [so_far + more for so_far, more in pairs]
        self._pause(ended)  # first, since the rows refer to its tallies
        self._loads.end_s = ended.end_s
        if time.monotonic() >= self._loads_due_s:
            self.publish_loads()
        self._rows += ([device, None, cohort.round] for device, cohort in self._running.items())
        if self._rows:
            self._hold_timeline(ended.round)
        cohort = self._cohort
        times_s = [round(seconds, 3) for seconds in (ended.start_s, cohort.time_s, ended.end_s)]
        rules = cohort.deadline_s, cohort.update_fraction
        row = ended.round, *times_s, *rules, cohort.online, ended.failure, Counter(self._ended)
        late = (len(cohort.devices), self._accepted_late, len(self._running)) * self._keeps_late_updates
        self.feed.put("round", (*row, cohort.closes_on, self._usable, *late), ended.round)
        self._rows, self._ended, self._usable, self._accepted_late = [], [], 0, 0
        self._open_round, self._opened_at_s = ended.round + 1, ended.end_s
        if time.monotonic() >= self._privacy_due_s:
            self.publish_privacy()
        if not self._buffer:
            self._drop_marks([device for device in self._marks if device not in self._running])
        elif self._marks:
            self._publish_tasks_in_flight()
        for device, marks in self._marks.items():  # a page forgets them with each round, and these run on
            self.feed.put("progress", marks, device)

    def _drop_marks(self, devices: list[int]) -> None:
        for device in devices:
            del self._marks[device]
            self.feed.drop("progress", device)

    def _publish_tasks_in_flight(self) -> None:
        """They stand for the cohort, which a buffer records only when its round closes."""
        last = self._cohort
        cohort = {
            "round": self._open_round,
            "time_s": self._opened_at_s,
            "devices": sorted(self._marks),
            "online": last and last.online,
            "deadline_s": last and last.deadline_s,
            "update_fraction": 1.0,
            "closes_on": self._buffer,
        }
        self.feed.put("cohort", cohort)

    def _hold_timeline(self, number: int) -> None:
        # As text, which a page parses only for the round that it shows.
        size = self.feed.put("timeline", (number, to_json(self._rows, inf_nan_mode="null").decode()), number)
        self.timeline_bytes[number] = size
        self._held_bytes += size
        if self._held_bytes > self._most_held_bytes:
            kept = rounds_that_fit(self.timeline_bytes, self._most_held_bytes * 0.75)
            for each in self.timeline_bytes.keys() - kept:
                self._held_bytes -= self.timeline_bytes.pop(each)
                self.feed.drop("timeline", each)

    def _sample_workers(self, sample: events.WorkersSampled) -> None:
        for worker in self._workers.values():
            worker.is_attached = False
        for health in sample.workers:
            worker = self._workers.setdefault(health.board or health.worker, _Worker(health))
            worker.latest, worker.is_attached, worker.samples = health, True, worker.samples + 1
            worker.mean_cpu_share += (health.cpu_share - worker.mean_cpu_share) / worker.samples
            worker.peak_bytes = max(worker.peak_bytes, health.resident_bytes)
        self.feed.put("workers", {"attached": sample.attached, "each": list(self._workers.values())})


def _expected_workers(experiment: dict[str, Any]) -> int:
    fleet = experiment.get("fleet", {})
    emulated = (experiment["data"].get("devices") or math.inf) - len(fleet.get("boards", ()))
    return int(min(fleet.get("workers") or DEFAULT_WORKERS, emulated))
