"""Builds `summary.json` from a run's events alone."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args

from fedrig_core.record import events
from fedrig_core.record.blame import Blame, LateUpdates
from fedrig_core.record.fidelity import Fidelity
from fedrig_core.record.privacy import PrivacyLedger, is_private, ledger_for
from fedrig_core.record.stages import StageTotals
from fedrig_core.record.traffic import Loads, shared_links

FORMAT = 1
FILE_NAME, REPORT_NAME, MODEL_NAME = "summary.json", "report.html", "model.safetensors"
_COUNTS = ("interrupted_tasks", "partial_updates", "accepted_late", "downloaded_bytes", "uploaded_bytes")
_MEANS = tuple(each.name for each in fields(events.NetworkMeans))
_ENFORCED = tuple(each.name for each in fields(events.Enforcement))
# The keys that choose a part: the value that goes without saying, and the words for any other.
_PARTS = {
    ("algorithm", "combiner"): ("mean", "{} combiner"),
    ("algorithm", "server_optimizer"): (None, "server {}"),
    ("round", "selection"): ("uniform", "{} selector"),
    ("round", "schedule"): ("cohorts", "{}"),
    ("round", "late_updates"): ("drop", "late updates"),
    ("algorithm", "staleness"): ("polynomial", "{} staleness"),
}


def method_label(created: events.RunCreated) -> str:
    """Names the algorithm and the parts that are added to it, as in "FedAvg + server yogi + buffer"."""
    words = [created.algorithm_label]
    for (table, key), (default, wording) in _PARTS.items():
        if (name := created.experiment.get(table, {}).get(key)) not in (None, default):
            words.append(wording.format(name.rpartition("/")[2].rpartition(":")[2]))
    if is_private(created):
        words.append("clipping" if created.experiment["privacy"].get("noise_multiplier") == 0 else "DP")
    if created.experiment.get("privacy", {}).get("secure_aggregation"):
        words.append("SecAgg+")
    return " + ".join(words)


class Summary:
    """Listens to events, and can give the figures so far at any time."""

    def __init__(self, history: Iterable[events.Event] = ()) -> None:
        self.fidelity, self.loads, self.late_updates = Fidelity(), Loads(), LateUpdates()
        self.created: events.RunCreated | None = None
        self.started: events.RunStarted | None = None
        self.privacy: PrivacyLedger | None = None
        self._last_round: events.RoundEnded | None = None
        self._evaluated: events.Evaluated | None = None
        self._ended: events.RunEnded | None = None
        self._rounds: Counter[str | None] = Counter()
        self._outcomes = dict.fromkeys(get_args(events.Outcome), 0)
        self._causes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._blamed = dict.fromkeys(get_args(Blame), 0)
        self._blamed_bottlenecks: Counter[str] = Counter()
        self._energy_j: dict[str, float] = {}
        self._warnings: list[str] = []
        self._last_wall_s = self._earlier_wall_s = 0.0
        self._resumes = 0
        self._stages = StageTotals()
        self._corrupt: frozenset[int] = frozenset()
        self._sound = self._unsound = 0  # of this round's honest updates
        self._corrupt_updates = 0  # that this round has accepted
        self._updates_diverge = False
        for event in history:
            self(event)

    def __call__(self, event: events.Event) -> None:
        if self.privacy:
            self.privacy(event)
        match event:
            case events.TaskEnded():
                self._add_task(event)
            case events.AttemptSetAside():
                self.fidelity.add_set_aside(event.tasks)
            case events.CohortSelected():
                self.fidelity.lost_workers |= event.missing_workers > 0
                if self._last_round:  # only now, so that other listeners could still read that round's loads
                    self.loads.settle(self._last_round.settled_s)
            case events.RoundEnded():
                self.late_updates.end_round(event)
                self.fidelity.clock_jumped |= event.clock_jumped
                self._rounds[event.failure] += 1
                self._stages.add(event)
                self._last_round, self._last_wall_s = event, event.wall_s
                self._judge_updates(event)
            case events.Evaluated():
                self._evaluated, self._last_wall_s = event, event.wall_s
            case events.RunCreated():
                self.created, self._corrupt = event, frozenset(event.corrupt_devices)
                self.loads.links, self.privacy = shared_links(event), ledger_for(event)
            case events.RunResumed():
                self._resumes += 1
            case events.RunStarted():
                self._earlier_wall_s = self._wall_time_s()
                self.started, self._last_wall_s = event, event.wall_s
                self.loads.is_simulated = event.fleet == "simulated"
            case events.Notice(level="warning"):
                self._warnings.append(event.text)
            case events.RunEnded():
                self._ended = event

    @property
    def diverged(self) -> bool:
        return self._updates_diverge or (self._evaluated is not None and self._evaluated.diverged)

    def _wall_time_s(self) -> float:
        """Returns the wall time of the rounds, without the waits for a fleet after each resume."""
        return self._earlier_wall_s + self._last_wall_s - self.started.wall_s if self.started else 0.0

    def _judge_updates(self, ended: events.RoundEnded) -> None:
        """A private run accepts updates that are not finite, as zeros, and only counts them."""
        zeroed = ended.diagnostics.get("not_finite_updates", 0) if self.privacy else 0
        zeroed = max(0, zeroed - self._corrupt_updates)
        unsound, sound = self._unsound + zeroed, self._sound - zeroed
        if unsound or not ended.failure:  # a round that has failed may check none
            self._updates_diverge = unsound > sound
        self._sound = self._unsound = self._corrupt_updates = 0

    def _add_task(self, task: events.TaskEnded) -> None:
        if task.device in self._corrupt:
            self._corrupt_updates += task.outcome == "accepted"
        elif task.cause == "not_finite" and task.stopped_in is None:
            self._unsound += 1
        elif task.cause != "stale" and task.stopped_in is None:
            self._sound += 1
        self.fidelity.add(task)
        self.loads.add(task)
        self._outcomes[task.outcome] += 1
        if task.cause:
            self._causes[task.outcome][task.cause] += 1
        if task.energy_j is not None:
            self._energy_j[task.device_class] = self._energy_j.get(task.device_class, 0.0) + task.energy_j
        self._counts["downloaded_bytes"] += task.downloaded_bytes
        self._counts["uploaded_bytes"] += task.uploaded_bytes
        for each in task.timed_tasks:
            if each.outages or each.cause == "dropped":
                self._counts["interrupted_tasks"] += 1
                break
        if task.steps < task.full_steps and task.outcome == "accepted":
            self._counts["partial_updates"] += 1
        if task.missed_round or task.outcome == "late":
            self._add_late_task(task)

    def _add_late_task(self, task: events.TaskEnded) -> None:
        self._counts["accepted_late"] += task.accepted_late
        self._blamed[blame := self.late_updates.blame(task)] += 1
        if blame == "shared_link":
            assert task.network is not None and task.network.bottleneck is not None
            self._blamed_bottlenecks[task.network.bottleneck] += 1

    def figures(self) -> dict[str, Any]:
        """Returns the content of `summary.json`. The manual's reference shows the rest of this docstring.

        These keys say what ran, and how it ended.

        - `format`, `fedrig_version`: The versions of the summary's format and of the fedrig that began the
          run.
        - `status`, `error`: The status is `finished`, `interrupted` or `failed`. The error says why a run
          failed.
        - `diverged`: True if the last test loss is not finite, or is above both 10 and ten times the
          untrained model's. It is also true if most of the honest updates that were last checked are not
          finite.
        - `resumes`: How often the run was resumed.
        - `task`: The workload's name.
        - `algorithm`: The algorithm's name.
        - `method`: The algorithm with every part that is not the default, such as `FedAvg + server yogi +
          buffer`. Pages and figures use it as the run's title.
        - `fleet`, `workers`: The fleet is `simulated`, `live` or `pooled`, and has this many workers. A
          run on a SuperLink counts as `simulated`.
        - `speed`: Device seconds per wall second at the start. Each task records its own.
        - `replay_of`: The run whose round starts and cohorts a replay took, or null.
        - `device_time_s`, `wall_time_s`: The time from the first round's start to the last round's end.
        - `warnings`: Every warning that the run showed.

        The scores are those of the last evaluation, on the devices' own test data. A score that the run lacks
        is null.

        - `accuracy`: The mean of the devices' accuracies, as a fraction.
        - `weighted_accuracy`: The accuracy over all test samples.
        - `jain`: Jain's fairness index of the devices' accuracies. It is 1 if they are all equal.
        - `loss`: The mean test loss, or null if that is not finite.
        - `metrics`: The workload's own metrics, by name, where they are finite.
        - `evaluated_devices`: How many devices have test data.
        - `evaluated_round`: The round after which they were scored. An interrupted run's model may be newer.
        - `model_sha256`: A digest of the saved model's tensors, with their names, in name order.

        These keys count rounds, tasks and bytes.

        - `rounds_succeeded`, `rounds_failed`: The number of rounds that ended each way.
        - `round_failures`: The failed rounds by reason.
        - `outcomes`, `causes`: The number of tasks with each outcome, and within each outcome by cause.
        - `interrupted_tasks`: The tasks during which the device went offline.
        - `partial_updates`: The accepted updates with less than full work.
        - `accepted_late`: The accepted updates that missed their own round and joined a later one.
        - `late_blame`: The late updates by [what made them late](#what-made-an-update-late).
        - `late_by_bottleneck`: Those that a shared link made late, by the bottleneck's name.
        - `downloaded_bytes`, `uploaded_bytes`: The bytes of arrays that arrived, including those of lost
          tasks. A compressed update counts as it was sent.
        - `server_peak_mbps`: What the server `sent` and `received` in [its busiest
          second](#the-servers-peak-traffic).
        - `server_limit_mbps`: For `sent` and `received`, the lowest rate of the bottlenecks that every device
          shares, or null.
        - `estimated_energy_j`: An estimate of the joules that each class used, for the classes that have
          watts.
        - `privacy`: The figures of [differential privacy](#differential-privacy), or null without it.
        - `secure_aggregation`: The figures of [secure aggregation](#secure-aggregation), or null without it.

        These keys say how the devices were emulated, and on what software.

        - `step_time_is_estimate`: True unless each class's profile has a measured step time for this very
          workload.
        - `step_time_estimates`: A [StepEstimate](#stepestimate) for each class that is estimated by operator.
        - `trace_assignment`: Whether devices got the availability trace's rows `by_name` or they were
          `drawn`. It is null without a trace.
        - `enforcement`: How processors and links were slowed: see [Enforcement](#enforcement).
        - `network`: How links were shared and delayed: see [NetworkMeans](#networkmeans).
        - `fidelity`: How well the run [kept to its intended times](#fidelity).
        - `environment`: The server's system and processor, its versions of fedrig, Python, PyTorch, NumPy,
          Flower and gRPC, and on Linux its TCP settings. It is empty for a run of 0.1.0.
        - `packages`: The versions of the other packages that your own code or Flower app uses.
        - `worker_environments`: For each kind of worker or board, the values in which it differs from
          `environment`.
        - `data_sha256`: A digest of the samples in use for CIFAR-10, FEMNIST, CelebA, Shakespeare, Reddit and
          the activity workloads, and otherwise null.
        """
        return (
            self.quick_figures() | self.loads.figures() | {"privacy": self.privacy and self.privacy.figures()}
        )

    def quick_figures(self) -> dict[str, Any]:
        """Returns all but the server's peak traffic and the epsilons, which are too slow for every round."""
        created, started, ended, scores = self.created, self.started, self._ended, self._evaluated
        assert created is not None
        failures = {reason: count for reason, count in self._rounds.items() if reason}
        return {
            "format": FORMAT,
            "fedrig_version": created.fedrig_version,
            "status": ended.status if ended else "interrupted",
            "error": ended and ended.error,
            "diverged": self.diverged,
            "resumes": self._resumes,
            "task": created.experiment["task"],
            "algorithm": created.algorithm_label,
            "method": method_label(created),
            "fleet": started and started.fleet,
            "replay_of": created.replay_of,
            "workers": started and started.workers,
            "speed": started and started.speed,
            "rounds_succeeded": self._rounds[None],
            "rounds_failed": sum(failures.values()),
            "round_failures": failures,
            "outcomes": dict(self._outcomes),
            "causes": {outcome: dict(causes) for outcome, causes in self._causes.items()},
            **self._counts,
            "late_blame": dict(self._blamed),
            "late_by_bottleneck": dict(self._blamed_bottlenecks),
            "secure_aggregation": self._stages.figures(),
            "estimated_energy_j": dict(self._energy_j),
            **{name: getattr(scores, name, None) for name in events.SCORES},
            "metrics": scores.metrics if scores else {},
            "evaluated_devices": scores.evaluated_devices if scores else 0,
            "evaluated_round": scores and scores.round,
            "device_time_s": self._last_round.end_s if self._last_round else 0.0,
            "wall_time_s": round(self._wall_time_s(), 4),
            "model_sha256": ended and ended.model_sha256,
            "step_time_is_estimate": created.step_time_is_estimate,
            "step_time_estimates": {name: asdict(each) for name, each in created.step_time_estimates.items()},
            "trace_assignment": created.trace_assignment,
            "enforcement": {
                name: getattr(started.enforcement, name) if started else "none" for name in _ENFORCED
            },
            "network": {name: started and getattr(started.network, name) for name in _MEANS},
            "fidelity": self.fidelity.figures(started.sustainable_speed if started else None),
            "environment": created.environment,
            "packages": created.packages,
            "worker_environments": started.worker_environments if started else [],
            "data_sha256": created.data_sha256,
            "warnings": self._warnings,
        }


def is_finished(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / FILE_NAME).read_bytes())["status"] == "finished")
    except (OSError, ValueError, KeyError):
        return False


def has_all_results(folder: Path) -> bool:
    """Returns whether the run has finished and written its report, which is the last that it writes."""
    return (folder / REPORT_NAME).exists() and is_finished(folder)
