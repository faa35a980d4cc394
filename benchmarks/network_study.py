"""Finds how the network changes the critical deadline and the share of lost updates, for two model sizes.

python -m benchmarks.network_study [docs/images/networks.png]

The simulator gives the curves. Then containers run one point of each curve, beside the simulator.
With FEDRIG_LANES=namespaces, network namespaces take their place.

For a curve, all of 400 unequal devices train on up to 50 samples, in five rounds with one seed, and none goes
offline. The models are Synthetic's and the FEMNIST CNN. The formula's curve uses FLASH's 19 links, and `far`
has their median rates. Each network is also set beside the formula at that network's own mean rates, so that
a slower link does not count as the formula's error. For a point, eight containers run up to three rounds
under twice the critical deadline. It all takes about 25 minutes.
"""

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli_w
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, ScalarFormatter

from benchmarks.lanes.launch import KIND_CHECK, run_live
from benchmarks.report import Check, finish
from benchmarks.simulator_runs import simulate
from fedrig.deadline.finding import find_deadline
from fedrig.deadline.loading import load_for_search
from fedrig.deadline.trials import Trials
from fedrig.exports.style import look, save_figure, styled
from fedrig_core.devices.profiles import load_profiles
from fedrig_core.links.catalog import load_rate_trace
from fedrig_core.links.rates import BYTES_PER_MEGABIT
from fedrig_core.record.events import TaskEnded
from fedrig_core.record.log import read_events
from fedrig_core.record.summary import Summary

FORMULA, LTE, FAR = "the papers' formula", "an LTE trace", "a far and lossy link"
SMALL, LARGE = "A small model (2.4 kB)", "A large model (26 MB)"
UPDATE_FRACTION = 0.8
NETWORKS = {
    FORMULA: (),
    LTE: ("population.links=lte",),
    "a shared access point": ("bottlenecks.wifi={ devices = 8, downlink_mbps = 20, uplink_mbps = 20 }",),
    FAR: ("population.links=far",),
}
MODELS = {SMALL: ("synthetic",), LARGE: ("femnist", "task=mnist", "model=femnist_cnn", "data.partition=iid")}
COMMON = "population.scenario=DH", "training.max_samples=50", "round.select=none", "round.min_select=1"
COMMON += f"round.update_fraction={UPDATE_FRACTION}", "round.window_s=2"
SIMULATED = "data.devices=400", "rounds=5"
CONFIRMED = "data.devices=8", "evaluate_every=99"
_GENEROUS = 2  # times the critical deadline
_CONFIRMING_S = 400  # of device time, beyond which no further round starts
MOST_ERROR, MOST_ERROR_UNDER_LOSS = 0.05, 0.2


@dataclass(frozen=True)
class Curve:
    critical_s: float
    trials: Trials

    def lost_share(self, deadline_s: float) -> float:
        return 1 - self.trials.under(deadline_s).on_time_share


def find_curve(model: str, network_settings: Sequence[str]) -> Curve:
    preset, *settings = *MODELS[model], *COMMON, *network_settings, *SIMULATED
    finding = find_deadline(
        load_for_search(preset, settings), seeds=1, on_trial=lambda seed, deadline_s: None
    )
    return Curve(finding.critical.deadline_s, Trials(finding.experiment))


def formula_settings(scratch: Path) -> dict[str, Sequence[str]]:
    """Returns settings with only the mean rates, for each network that does not use the default links."""
    lte = {
        f"{way}_mbps": float(load_rate_trace("lte", way, seed=1).mean_bytes_per_s) / BYTES_PER_MEGABIT
        for way in ("downlink", "uplink")
    }
    far = load_profiles([]).links["far"].model_dump(include=set(lte))
    profile = scratch / "formula.toml"
    profile.write_text(tomli_w.dumps({"links": {"steady-lte": lte, "near": far}}), encoding="utf-8")
    profiles = f"population.profiles={profile}"
    return {LTE: (profiles, "population.links=steady-lte"), FAR: (profiles, "population.links=near")}


def beside_formula(curves: dict[tuple[str, str], Curve], scratch: Path) -> Iterator[Check]:
    settings = formula_settings(scratch)
    for (model, network), curve in curves.items():
        formula = find_curve(model, settings[network]) if network in settings else curves[model, FORMULA]
        formula_s = formula.critical_s
        yield Check(
            f"{model}, {network}: critical deadline; the formula's at these rates; lost at that",
            f"{curve.critical_s:g} s; {formula_s:g} s; {curve.lost_share(formula_s):.0%}",
        )


def plot(curves: dict[tuple[str, str], Curve], out: Path) -> None:
    with styled():
        figure = Figure(figsize=(7.2, 2.7), layout="constrained")
        for axes, model in zip(figure.subplots(1, 2, sharey=True), MODELS, strict=True):
            criticals_s = [curves[model, network].critical_s for network in NETWORKS]
            grid_s = np.geomspace(min(criticals_s) / 3, max(criticals_s) * 1.7, 36).tolist()
            for number, network in enumerate(NETWORKS):
                curve = curves[model, network]
                deadlines_s = sorted({*grid_s, curve.critical_s})
                lost = [curve.lost_share(deadline_s) for deadline_s in deadlines_s]
                marked = [deadlines_s.index(curve.critical_s)]
                axes.plot(deadlines_s, lost, label=network, markevery=marked, **look(number, 5))
            axes.set(title=model, xlabel="Deadline (s)", xscale="log", ylim=(-0.02, 1.02))
            axes.set_xticks(
                [each for each in (1, 2, 5, 10, 20, 50, 100, 200, 500) if grid_s[0] <= each <= grid_s[-1]]
            )
            axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid()
        figure.axes[0].set_ylabel("Updates lost")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        save_figure(figure, out, dpi=150)


def task_times_s(run: Path) -> list[float]:
    """Returns how long each task took, in rising order, and infinity for those that were stopped."""
    tasks = (each for each in read_events(run) if isinstance(each, TaskEnded))
    return sorted(math.inf if task.stopped_in else task.measured.total_s for task in tasks)


def confirm(model: str, network: str, critical_s: float, formula_s: float, scratch: Path) -> Iterator[Check]:
    """Runs eight live devices under a generous deadline, since their times tell what any shorter one loses.

    Digits stand in for MNIST, and take as long.
    """
    deadline_s = _GENEROUS * critical_s
    rounds = max(1, min(3, int(_CONFIRMING_S / deadline_s)))
    preset, *settings = *MODELS[model], *["task=digits"] * (model == LARGE), *COMMON, *NETWORKS[network]
    settings += *CONFIRMED, f"rounds={rounds}", f"round.deadline_s={deadline_s}"
    run_live(preset, live := Path(tempfile.mkdtemp(dir=scratch)), *settings)
    both = (
        task_times_s(live),
        task_times_s(simulate(scratch, preset, *settings, "fleet.timing_only=true").folder),
    )
    name, count = f"{model}, {network}", len(both[0])
    real_s, ours_s = (times_s[math.ceil(UPDATE_FRACTION * count) - 1] for times_s in both)
    most = MOST_ERROR_UNDER_LOSS if network == FAR else MOST_ERROR
    yield Check(
        f"{name}: deadline for {UPDATE_FRACTION:.0%} of {count} tasks, real and simulated",
        f"{real_s:.1f} s, {ours_s:.1f} s",
        f"within {most:.0%}",
        abs(ours_s / real_s - 1) <= most,
    )
    lost = [sum(time_s > formula_s for time_s in times_s) for times_s in both]
    yield Check(f"{name}: lost at {formula_s:g} s, real and simulated", f"{lost[0]}, {lost[1]}")
    summary = Summary(read_events(live)).figures()
    trusted = summary["fidelity"]["trustworthy"]
    yield Check(f"{name}: trustworthy at speed {summary['speed']}", str(trusted), "True", trusted is True)


def main(out: Path | None = None) -> None:
    curves = {(model, name): find_curve(model, NETWORKS[name]) for model in MODELS for name in NETWORKS}
    if out:
        plot(curves, out)
    with tempfile.TemporaryDirectory() as scratch:
        checks = list(beside_formula(curves, Path(scratch)))
        for (model, network), curve in curves.items():
            formula_s = curves[model, FORMULA].critical_s
            checks += confirm(model, network, curve.critical_s, formula_s, Path(scratch))
    finish([KIND_CHECK, *checks])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
