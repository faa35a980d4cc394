"""The live page and the report, in Chromium. tests/containers/test_compose_up.py watches a real run."""

import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.record import events
from fedrig_server.dashboard import report
from fedrig_server.dashboard.digest import Digest
from fedrig_server.dashboard.serving import Dashboard
from tests.dashboard.browser import (
    assert_rounds_to,
    assert_shows_summary,
    chromium,
    figure,
    open_page,
    show_round,
)
from tests.dashboard.histories import lengthened, stored
from tests.record.networks import checked
from tests.rounds.rig import mix
from tests.runs import events_of, summary_of

NASTY = '</script><img src=x onerror="document.title=1"><!--'
KEEPING = "round.late_updates=keep", "data.devices=2", mix(0.5)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    """Opens the report of some runs. By the end, none may have complained or asked for anything."""
    pages = []

    def open_report(*runs, **options):
        if runs[0].suffix != ".html":
            report.write_report(runs, tmp_path / "report.html")
        address = (runs[0] if runs[0].suffix == ".html" else tmp_path / "report.html").as_uri()
        pages.append((open_page(browser, address, offline=True, **options), address))
        return pages[-1][0]

    yield open_report
    for page, address in pages:
        assert (page.problems, page.asked) == ([], [address])
        page.close()


def spans_s(page, device, deadline_s=20):
    """A row's bars as they are drawn, measured against the deadline's line."""
    row = page.locator(f'.row[data-device="{device}"]')
    per_percent = deadline_s / float(row.locator(".deadline").get_attribute("x1")[:-1])
    boxes = row.locator("rect").evaluate_all(
        "all => all.map(box => [box.classList[0], box.getAttribute('x'), box.getAttribute('width')])"
    )
    return [(kind, *(round(float(n[:-1]) * per_percent, 2) for n in place)) for kind, *place in boxes]


def fate(page, device):
    return page.locator(f'.row[data-device="{device}"] .fate')


def test_a_timeline_shows_where_the_time_went_and_why_each_update_was_lost(by_hand, opened):
    # From the window's end at 10 s: always online; away from 4 to 7; away from 4 to 12; not there.
    trace = by_hand.trace([(0, 1000)], [(0, 14), (17, 1000)], [(0, 14), (22, 1000)], [(500, 1000)])
    run = by_hand.run(*trace, "round.min_select=1", "round.update_fraction=0.6")
    page = opened(run.folder)
    assert spans_s(page, 0) == [("download", 0, 2), ("training", 2, 10), ("upload", 12, 3)]
    assert spans_s(page, 1) == [("download", 0, 2), ("training", 2, 13), ("upload", 15, 3), ("offline", 4, 3)]
    assert spans_s(page, 2)[-2:] == [("offline", 4, 8), ("ghost", 20, 3)]
    expect(fate(page, 1)).to_have_text("✓Accepted in 18.0 s")
    expect(fate(page, 2)).to_have_text("✕Offline too long · 8.0 s offline")
    expect(fate(page, 3)).to_have_text("Not online at selection")
    expect(page.locator(".standing")).to_contain_text("2 of 3 updates accepted, 2 needed")
    expect(figure(page, "training_s")).to_have_text("10 s of 30 s")
    expect(figure(page, "accuracy_remark")).to_have_text("Timing only")
    expect(page.locator(".masthead")).to_contain_text("In scenario H, speeds and links differ, and devices")
    assert_shows_summary(page, run.summary)


def test_a_budget_of_device_time_is_what_the_run_counts_towards(by_hand, opened):
    page = opened(by_hand.run("rounds=1000", "max_device_time_s=90").folder)
    expect(page.locator('[data-figure="device_time_s"] + small')).to_have_text("of 90 s")
    expect(page.locator('[data-figure="round"] + small')).to_have_text("of at most 1,000")


def test_an_accuracy_from_before_the_last_round_names_its_own(mixed, tmp_path, opened):
    def scored(number):
        scores = dict.fromkeys(("accuracy", "weighted_accuracy", "jain", "loss"), 0.5)
        last = events.Evaluated(round=number, time_s=1, evaluated_devices=1, accuracy_histogram=[1], **scores)
        return stored(tmp_path / f"after{number}", [*mixed.history[:-1], last])

    page = opened(scored(1), scored(3))
    expect(page.locator(".figures td:nth-child(2)")).to_have_text(["50.0% in round 1", "50.0%"])
    page.get_by_role("button", name="after1").click()
    expect(figure(page, "accuracy").locator("..")).to_have_text("50.0% in round 1")


def test_the_report_that_a_run_leaves_equals_its_summary_and_fits_a_phone(tmp_path, opened):
    few = "data.devices=60", "rounds=12", "evaluate_every=4", "round.select=15", "round.min_select=2"
    run_simulated(Request("synthetic", (*few, "population.scenario=DH"), tmp_path / "run"), port=None)
    page = opened(tmp_path / "run" / "report.html", width=360)
    assert_shows_summary(page, summary_of(tmp_path / "run"))

    (created,) = events_of(tmp_path / "run", events.RunCreated)
    accepted = [task for task in events_of(tmp_path / "run", events.TaskEnded) if task.outcome == "accepted"]
    labels = [
        each.label_samples for each in events_of(tmp_path / "run", events.RoundEnded) if not each.failure
    ]
    first, everyone = next(iter(created.label_samples)), sum(task.samples for task in accepted)
    slow = sum(task.samples for task in accepted if task.device_class == "le")
    for name, got, population in (
        ("le", slow, created.class_samples),
        (first, sum(each[0] for each in labels), created.label_samples),
    ):
        shown = page.locator(f'[data-share="{name}"]').inner_text().split(" vs ")
        assert_rounds_to(shown[0], got / everyone)
        assert_rounds_to(shown[1], population[name] / sum(population.values()))

    page.get_by_role("button", name="By device time").click()
    expect(
        page.get_by_role("img", name=re.compile(r"Jain's index against Device time \(\w+\)"))
    ).to_be_visible()
    page.get_by_role("img", name="Updates against Round").click(position={"x": 45, "y": 100})
    expect(page.locator(".round h2")).to_have_text("Round 1")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_names_stay_text_and_unknown_causes_still_show(mixed, tmp_path, opened):
    def renamed(event):
        match event:
            case events.RunCreated():
                names = {"class_counts": {NASTY: 4}, "class_samples": {NASTY: 4}, "label_samples": {NASTY: 1}}
                names["experiment"] = event.experiment | {"algorithm": {"combiner": "a.py:<img src=x>"}}
                return replace(event, algorithm_label=NASTY, device_names=[NASTY] * 4, **names)
            case events.TaskEnded(outcome="late"):
                return replace(event, device_class=NASTY, outcome="rejected", cause=NASTY)
            case events.TaskEnded():
                return replace(event, device_class=NASTY)
            case events.RunEnded():
                return replace(event, status="failed", error=NASTY)
        return event

    scores = {"accuracy": None, "weighted_accuracy": None, "jain": None, "accuracy_histogram": []}
    scores["diverged"] = True
    extra = [
        events.Evaluated(round=3, time_s=90, loss=0.25, evaluated_devices=4, metrics={NASTY: -2}, **scores),
        events.WorkersSampled(attached=0, workers=[events.WorkerHealth(0, 0.5, 1, NASTY, 81.2, True)]),
        events.Notice(level="warning", text=NASTY),
    ]
    run = stored(tmp_path / "<b>", [*map(renamed, mixed.history), *extra])
    page = opened(run, mixed.folder)
    expect(page.locator(".outcomes")).to_contain_text(f"6 rejected: {NASTY}".lower())
    expect(page.locator(".figures tbody tr")).to_have_count(2)
    expect(page.locator(".method").first).to_have_text(f"{NASTY} + <img src=x> combiner")
    assert page.locator("img, nav b").count() == 0
    page.get_by_role("button", name="<b>").click()
    for place in ("h1", ".banner", ".who", ".fate b", ".losses .tag", ".bias", ".plot h2", ".notices"):
        expect(page.locator(place).filter(has_text=NASTY).first).to_be_visible()
    expect(page.locator(".workers")).to_contain_text(f"{NASTY} 81 °C ✕ throttled", use_inner_text=True)
    expect(page.locator(".banner").last).to_contain_text("Training has diverged")
    expect(figure(page, "loss")).to_have_text("0.25")
    assert page.locator("img").count() == 0


def rate_steps(page, device, way, deadline_s=20):
    """The steps beneath a task, as (start, end, share of the scale)."""
    row = page.locator(f'.row[data-device="{device}"]')
    per_percent = deadline_s / float(row.locator(".deadline").first.get_attribute("x1")[:-1])
    steps = re.findall(r"M(.*?) 1v(.*?)H(.*?)V", row.locator(f".rate-{way}").get_attribute("d"))
    return [(float(a) * per_percent, float(b) * per_percent, -float(height)) for a, height, b in steps]


def test_loads_rates_and_blame_show_under_any_name_and_fit_a_phone(mixed, tmp_path, opened):
    bottlenecks = {NASTY: {"devices": 2, "downlink_mbps": 40}, "__proto__": {"uplink_mbps": 50}}
    slow = [task.device for task in mixed.tasks if task.round == 1 and task.outcome == "late"]

    def shared(event):
        match event:
            case events.RunCreated():
                return replace(event, experiment=event.experiment | {"bottlenecks": bottlenecks})
            case events.RunStarted():
                return replace(event, network=events.NetworkMeans("computed"))
            case events.TaskEnded():  # 16 Mbit/s for a second, and then 4
                steps = events.Traffic(0.5, round(2 * event.start_s), [1_000_000] * 2 + [250_000] * 2)
                is_held = event.device == slow[0]
                network = events.NetworkUse(
                    steps, None, (1, 1), events.Phases(1, 10, 1), NASTY if is_held else None
                )
                intended = events.Phases(2, 10, 30) if is_held else event.intended
                return replace(event, network=network, intended=intended)
        return event

    run = stored(tmp_path / "run", map(shared, mixed.history))
    page = opened(run, width=360)
    expect(figure(page, "server_peak_sent")).to_have_text("64 Mbit/s")
    expect(page.locator(".about-network")).to_contain_text("no real flows competed")
    titles = [
        f"Bottleneck {name}: devices' {way}" for name in bottlenecks for way in ("downloads", "uploads")
    ]
    expect(page.locator(".loads h2")).to_have_text(titles)
    expect(page.locator(".loads .legend").first).to_have_text(
        "Busiest of 2, at most 32 Mbit/sMean of all 2Capacity, 40 Mbit/s"
    )
    page.locator(".loads .chart > svg").first.click(position={"x": 50, "y": 100})
    expect(page.locator(".round h2")).to_have_text("Round 1")
    assert rate_steps(page, 0, "download") == [(0, 0.5, 1), (0.5, 1, 1), (1, 1.5, 0.25), (1.5, 2, 0.25)]
    expect(page.locator(".rate-key")).to_contain_text("up to 16 Mbit/s for downloads")
    blamed = [page.locator(f'.row[data-device="{device}"] .blamed') for device in slow]
    expect(blamed[0]).to_have_text(f"Made late by bottleneck {NASTY}")
    expect(blamed[1]).to_have_text("Made late by the device")
    expect(page.locator(".blame .name")).to_have_text(["The device", "Its own link", f"Bottleneck {NASTY}"])
    expect(page.locator(".blame .figure")).to_have_text(["3", "0", "3"])
    assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)


def test_the_page_gives_the_links_checks_and_the_predictions_error(mixed, tmp_path, opened):
    network = checked(delivered_bytes=8e6, round_trip_s=None).network

    def real(event):
        match event:
            case events.RunStarted():
                return replace(event, fleet="live", workers=4, speed=1)
            case events.TaskEnded():
                intended = replace(event.intended, download_s=1.8, upload_s=2.7)
                return replace(
                    event, intended=intended, speed=1, transfers_are_modelled=False, network=network
                )
        return event

    page = opened(stored(tmp_path / "run", map(real, mixed.history)))
    expect(page.locator(".banner")).to_contain_text("the links delivered 80.0% of their rate")
    expect(page.locator(".findings b")).to_have_text(["✕ Rate.", "Unchecked: Round trip.", "✓ Loss."])
    expect(figure(page, "prediction_error_p50")).to_have_text("10.0%")
    titles = ["The server: devices' downloads", "The server: devices' uploads"]
    expect(page.locator(".loads h2")).to_have_text(titles)


def test_the_energy_names_the_classes_that_it_leaves_out(mixed, tmp_path, opened):
    def with_watts(event):
        if not isinstance(event, events.TaskEnded):
            return event
        return replace(event, energy_j=None if event.device_class == "quick" else 1.0)

    page = opened(stored(tmp_path / "run", map(with_watts, mixed.history)))
    expect(
        page.get_by_text("Energy, estimated (without quick, whose power draw is not known)")
    ).to_be_visible()


def test_a_killed_run_of_the_first_release_has_a_report(mixed, tmp_path, opened):
    later = "device_names", "class_samples", "label_samples", "energy_j", "update_fraction"
    later += "network", "settled_s"
    lines = [
        json.dumps({key: value for key, value in json.loads(line).items() if key not in later})
        for line in (mixed.folder / "events.jsonl").read_text().splitlines()
    ]
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "events.jsonl").write_text("\n".join(lines[:-6]) + '\n{"wall_s": 1, "eve')
    page = opened(tmp_path / "old")
    expect(figure(page, "status")).to_have_text("Interrupted")
    expect(page.locator(".banner")).to_contain_text("It was killed")
    expect(figure(page, "server_peak_sent")).to_have_text("106 Mbit/s")
    expect(page.locator(".standing")).to_contain_text("2 of 4 updates accepted, 1 needed")
    expect(page.locator('[data-share="quick"]')).to_have_text("100.0% vs 50.0%")


def test_a_very_long_run_keeps_every_figure_and_a_sample_of_timelines(mixed, tmp_path, opened):
    digest = Digest()
    for event in lengthened(mixed, rounds=500, cohort=240):
        digest(event)
    report.save_report({"long": digest}, tmp_path / "long.html")
    assert sum(digest.timeline_bytes.values()) > 5e6 > (tmp_path / "long.html").stat().st_size
    page = opened(tmp_path / "long.html")
    assert_shows_summary(page, digest.summary.figures())
    show_round(page, 2)
    expect(page.locator(".rows")).to_contain_text("Round 1 has one")
    expect(page.locator(".standing")).to_contain_text("120 of 240 updates accepted")
    show_round(page, 1)
    expect(page.locator(".row.lost")).to_have_count(120)


def test_the_live_fleets_clock_runs_between_events_and_stops_at_the_deadline(mixed, browser):
    created, started, cohort, *_ = (each for each in mixed.history if not isinstance(each, events.Notice))
    with Dashboard("127.0.0.1", 0) as server, open_page(browser, server.url) as page:

        def progress(phase, speed):
            for device in cohort.devices:
                about = {
                    "round": 1,
                    "device": device,
                    "device_class": "slow",
                    "wall_s": server.digest.wall_s(),
                }
                server.digest(events.TaskProgressed(phase=phase, elapsed_s=0, speed=speed, **about))

        for event in (created, replace(started, fleet="live", workers=4, speed=20), cohort):
            server.digest(event)
        progress("download", 0)
        expect(figure(page, "round_remark")).to_have_text("Devices at work")
        progress("stopped", 0)
        expect(figure(page, "round_remark")).to_have_text("Waiting for the deadline")
        expect(figure(page, "device_time_s")).to_have_text("10 s")
        progress("download", 20)
        expect(figure(page, "device_time_s")).to_have_text("30 s")
        progress("stopped", 20)
        expect(figure(page, "round_remark")).to_have_text("Aggregating")
        expect(figure(page, "device_time_s")).to_have_text("30 s")
        assert page.problems == []


def test_a_round_that_closed_early_counts_only_the_updates_that_it_wanted(by_hand, opened):
    run = by_hand.run(mix(0.5), "round.select=2", "round.over_select=2", "round.update_fraction=1")
    page, slow = opened(run.folder), next(task.device for task in run.tasks if task.cause)
    expect(page.locator(".standing")).to_contain_text("2 of 4 updates accepted, 2 needed")
    expect(fate(page, slow)).to_have_text("✕Not waited for · at 15.0 s")


@pytest.mark.parametrize(
    ("setting", "recorded"),
    [("round.schedule=buffer", {}), ("algorithm.name=fedbuff", {"buffer_size": None})],
    ids=["any algorithm", "an earlier release"],
)
def test_a_buffers_tasks_stay_on_the_live_page_from_round_to_round(by_hand, browser, setting, recorded):
    settings = setting, "algorithm.buffer=1", "data.devices=2", "round.deadline_s=99"
    run = by_hand.run(*settings, mix(0.5), "rounds=2")
    created, started, cohort, first, ending, *rest = (each for each in run.history if each.event != "notice")
    with Dashboard("127.0.0.1", 0) as server, open_page(browser, server.url) as page:
        for event in (created, replace(started, fleet="live", workers=2, speed=1, **recorded)):
            server.digest(event)
        for device in range(2):
            about = {"round": 1, "device": device, "device_class": "slow", "elapsed_s": 0, "speed": 0}
            server.digest(events.TaskProgressed(phase="download", **about))
        expect(fate(page, first.device)).to_have_text("Downloading")
        for event in (cohort, first, ending):
            server.digest(event)
        expect(fate(page, first.device)).to_have_text("No task in this round")
        expect(fate(page, 1 - first.device)).to_have_text("Downloading")
        for event in rest:
            server.digest(event)
        expect(fate(page, first.device)).to_have_text("✕Run ended · at 10.0 s")
        assert page.problems == []


def test_a_report_shows_a_late_task_in_the_round_that_it_missed_and_in_the_one_it_joined(by_hand, opened):
    run = by_hand.run(*KEEPING, "rounds=2")
    page, slow = opened(run.folder), next(task.device for task in run.tasks if task.missed_round)
    assert_shows_summary(page, run.summary)
    expect(page.locator("h1")).to_contain_text("FedAvg + late updates on mnist")
    expect(figure(page, "accepted_remark")).to_contain_text("1 came late")
    expect(page.locator(".standing")).to_contain_text("2 of 2 updates accepted (1 came late), 1 needed")
    expect(fate(page, slow)).to_have_text("✓Accepted in 35.0 s, from round 1")
    assert spans_s(page, slow) == [("download", 0, 2), ("training", 2, 30), ("upload", 32, 3)]
    show_round(page, 1)
    expect(page.locator(".standing")).to_contain_text("2 selected · 1 still running")
    expect(fate(page, slow)).to_have_text("Still running")


def test_a_late_task_stays_on_the_live_page_and_counts_only_once_it_is_due(by_hand, browser):
    run = by_hand.run(*KEEPING, "rounds=2")
    created, started, cohort, quick, ending, second, *_ = (e for e in run.history if e.event != "notice")
    slow = 1 - quick.device
    about = {"round": 1, "device": slow, "device_class": "slow", "speed": 0}
    with Dashboard("127.0.0.1", 0) as server, open_page(browser, server.url) as page:
        for event in (created, replace(started, fleet="pooled", workers=1, speed=1), cohort):
            server.digest(event)
        for phase, elapsed_s in {"download": 0, "training": 2, "upload": 32, "arrived": 35}.items():
            server.digest(events.TaskProgressed(phase=phase, elapsed_s=elapsed_s, **about))
        expect(fate(page, slow)).to_have_text("Arrives later")
        expect(page.locator(".standing")).to_contain_text("0 of 2 updates in")
        for event in (quick, ending, second):
            server.digest(event)
        expect(fate(page, slow)).to_have_text("✓Arrived in 35.0 s, from round 1")
        expect(fate(page, quick.device)).to_have_text("Waiting for a worker")
        expect(page.locator(".standing")).to_contain_text("1 of 2 updates in")
        assert page.problems == []


def test_a_resumed_run_keeps_its_rounds_while_it_waits_for_its_fleet(mixed, browser):
    started = next(event for event in mixed.history if isinstance(event, events.RunStarted))
    with Dashboard("127.0.0.1", 0) as server, open_page(browser, server.url) as page:
        for event in (*mixed.history[:-1], events.RunResumed(fedrig_version="", after_round=3, wall_s=9000)):
            server.digest(event)
        expect(figure(page, "round_remark")).to_have_text("Workers are starting")
        server.digest(replace(started, wall_s=9000))
        expect(page.locator(".masthead")).to_contain_text("resumed 1 time")
        expect(figure(page, "device_time_s_remark")).to_have_text(re.compile(r"^[\d.]+ s of wall time"))
        expect(figure(page, "accepted")).to_have_text("6")


def test_the_live_page_waits_follows_outlives_its_server_and_finds_the_next(mixed, browser):
    created, started, cohort, *rest = (each for each in mixed.history if not isinstance(each, events.Notice))
    slow = next(task.device for task in mixed.tasks if task.outcome == "late")

    def progress(phase, elapsed_s, **more):
        about = {"round": 1, "device": slow, "device_class": "slow", "wall_s": server.digest.wall_s()}
        server.digest(events.TaskProgressed(phase=phase, elapsed_s=elapsed_s, **about, **{"speed": 0} | more))

    with Dashboard("127.0.0.1", 0) as server:
        page = open_page(browser, server.url)
        expect(page.locator("main")).to_contain_text("Waiting for the run to begin")
        server.digest(created)
        server.digest(events.WorkersSampled(attached=1, workers=[events.WorkerHealth(0, 0.5, 300_000_000)]))
        expect(page.locator(".waiting")).to_contain_text("1 of 4 attached")
        expect(page.locator(".workers")).to_contain_text("300.0 MB")

        server.digest(replace(started, fleet="pooled", workers=2, speed=1))
        expect(figure(page, "round_remark")).to_have_text("Selection window")
        server.digest(cohort)
        progress("download", 0)
        progress("training", 2)
        expect(fate(page, slow)).to_have_text("Training")
        expect(fate(page, (slow + 1) % 4)).to_have_text("Waiting for a worker")
        progress("download", 0, speed=1000)  # another attempt, whose bar grows with no further event
        page.wait_for_selector(f'.row[data-device="{slow}"] rect.download[width="80%"]')
        assert spans_s(page, slow) == [("download", 0, 20)]
        progress("stopped", 20)
        expect(fate(page, slow)).to_have_text("✕Stopped in download")
        progress("download", 0, outages=((5, 60),))
        progress("stopped", 5)
        expect(fate(page, slow)).to_have_text("✕Offline past the deadline")
        assert spans_s(page, slow) == [("download", 0, 5), ("offline", 5, 15)]
        assert page.problems == []
        for event in rest:  # and the server goes at once, as `fedrig run` does
            server.digest(event)

    assert_shows_summary(page, server.digest.summary.figures())
    for number in (1, 2, 3):
        show_round(page, number)
        expect(fate(page, slow)).to_have_text("✕Late in training · needed 35.0 s")

    with Dashboard("127.0.0.1", server.port) as server:
        server.digest(replace(created, algorithm_label="Another"))
        expect(page.locator("h1")).to_contain_text("Another")
        expect(figure(page, "lost")).to_have_text("0")
    expect(figure(page, "status")).to_have_text("No contact with the server")
    assert [problem for problem in page.problems if "net::ERR_" not in problem] == []
    assert set(page.asked) == {f"{server.url}/", f"{server.url}/feed"}
