"""Simulated runs on links that vary, are shared, or have latency, with times that can be worked out by hand.

Alone, a task downloads for 2 s, trains for 10 s and uploads for 3 s, from 10 s of device time on.
"""

import statistics
from collections import Counter
from dataclasses import replace

import pytest
from pytest import approx

from fedrig.launch.common import Request
from fedrig_core.devices.task import Origin, Payload
from fedrig_core.errors import ExperimentError
from fedrig_core.links import tcp
from fedrig_core.record.events import RunEnded, TaskEnded
from fedrig_server.fleets.host import Host
from tests.pins.runs import EXPERIMENTS, play
from tests.rounds.rig import ALWAYS, MODEL_BYTES, PROFILES, Rig, mix
from tests.runs import events_of

MEGABITS = MODEL_BYTES * 8e-6
DOWN_MBPS, UP_MBPS = MEGABITS / 2, MEGABITS / 3
PATIENT = "round.deadline_s=500"


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def shared(name, devices=None, **rates):
    keys = {"devices": devices, **{f"{direction}link_mbps": rate for direction, rate in rates.items()}}
    return [f"bottlenecks.{name}.{key}={value}" for key, value in keys.items() if value]


def own_link(rig, *lines, trace=()):
    """Gives every device this link. `trace` lists the rows of a file called rates.csv."""
    (rig.folder / "rates.csv").write_text("time_s,mbps\n" + "".join(f"{at},{mbps}\n" for at, mbps in trace))
    (rig.folder / "profiles.toml").write_text(PROFILES + "[links.own]\n" + "\n".join(lines))
    return "population.links=own"


def phases(run):
    return [approx(task.measured.in_order) for task in run.tasks]


def load_by_step(tasks, direction):
    load = Counter()
    for traffic in filter(None, (getattr(task.network, direction) for task in tasks)):
        for step, size in enumerate(traffic.moved_bytes, traffic.first_step):
            load[step] += size * 8e-6 / traffic.step_s
    return load


def test_devices_behind_one_link_split_it(rig):
    run = rig.run(*shared("server", down=DOWN_MBPS, up=2 * UP_MBPS), PATIENT)
    assert phases(run) == [(8, 10, 6)] * 4
    assert {(task.network.bottleneck, task.transfers_are_modelled) for task in run.tasks} == {
        ("server", True)
    }
    assert run.tasks[0].network.unshared.in_order == approx((2, 10, 3))
    assert max(load_by_step(run.tasks, "download").values()) == approx(DOWN_MBPS, rel=1e-4)
    assert sum(run.tasks[0].network.upload.moved_bytes) == MODEL_BYTES


@pytest.mark.parametrize("other_limit_mbps", [None, 1e6])
def test_a_slow_direction_does_not_flatten_the_peak_of_the_other(rig, other_limit_mbps):
    """The slow direction takes 213 s. In the other, all four transfer at once, for 2 s or 3 s."""
    run = rig.run(*shared("server", down=other_limit_mbps, up=1), PATIENT)
    assert run.summary["server_peak_mbps"] == approx({"sent": 4 * DOWN_MBPS, "received": 1}, rel=1e-4)
    run = rig.run(*shared("server", down=1, up=other_limit_mbps), PATIENT)
    assert run.summary["server_peak_mbps"] == approx({"sent": 1, "received": 4 * UP_MBPS}, rel=1e-4)


def test_a_long_set_up_does_not_fill_the_record_with_empty_steps(rig):
    link = own_link(rig, "downlink_mbps = 10000", "uplink_mbps = 10000", "setup_s = 2")
    task = rig.run(link, *shared("server", down=1e6)).tasks[0]
    assert task.network.download.moved_bytes == [0] * 8 + [MODEL_BYTES]


def test_each_run_of_devices_has_its_own_and_the_last_may_be_short(rig):
    run = rig.run(*shared("wifi", 3, down=DOWN_MBPS), PATIENT)
    assert phases(run) == [(6, 10, 3)] * 3 + [(2, 10, 3)]


def test_bottlenecks_nest(rig):
    """Three devices get a third of a link each. The fourth gets the half that the server has left."""
    run = rig.run(*shared("wifi", 3, down=DOWN_MBPS), *shared("server", down=1.5 * DOWN_MBPS), PATIENT)
    assert phases(run) == [(6, 10, 3)] * 3 + [(4, 10, 3)]
    assert [task.network.bottleneck for task in run.tasks] == ["wifi"] * 3 + ["server"]


def test_only_transfers_that_overlap_compete(rig):
    run = rig.run("data.devices=2", mix(0.5), *shared("server", up=UP_MBPS), PATIENT)
    assert [task.measured.upload_s for task in run.tasks] == approx([3, 3])


def test_a_device_that_is_offline_leaves_its_share_to_the_others(rig):
    run = rig.run(*rig.trace(ALWAYS, [(0, 11), (20, 1000)]), *shared("server", down=DOWN_MBPS), PATIENT)
    assert [task.measured.download_s for task in run.tasks] == approx([2.5, 2.5])
    assert [task.elapsed_s for task in run.tasks] == approx([15.5, 24.5])


def test_a_deadline_stops_a_shared_transfer_where_it_is(rig):
    run = rig.run(*shared("server", down=DOWN_MBPS, up=UP_MBPS), "round.deadline_s=21")
    assert run.verdicts == [("late", "upload")] * 4
    assert [task.uploaded_bytes for task in run.tasks] == approx([MODEL_BYTES / 4] * 4, abs=2)
    assert [task.intended.in_order for task in run.tasks] == [approx((8, 10, 12))] * 4


def test_the_bottleneck_is_to_blame_for_every_task_that_it_stopped(rig):
    """Each gets a sixteenth of its rate. Its upload has not begun, and would have the server to itself."""
    trace = [(0, DOWN_MBPS), (29, 0), (31, DOWN_MBPS), (1000, DOWN_MBPS)]
    lines = f"uplink_mbps = {UP_MBPS}", "trace_start_s = 0", 'downlink_trace = "rates.csv"'
    settings = *shared("server", down=DOWN_MBPS / 4, up=UP_MBPS / 2), "round.deadline_s=25"
    run = rig.run(own_link(rig, *lines, trace=trace), *settings)
    assert [task.intended.in_order for task in run.tasks] == [approx((34, 10, 6))] * 4
    assert run.summary["late_by_bottleneck"] == {"server": 4}


def test_many_cores_do_not_speed_up_links_that_send_packet_by_packet(rig):
    link = own_link(rig, 'downlink_trace = "rates.csv"', "uplink_mbps = 8", trace=[(0, 80), (1, 80)])
    payloads = dict.fromkeys(range(4), Payload(10**9, 0))
    tasks = rig.federation(link, "round.deadline_s=1000").planner.plan(Origin(1, 0.0, 0), payloads)
    host = Host(cores=64, task_cpu_s=0.0, step_cpu_s=0.0, byte_cpu_s=1e-9)
    # Together they download 40 MB/s, which is twice what the server's qdisc is asked to carry.
    assert (host.speed_together([tasks]), host.speed_in_pool(tasks[0], 4)) == approx((0.5, 0.5), rel=0.03)


@pytest.mark.parametrize("runs_on", [False, True])
def test_a_hopeless_task_does_not_follow_its_trace_for_ever(rig, runs_on):
    link = own_link(rig, 'downlink_trace = "lte"', "uplink_mbps = 100")
    federation = rig.federation(link)
    payloads = {0: Payload(10**12, 0)}
    (task,) = federation.planner.plan(Origin(1, 0.0, 0), payloads, runs_on=runs_on)
    assert task.intended.download_s == approx(10**12 / task.downlink_bytes_per_s, rel=1e-3)
    assert len(task.transfers.download.times_s) < 1000


def test_the_bottleneck_that_is_named_is_the_one_that_held_a_task_longest(rig):
    """A slow download meets few events, and a quick upload meets one for each row of its trace."""
    trace = [(tenth / 10, 50 + tenth % 2) for tenth in range(10)]
    link = own_link(rig, f"downlink_mbps = {DOWN_MBPS}", 'uplink_trace = "rates.csv"', trace=trace)
    run = rig.run(link, *shared("wifi", 2, down=DOWN_MBPS / 10), *shared("server", up=2 * UP_MBPS), PATIENT)
    assert phases(run) == [(40, 10, 6)] * 4
    assert [task.network.bottleneck for task in run.tasks] == ["wifi"] * 4


def test_a_bottleneck_is_named_even_if_it_held_a_task_for_less_than_a_step(rig):
    link = own_link(rig, f"downlink_mbps = {MEGABITS / 128}", f"uplink_mbps = {MEGABITS}")
    run = rig.run(link, *shared("server", up=MEGABITS), "round.deadline_s=500", "round.window_s=7")
    assert phases(run) == [(128, 10, 4)] * 4
    assert [task.network.bottleneck for task in run.tasks] == ["server"] * 4


def test_a_round_that_closes_early_favours_no_device_and_counts_the_bytes_that_moved(rig):
    settings = *shared("server", up=UP_MBPS), "round.select=2", "round.over_select=2", "rounds=12", PATIENT
    run = rig.run(*settings)
    assert {task.device for task in run.tasks if task.outcome == "accepted"} == {0, 1, 2, 3}
    run = rig.run(*settings, mix(0.5), "training.max_samples=10")
    cut_off = [task for task in run.tasks if task.cause == "round_closed"]
    assert cut_off and all(0 < task.uploaded_bytes < MODEL_BYTES for task in cut_off)
    assert all(sum(task.network.upload.moved_bytes) == task.uploaded_bytes for task in cut_off)


def test_partial_work_allows_for_the_share(rig):
    run = rig.run(*shared("server", down=DOWN_MBPS, up=2 * UP_MBPS), "round.partial_work=accept")
    assert [(task.outcome, task.steps) for task in run.tasks] == [("accepted", 4)] * 4


CHURN = "data.devices=24", "round.select=8", "rounds=8", "population.scenario=H", "population.trace=lively"
CHURN += mix(0.25), "round.deadline_s=40"
SCHEDULES = [
    (),
    ("round.over_select=1.5",),
    ("round.late_updates=keep",),
    ("round.schedule=buffer", "algorithm.buffer=3"),
    ("population.on_offline=drop",),
]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_bottleneck_that_is_never_full_changes_nothing(rig, schedule):
    link = own_link(rig, "downlink_mbps = { mean = 20, sd = 5 }", 'uplink_trace = "lte"', "latency_ms = 30")
    settings = *CHURN, link, *schedule
    alone, wide = rig.run(*settings), rig.run(*settings, *shared("server", down=1e5, up=1e5))
    assert alone.verdicts == wide.verdicts and len(set(alone.verdicts)) > 1
    assert phases(alone) == [task.measured.in_order for task in wide.tasks]
    assert [task.uploaded_bytes for task in alone.tasks] == approx(
        [task.uploaded_bytes for task in wide.tasks], abs=2
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_no_bottleneck_ever_carries_more_than_it_can(rig, schedule):
    link = own_link(
        rig, 'downlink_trace = "wifi"', 'uplink_trace = "wifi"', "latency_ms = 10", "loss = 0.001"
    )
    run = rig.run(
        *CHURN, link, *schedule, *shared("cell", 6, down=20, up=10), *shared("server", down=45, up=25)
    )
    for direction, cell_mbps, server_mbps in (("download", 20, 45), ("upload", 10, 25)):
        assert max(load_by_step(run.tasks, direction).values()) <= server_mbps * 1.0001
        cells = ([task for task in run.tasks if task.device // 6 == cell] for cell in range(4))
        peak_mbps = max(max(load_by_step(tasks, direction).values(), default=0) for tasks in cells)
        assert peak_mbps == approx(cell_mbps, rel=1e-4)


def test_under_a_buffer_a_later_task_slows_an_earlier_one(rig):
    """The quick device is back to upload at 29 s, and has a second left when the slow one starts."""
    (rig.folder / "profiles.toml").write_text(PROFILES.replace("3000", "2800"))
    buffered = "round.schedule=buffer", "algorithm.buffer=1", "round.window_s=1", "rounds=3", PATIENT
    run = rig.run("data.devices=2", mix(0.5), *buffered, *shared("server", up=UP_MBPS))
    uploads = [(task.device_class, approx(task.measured.upload_s)) for task in run.tasks if not task.cause]
    assert uploads == [("quick", 3), ("quick", 4), ("slow", 4)]


def test_a_transfer_takes_what_the_trace_allows_zero_included(rig):
    """From 10 s it moves half the model, waits three seconds, and goes on at a quarter of the rate."""
    trace = [(0, DOWN_MBPS), (11, 0), (14, DOWN_MBPS / 4), (100, DOWN_MBPS)]
    lines = 'downlink_trace = "rates.csv"', f"uplink_mbps = {UP_MBPS}"
    assert (
        phases(rig.run(own_link(rig, *lines, "trace_start_s = 0", trace=trace), PATIENT)) == [(8, 10, 3)] * 4
    )
    later = own_link(rig, *lines, "trace_start_s = 3", trace=trace)
    assert phases(rig.run(later, PATIENT)) == [(9, 10, 3)] * 4


def test_a_trace_repeats_and_goes_on_while_its_device_is_offline(rig):
    """The link works in every other second. The download has 10 to 11 s, and the device is back at 15 s."""
    link = own_link(
        rig,
        'downlink_trace = "rates.csv"',
        "uplink_mbps = 100",
        "trace_start_s = 0",
        trace=[(0, DOWN_MBPS), (1, 0)],
    )
    run = rig.run(link, *rig.trace(ALWAYS, [(0, 11), (15, 1000)]), PATIENT)
    assert [task.measured.download_s for task in run.tasks] == approx([3, 3])
    assert run.tasks[1].elapsed_s - run.tasks[0].elapsed_s == approx(4)


def test_each_device_has_its_own_place_in_a_trace(rig):
    run = rig.run(own_link(rig, 'downlink_trace = "lte"', 'uplink_trace = "lte"'), PATIENT)
    assert len({task.measured.download_s for task in run.tasks}) == 4


def test_latency_costs_what_the_tcp_model_says_and_an_outage_costs_it_again(rig):
    link = own_link(rig, f"downlink_mbps = {DOWN_MBPS}", f"uplink_mbps = {UP_MBPS}", "latency_ms = 50")
    path = tcp.Path(0.1, 0.0, MODEL_BYTES / 2, "cubic")
    parts = tcp.stretches(MODEL_BYTES, path, None)
    expected_s = sum(wait_s + size / min(most, path.bytes_per_s) for wait_s, size, most in parts)
    steady, broken = rig.run(link, *rig.trace(ALWAYS, [(0, 11), (15, 1000)]), PATIENT).tasks
    assert steady.measured.download_s == approx(expected_s) and expected_s > 2.2
    assert broken.measured.download_s > expected_s + tcp.reconnection_s(path)
    assert broken.measured.upload_s == approx(steady.measured.upload_s)
    (in_training,) = rig.run(link, *rig.trace([(0, 15), (16, 1000)]), PATIENT).tasks
    assert in_training.measured.upload_s == approx(steady.measured.upload_s + tcp.reconnection_s(path))


def test_loss_is_drawn_from_the_seed_and_hurts_cubic_more_than_bbr(rig):
    link = own_link(rig, "downlink_mbps = 20", "uplink_mbps = 20", "latency_ms = 50", "loss = 0.01")

    def downloads_s(*settings):
        return [task.measured.download_s for task in rig.run(link, PATIENT, *settings).tasks]

    cubic = downloads_s()
    assert len(set(cubic)) == 4 and cubic == downloads_s() != downloads_s("seed=2")
    assert statistics.mean(cubic) > 4 * statistics.mean(downloads_s("fleet.congestion_control=bbr"))


@pytest.mark.parametrize("schedule", SCHEDULES[:4])
def test_a_resumed_run_gives_tasks_in_flight_the_shares_that_they_had(rig, schedule):
    link = own_link(rig, 'downlink_trace = "lte"', "uplink_mbps = 9", "latency_ms = 10", "loss = 0.001")
    settings = *CHURN, link, *schedule, *shared("cell", 6, down=20, up=10), *shared("server", down=45)
    requests = [
        Request(str(rig.file), settings, rig.folder / name, resume=True) for name in ("whole", "broken")
    ]
    assert play(requests[0]) == 0 and play(requests[1], stop_round=4) == 130 and play(requests[1]) == 0
    whole, resumed = (
        [replace(task, task_id="", wall_s=0) for task in events_of(each.out, TaskEnded)] for each in requests
    )
    assert whole == resumed


@pytest.mark.parametrize("settings", [(), shared("server", down=DOWN_MBPS)])
def test_a_kept_task_meets_its_outages_however_long_its_link_holds_it_up(rig, settings):
    """It expects to take about 15 s. It is ready to upload at 22 s, but its uplink is out until 210 s."""
    trace = [(0, UP_MBPS), (20, 0), (210, UP_MBPS), (5000, UP_MBPS)]
    lines = f"downlink_mbps = {DOWN_MBPS}", 'uplink_trace = "rates.csv"', "trace_start_s = 0"
    settings = *settings, own_link(rig, *lines, trace=trace), *rig.trace([(0, 211), (241, 1000)])
    settings += "round.late_updates=keep", PATIENT
    (paused,) = rig.run(*settings).tasks
    assert (paused.elapsed_s, paused.outages) == (approx(233), ((201, 231),))
    (dropped,) = rig.run(*settings, "population.on_offline=drop").tasks
    assert (dropped.cause, dropped.elapsed_s) == ("dropped", 201)


def test_a_kept_task_whose_link_works_only_while_it_is_offline_is_an_error_and_no_hang(rig):
    lines = 'downlink_trace = "rates.csv"', "uplink_mbps = 10", "trace_start_s = 0"
    link = own_link(rig, *lines, trace=[(0, 0), (500, 100)])
    with pytest.raises(ExperimentError, match="moves next to nothing while it is online"):
        rig.run(link, *rig.trace([(0, 500)]), "round.late_updates=keep", "round.deadline_s=1e8")


@pytest.mark.parametrize("stop_round", [1, 2, 3, 4])
def test_bottlenecks_leave_the_training_of_a_resumed_run_alone(tmp_path, stop_round):
    """Faithful FedPD notes at each broadcast whether the round is skipped. A skipped one moves no bytes."""
    source, settings = EXPERIMENTS["fedpd_faithful"]
    settings = *settings, "data.devices=3", *shared("server", down=0.05, up=1)
    requests = [Request(source, settings, tmp_path / name, resume=True) for name in ("whole", "broken")]
    assert play(requests[0]) == 0 and play(requests[1], stop_round) == 130 and play(requests[1]) == 0
    whole, resumed = (
        ([task.network for task in events_of(each.out, TaskEnded)], events_of(each.out, RunEnded)[-1])
        for each in requests
    )
    assert whole[0] == resumed[0] and whole[1].model_sha256 == resumed[1].model_sha256
    assert {0} < {use.payload_bytes[1] for use in whole[0]}
