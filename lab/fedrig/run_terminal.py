"""Shows a run in the terminal: its plan, a line for each round, and its summary."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from fedrig.terminal import duration, plain_console, printable, progress_bar, rate, size
from fedrig_core.plurals import counted
from fedrig_core.record import events
from fedrig_core.record.fidelity import explain
from fedrig_core.record.network_words import describe_means, remark_on_peak
from fedrig_core.record.privacy import ledger_for
from fedrig_core.record.summary import method_label

_FAILURES = {
    "too_few_online": "failed: too few online",
    "too_few_updates": "failed: too few updates",
    "state_reset": "failed: state was reset",
    "too_few_shares": "failed: too few shares",
}
_BLAMED = {"device": "the device itself", "own_link": "the device's own link", "shared_link": "a shared link"}
_LOSSES = ("late", "offline", "rejected", "discarded", "lost")
ESTIMATED_STEP_TIMES = (
    "Step times are estimates, since a device class was not timed on this workload, model and batch size. "
    "'fedrig profile' measures them."
)
_APP_STEP_TIMES = "Step times are estimates: the app's CPU time here, multiplied by each class's slowdown."


class Terminal:
    """Listens to a run's events, and prints a line for each round above a progress bar."""

    def __init__(self) -> None:
        self._console = plain_console()
        self._is_terminal = self._console.is_terminal
        self._progress = progress_bar(self._console)
        self._bar = self._progress.add_task("rounds", start=False)
        self._experiment: dict[str, Any] = {}
        self._classes_without_watts: set[str] = set()
        self._online = self._running = 0
        self._keeps_late_updates = False
        self._ended: list[events.TaskEnded] = []  # in the round that is closing
        self._held_line: str | None = None  # a round's line, while its evaluation runs

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TaskEnded):  # nearly every event is one, and `match` is slower
            self._ended.append(event)
            return
        match event:
            case events.CohortSelected():
                self._release_line()
                self._online = event.online
                self._running += len(event.devices)
            case events.RoundEnded():
                self._end_round(event)
            case events.Evaluated():
                self._release_line(f"  {_score(event)}")
            case events.Notice():
                is_warning = event.level == "warning"
                self.say(("Warning: " if is_warning else "") + event.text, "yellow" if is_warning else None)
            case events.RunCreated():
                self._introduce(event)
            case events.RunStarted():
                self._start(event)
            case events.RunEnded():
                self._release_line()
                if self._progress.live.is_started:
                    self._progress.stop()

    def show_summary(self, figures: dict[str, Any], folder: Path | str) -> None:
        outcomes, device_s, wall_s = figures["outcomes"], figures["device_time_s"], figures["wall_time_s"]
        rows = {
            "rounds": f"{figures['rounds_succeeded']} succeeded, {figures['rounds_failed']} failed",
            "tasks": ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
            or "none",
            "time": f"{duration(device_s)} on the devices, {duration(wall_s)} on the wall",
            "traffic": f"{size(figures['downloaded_bytes'])} down, {size(figures['uploaded_bytes'])} up",
            **_network_rows(figures),
        }
        if late := figures["accepted_late"]:
            rows["tasks"] += f"; {late:,} of the accepted came late"
        if figures["accuracy"] is not None:
            jain = "none" if figures["jain"] is None else f"{figures['jain']:.3f}"
            rows["accuracy"] = (
                f"{_percent(figures['accuracy'])} over devices, {_percent(figures['weighted_accuracy'])} "
                f"over samples, Jain's index {jain} (round {figures['evaluated_round']})"
            )
        elif figures["loss"] is not None:
            rows["loss"] = f"{figures['loss']:.4g} (round {figures['evaluated_round']})"
        if privacy := figures.get("privacy"):
            rows |= _privacy_rows(privacy)
        if secure := figures.get("secure_aggregation"):
            lost = ", ".join(f"{each['dropouts']:,} in {name}" for name, each in secure["stages"].items())
            rows["dropouts"] = f"{lost}; restarts of the set-up: {secure['restarts']:,}"
        if figures["diverged"]:
            rows["training"] = "DIVERGED. Try a lower learning rate."
        if figures["metrics"]:
            rows["metrics"] = ", ".join(f"{name} {value:.4g}" for name, value in figures["metrics"].items())
        if energy_j := figures["estimated_energy_j"]:
            by_class = ", ".join(f"{name} {joules:,.0f} J" for name, joules in energy_j.items())
            rows["energy"] = f"an estimated {sum(energy_j.values()):,.0f} J: {by_class}"
            if left_out := sorted(self._classes_without_watts):
                rows["energy"] += f"; this leaves out {', '.join(left_out)}, whose power draw is not known"
        if figures["fidelity"]["trustworthy"] is not None:
            rows["limits"] = "CPU by {cpu}, links by {link}".format(**figures["enforcement"])
            if figures["enforcement"]["cpu"] == "cgroup":
                share = figures["fidelity"]["cgroup_share"] or 0
                rows["limits"] += f"; quotas did {share:.0%} of the slowing"
            verdict = "trustworthy" if figures["fidelity"]["trustworthy"] else "NOT trustworthy"
            rows["fidelity"] = f"{verdict}: {explain(figures['fidelity'])}"
        if predicted := (fidelity := figures["fidelity"])["transfers_predicted"]:
            rows["predicted"] = (
                f"the simulator was off by {fidelity['prediction_error_p50']:.1%} at the median and "
                f"{fidelity['prediction_error_p90']:.1%} at the 90th percentile, over {predicted:,} transfers"
            )
        rows["results"] = str(folder)
        self.say("")
        self.say(f"Run {figures['status']}", "bold")
        for name, text in rows.items():
            self.say(f"  {name:<9} {text}", "red" if text.startswith(("NOT", "DIVERGED")) else None)

    def _introduce(self, event: events.RunCreated) -> None:
        self._experiment = experiment = event.experiment
        classes = ", ".join(f"{n:,} of class {name}" for name, n in event.class_counts.items() if n)
        task = experiment["task"].rpartition("/")[2].partition(":")[0]  # of an own task, its file's name
        model = "" if experiment.get("model") in (None, "own") else f"{experiment['model']}, "
        self.say(
            f"{method_label(event)} on {task} ({model}"
            f"{size(event.model_bytes)}), scenario {experiment['population']['scenario']}, "
            f"{experiment['data']['devices']:,} devices: {classes}",
            "bold",
        )
        if event.step_time_is_estimate:
            self.say(_APP_STEP_TIMES if experiment.get("model") == "app" else ESTIMATED_STEP_TIMES)
        if (ledger := ledger_for(event)) and ledger.multiplier:
            self.say(
                f"With a noise multiplier of {ledger.multiplier:.4g}, no device's epsilon can pass "
                f"{ledger.most_epsilon:.4g} at delta {ledger.delta:g}. The noise comes from the seed, so it "
                "gives no real protection."
            )
        if event.trace_assignment:
            is_by_name = event.trace_assignment == "by_name"
            how = "the trace of its own name" if is_by_name else "a trace drawn at random"
            self.say(f"Each device follows {how} from '{experiment['population']['trace']}'.")

    def _start(self, event: events.RunStarted) -> None:
        self._keeps_late_updates = event.keeps_late_updates
        if event.boards:
            boards = ", ".join(
                f"{each.name} (device {each.device}, {each.train_samples:,} samples"
                f"{' of its own' * each.keeps_own_data})"
                for each in event.boards
            )
            limits = f"CPU by {event.enforcement.cpu}, links by {event.enforcement.link}"
            others = f"; and {event.workers} emulated, with {limits}" if event.workers else ""
            self.say(f"Live fleet at speed 1. Boards: {boards}{others}.")
        if event.speed is not None and event.expected_wall_s is not None:
            self.say(
                f"{event.fleet.capitalize()} fleet of {event.workers} workers, at speed {event.speed:.3g}. "
                f"CPU by {event.enforcement.cpu}, links by {event.enforcement.link}. Expect about "
                f"{duration(event.expected_wall_s)}, and up to {size(event.expected_disk_bytes)} on disk."
            )
        done = int(self._progress.tasks[0].completed)  # by a run that is resumed
        total = self._experiment.get("max_device_time_s") or self._experiment["rounds"]
        self._progress.reset(self._bar, total=total, completed=done)
        self._progress.start()

    def _end_round(self, event: events.RoundEnded) -> None:
        rounds = self._experiment["rounds"]
        ended, self._ended = self._ended, []
        self._running -= len(ended)
        self._classes_without_watts |= {task.device_class for task in ended if task.energy_j is None}
        outcomes: Counter[str] = Counter([task.outcome for task in ended])
        late = sum(task.accepted_late for task in ended) if self._keeps_late_updates else 0
        losses = {outcome: outcomes[outcome] for outcome in _LOSSES if outcome in outcomes}
        counts = {"of them late": late, **losses, "still running": self._running}
        tallies = [f"{count} {what}" for what, count in counts.items() if count]
        remarks = ", ".join([*tallies, *([_FAILURES[event.failure]] if event.failure else [])])
        if self._keeps_late_updates and event.failure == "too_few_online":
            remarks += " and free"
        width = 34 if self._keeps_late_updates else 20
        budget_s = self._experiment.get("max_device_time_s")  # under which `rounds` is only a limit
        number = f"{event.round:>{len(str(rounds))}}" + (
            f" of at most {rounds}" if budget_s else f"/{rounds}"
        )
        self._held_line = (
            f"round {number} {event.end_s:>7,.0f} s "
            f"{self._online:>4} online "
            f"{outcomes['accepted']:>3}/{len(ended):<3} accepted  {remarks:<{width}}"
        )
        if self._is_terminal:  # or else there is no bar
            self._progress.update(self._bar, completed=event.end_s if budget_s else event.round)
        if event.round % self._experiment["evaluate_every"] and event.round < rounds:
            self._release_line()

    def _release_line(self, ending: str = "") -> None:
        if self._held_line is not None:
            self.say((self._held_line + ending).rstrip())
            self._held_line = None

    def say(self, text: str, style: str | None = None) -> None:
        try:
            if self._is_terminal:
                self._console.out(printable(text), style=style)
            else:  # rich takes as long over a line as a small round's aggregation
                print(printable(text), file=self._console.file, flush=True)
        except OSError:  # nobody reads any more, which is no reason to lose the run
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._console.file.fileno())


def _network_rows(figures: dict[str, Any]) -> dict[str, str]:
    sent, received = (rate(figures["server_peak_mbps"][way]) for way in ("sent", "received"))
    rows = {"server": f"at its peak, sent {sent} and received {received}"}
    if remark := remark_on_peak(figures):
        rows["server"] += f". {remark}"
    if means := describe_means(figures["network"]):
        rows["network"] = " ".join(means)
    if blamed := [f"{n:,} due to {_BLAMED[blame]}" for blame, n in figures["late_blame"].items() if n]:
        names = ", ".join(f"{name} {n:,}" for name, n in figures["late_by_bottleneck"].items())
        rows["why late"] = ", ".join(blamed) + (f" ({names})" if names else "")
    return rows


def _privacy_rows(privacy: dict[str, Any]) -> dict[str, str]:
    if not privacy["noise_multiplier"]:
        return {"privacy": "none: without noise, epsilon is unbounded"}
    most, spread = privacy["most_selections"], privacy["device_epsilons"]
    return {
        "privacy": f"epsilon {privacy['epsilon']:.4g} at delta {privacy['delta']:g}, for a device selected "
        f"{counted(most, 'time')}",
        "by device": f"{spread['p50']:.4g} at the median and {spread['p90']:.4g} at the 90th percentile; "
        f"{privacy['selected_devices']:,} devices were selected",
        "Poisson": f"such sampling would give {privacy['poisson']['epsilon']:.4g}, which is not valid here",
    }


def _score(event: events.Evaluated) -> str:
    if event.accuracy is None and event.loss is not None:
        return f"loss {event.loss:.4g}"
    return f"accuracy {_percent(event.accuracy)}"


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"
