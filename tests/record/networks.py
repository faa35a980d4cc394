"""Handwritten histories of runs with bottlenecks, recorded steps and checked links."""

from dataclasses import replace

from fedrig_core.record import events
from fedrig_core.record.events import NetworkUse, Phases, Traffic
from tests.rounds.test_record import created, task

MEGABIT = 125_000
NO_MEANS = events.NetworkMeans()


def opening(bottlenecks=None, devices=4, fleet="live", means=NO_MEANS):
    experiment = {
        "task": "digits",
        "data": {},
        "population": {"scenario": "U"},
        "bottlenecks": bottlenecks or {},
    }
    enforcement = events.Enforcement("none", "none")
    return [
        replace(created(), experiment=experiment, class_counts={"m": devices}),
        events.RunStarted(fleet=fleet, workers=0, enforcement=enforcement, speed=None, network=means),
    ]


def round_of(number, start_s, end_s, tasks, settled_s=None):
    ending = {
        "failure": None,
        "model_version": number,
        "settled_s": end_s if settled_s is None else settled_s,
    }
    devices = [each.device for each in tasks]
    return [
        events.CohortSelected(
            round=number, time_s=start_s, online=4, devices=devices, deadline_s=None, update_fraction=1
        ),
        *(replace(each, round=number) for each in tasks),
        events.RoundEnded(round=number, start_s=start_s, end_s=end_s, **ending),
    ]


def downloading(device, start_s, mbps, step_s=0.25):
    """A task whose download has these rates, one for each step."""
    traffic = Traffic(step_s, round(start_s / step_s), [round(each * MEGABIT * step_s) for each in mbps])
    sizes = {"downloaded_bytes": sum(traffic.moved_bytes), "uploaded_bytes": 0}
    network = NetworkUse(traffic, None)
    return task((len(mbps) * step_s, 1, 0), device=device, start_s=start_s, network=network, **sizes)


def checked(bottleneck=None, measured=(2, 5, 3), speed=1.0, **changes):
    """A task whose times TCP decided, on a link that did all that it should."""
    check = replace(events.LinkCheck(1e7, 1e7, 0.1, 0.1, 0.01, 20_000, 200), **changes)
    network = NetworkUse(None, None, (1, 1), bottleneck and Phases(1, 5, 1), bottleneck, check)
    return task(measured, transfers_are_modelled=False, network=network, speed=speed)
