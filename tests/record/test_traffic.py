"""The server's peak traffic and the bottlenecks' loads, by hand and against a count in tiny steps."""

import json
import random
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from fedrig.run_terminal import Terminal
from fedrig_core.record import events, traffic
from fedrig_core.record.summary import Summary
from fedrig_server.dashboard.digest import Digest
from fedrig_server.metrics import Metrics
from tests.record.networks import MEGABIT, downloading, opening, round_of
from tests.rounds.rig import MODEL_BYTES, Rig, mix
from tests.rounds.test_record import task

WIFI = {"wifi": {"devices": 2, "downlink_mbps": 10}}


def peaks(*tasks, **about):
    found = Summary([*opening(**about), *tasks]).figures()["server_peak_mbps"]
    return found["sent"], found["received"]


def plain(start_s, measured, megabits=(0, 0), **changes):
    sizes = {"downloaded_bytes": megabits[0] * MEGABIT, "uploaded_bytes": megabits[1] * MEGABIT}
    return task(measured, start_s=start_s, **sizes, **changes)


def loads_of(history):
    digest = Digest()
    for event in history:
        digest(event)
    digest.publish_loads()
    return json.loads(digest.feed.snapshot()["loads", None])[1]


def test_plain_transfers_add_up_where_they_overlap():
    assert peaks() == (0, 0)
    assert peaks(plain(0, (2, 5, 4), (20, 8)), plain(1, (4, 20, 1), (20, 1))) == (15, 2)
    assert peaks(plain(0, (2, 5, 4), (20, 8)), plain(1.5, (4, 20, 1), (20, 3))) == (12.5, 3)


@pytest.mark.parametrize("start_s", [0, 0.9, 1e6 + 0.5])
@pytest.mark.parametrize("length_s", [0, 0.2, 1])
def test_a_burst_counts_whole_wherever_it_lies_on_the_clock(start_s, length_s):
    assert peaks(plain(start_s, (length_s, 1, length_s), (6, 2))) == (6, 2)


def test_nothing_moves_during_an_outage():
    # It downloads from 0 to 1 and from 9 to 10, and uploads from 15 to 16 and from 20 to 22.
    paused = plain(0, (2, 5, 3), (20, 9), outages=((1, 9), (16, 20)))
    assert peaks(paused) == (10, 3)
    assert peaks(paused, plain(2, (6, 8.5, 3), (24, 6))) == (10, 3)
    assert peaks(paused, plain(9, (1, 11, 1), (4, 2))) == (14, 5)


def test_a_transfer_on_its_own_link_counts_at_its_rate_though_its_step_is_longer():
    steps = events.NetworkUse(events.Traffic(8, 0, [20 * MEGABIT]), events.Traffic(8, 0, [3 * MEGABIT]))
    assert peaks(plain(1, (2, 3, 1.5), (20, 3), network=steps)) == (10, 2)


def test_long_steps_cannot_carry_the_simulator_past_a_limit_but_a_real_fleet_shows_what_it_measured():
    # The first had the link to itself for 2 s of its one step, and the second for the other two.
    tasks = downloading(0, 0, [5], step_s=4), downloading(1, 2, [10] * 8)
    server = {"server": {"downlink_mbps": 10}, "wider": {"downlink_mbps": 50}}
    assert peaks(*tasks, bottlenecks=server, fleet="simulated") == (10, 0)
    assert peaks(*tasks, bottlenecks=server, fleet="live") == (15, 0)


def test_loads_equal_a_count_in_tiny_steps_though_tasks_come_late_and_are_forgotten(monkeypatch):
    monkeypatch.setattr(traffic, "_USUAL_HELD_BYTES", 256)
    draw, tasks = random.Random(1), []
    for _ in range(300):
        rates = [draw.choice([0, 4, 8, 40 * draw.random()]) for _ in range(draw.choice([1, 3, 9, 80]))]
        tasks.append(downloading(draw.randrange(6), draw.randrange(1400) / 4, rates))
    history = opening(WIFI, devices=6)
    for number, end_s in enumerate(range(5, 385, 5), 1):
        ended = [each for each in tasks if end_s - 5 < each.start_s + each.elapsed_s <= end_s]
        settled_s = min(end_s, *(e.start_s for e in tasks if e.start_s + e.elapsed_s > end_s), end_s)
        history += round_of(number, end_s - 5, end_s, ended, settled_s)

    megabits = np.zeros((3, 4 * 382))  # by access point, in quarters of a second from -0.5 s
    for each in tasks:
        steps = each.network.download
        first = steps.first_step + 2
        megabits[each.device // 2, first : first + len(steps.moved_bytes)] += steps.moved_bytes
    megabits /= MEGABIT
    around = sum(megabits[:, shift : shift + 4 * 380 + 1] for shift in range(4))
    found = loads_of(history)
    assert found["column_s"] == 1
    for link, mbps in zip(found["links"], (around.sum(0), around.max(0)), strict=True):
        assert link["mbps"][0] == approx([mbps[4 * at : 4 * at + 5].max() for at in range(380)], rel=1e-3)
    assert Summary(history).figures()["server_peak_mbps"]["sent"] == approx(around.sum(0).max(), rel=1e-5)


@pytest.mark.parametrize("has_stuck_task", [False, True])
def test_a_long_run_holds_only_its_latest_transfers(monkeypatch, has_stuck_task):
    monkeypatch.setattr(traffic, "_MOST_KEPT_PIECES", 2000 if has_stuck_task else 10**9)
    summary, tasks = Summary(opening()), [plain(0, (2, 5, 3), (2, 3)) for _ in range(500)]
    cohort, *_, ending = round_of(1, 0, 10, [])
    tracemalloc.start()
    for start_s in range(0, 1000, 10):
        summary(cohort)
        for each in tasks:
            each.start_s, each.speed = start_s, None
            summary(each)
        summary(replace(ending, settled_s=0 if has_stuck_task else start_s + 10))
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 1e6  # all of them would take 3.2 MB
    assert summary.figures()["server_peak_mbps"] == {"sent": 500, "received": 500}


@pytest.mark.parametrize(
    "settings",
    [("round.late_updates=keep",), ("round.schedule=buffer", "algorithm.buffer=1", "round.deadline_s=99")],
)
def test_no_task_begins_before_a_time_that_an_earlier_round_called_settled(tmp_path, settings):
    run = Rig(tmp_path).run(mix(0.5), "rounds=8", *settings)
    for ended in run.rounds[:-1]:
        later = [each.start_s for each in run.tasks if each.round > ended.round]
        assert ended.settled_s == min(ended.end_s, *later)
    assert any(each.settled_s < each.end_s for each in run.rounds)
    assert run.summary["server_peak_mbps"]["sent"] == approx(4 * MODEL_BYTES / 2 / MEGABIT, rel=1e-5)


def shown(history, capsys):
    Terminal().show_summary(Summary(history).figures(), "runs/a")
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("bottlenecks", "megabits", "is_remarked"),
    [
        ({}, 1000, False),
        ({}, 10_000, True),
        ({"server": {"downlink_mbps": 20_000}}, 10_000, False),
        ({"server": {"devices": 4, "downlink_mbps": 20_000}}, 10_000, False),
        ({"server": {"uplink_mbps": 20_000}}, 10_000, True),
        ({"wifi": {"devices": 2, "downlink_mbps": 20_000}}, 10_000, True),
    ],
)
def test_the_terminal_remarks_on_a_fast_server_that_nothing_limits(
    bottlenecks, megabits, is_remarked, capsys
):
    text = shown([*opening(bottlenecks), plain(0, (1, 1, 8), (megabits, 1))], capsys)
    assert f"sent {megabits // 1000} Gbit/s and received 0.125 Mbit/s" in text
    assert ("no bottleneck limits the server" in text) == is_remarked


def test_the_summary_says_what_was_computed_and_not_real(capsys):
    history = opening(means=events.NetworkMeans("computed", "computed", "bbr"))
    means = {"sharing": "computed", "delay": "computed", "congestion_control": "bbr"}
    assert Summary(history).figures()["network"] == means
    text = shown(history, capsys)
    assert "no real flows competed" in text and "no packet was really delayed" in text and "was bbr" in text
    assert "computed" not in shown(opening(means=events.NetworkMeans("queue", "netem", "cubic")), capsys)
    assert " network " not in shown(opening(means=events.NetworkMeans(None, None, "cubic")), capsys)


def test_prometheus_waits_three_deadlines_at_most_for_a_task_that_runs_on():
    metrics, found = Metrics(), []
    for event in opening():
        metrics(event)
    for number in range(1, 6):
        start_s = 10 * (number - 1)
        cohort, *rest = round_of(
            number, start_s, start_s + 10, [downloading(0, start_s + 2, [number] * 8)], 0
        )
        for event in (replace(cohort, deadline_s=10), *rest):
            metrics(event)
        value = metrics.registry.get_sample_value
        found.append(value("fedrig_server_load_bytes_per_second", {"direction": "download"}))
    assert found == [None, None, None, approx(MEGABIT), approx(2 * MEGABIT)]


def test_prometheus_gets_one_series_for_a_thousand_access_points_and_grafana_asks_for_no_other():
    crowded = [downloading(0, 2, [6] * 8), downloading(1, 2, [4] * 8), downloading(1999, 2, [7] * 8)]
    later = round_of(2, 10, 20, [downloading(5, 12, [3] * 8)])
    metrics = Metrics()

    def mbps_after(history):
        for event in history:
            metrics(event)
        return {
            (each.name.split("_bytes")[0], *each.labels.values()): each.value / MEGABIT
            for family in metrics.registry.collect()
            for each in family.samples
            if each.name.endswith("per_second") and each.labels["direction"] == "download"
        }

    names = [("fedrig_server_peak", "download"), ("fedrig_server_load", "download")]
    names += [(f"fedrig_bottleneck_{what}", "wifi", "download") for what in ("load", "capacity")]
    first = [*opening(WIFI, devices=2000), *round_of(1, 0, 10, crowded)]
    assert mbps_after(first) == approx(dict(zip(names, (17, 17, 10, 10), strict=True)))
    assert mbps_after(later) == approx(dict(zip(names, (17, 3, 3, 10), strict=True)))
    panels = (Path(__file__).parents[2] / "deploy" / "grafana" / "dashboard.json").read_text()
    served = {each.name for family in metrics.registry.collect() for each in family.samples}
    assert set(re.findall(r"fedrig_\w+", panels)) - served == set()
