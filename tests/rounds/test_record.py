"""The summary, the fidelity figures and the log, on handwritten histories."""

import json
import math
from dataclasses import asdict, fields, is_dataclass, replace

import pytest
from pytest import approx

from fedrig_core.errors import InputError
from fedrig_core.record import events
from fedrig_core.record.events import Phases
from fedrig_core.record.log import EventLog, read_events
from fedrig_core.record.summary import Summary
from tests.rounds.rig import mix


def created(**changes):
    fields = {
        **{"fedrig_version": "1", "created_at": "", "experiment": {"task": "digits"}, "model_bytes": 100},
        **{"algorithm_label": "FedAvg", "class_counts": {"m": 2}, "trace_assignment": None},
    }
    return events.RunCreated(**fields, step_time_is_estimate=True, **changes)


def task(measured=(2, 5, 3), **changes):
    fields = {
        **{"round": 1, "task_id": "a", "attempt": 1, "model_version": 0, "device": 0, "device_class": "m"},
        **{"link": "x", "samples": 9, "steps": 5, "full_steps": 5, "straggler": False, "start_s": 0.0},
        **{"outcome": "accepted", "cause": None, "elapsed_s": sum(measured), "outages": (), "speed": 1.0},
        **{"intended": Phases(2, 5, 3), "measured": Phases(*measured), "stopped_in": None},
        **{"meant_to_arrive": True, "downloaded_bytes": 100, "uploaded_bytes": 100},
    }
    return events.TaskEnded(**fields | changes)


def evaluated(number, accuracy, wall_s):
    scores = {"accuracy": accuracy, "weighted_accuracy": 0.7, "jain": 0.9, "loss": None}
    return events.Evaluated(
        round=number, time_s=0, evaluated_devices=2, accuracy_histogram=[2], wall_s=wall_s, **scores
    )


def history():
    enforcement = events.Enforcement("cgroup", "tc")
    return [
        created(),
        events.RunStarted(fleet="live", workers=2, enforcement=enforcement, speed=2, wall_s=100),
        events.CohortSelected(round=1, time_s=10, online=2, devices=[0, 1], deadline_s=None),
        task(steps=3, outages=((1.0, 2.0),), cpu=events.CpuUse(20, 1, 3, 1), worker=1),
        task(outcome="offline", cause="dropped", uploaded_bytes=0),
        events.RoundEnded(round=1, start_s=0, end_s=30, failure=None, model_version=1, diagnostics={"a": 1}),
        evaluated(1, 0.5, 116),
        events.Notice(level="info", text="é"),
        events.Notice(level="warning", text="too slow"),
        events.WorkersSampled(attached=1, workers=[events.WorkerHealth(0, 0.5, 9)]),
        task(outcome="discarded", cause="round_failed", steps=3),
        task(outcome="late", cause="upload", uploaded_bytes=40),
        events.RoundEnded(round=2, start_s=30, end_s=60, failure="too_few_updates", model_version=1),
        events.RoundEnded(round=3, start_s=60, end_s=70, failure="too_few_online", model_version=1),
        evaluated(3, 0.6, 136),
        events.RunEnded(status="finished", error=None, model_sha256="abc", wall_s=150),
    ]


def test_the_summary_of_a_history():
    expected = {
        **{"status": "finished", "rounds_succeeded": 1, "rounds_failed": 2, "model_sha256": "abc"},
        "round_failures": {"too_few_updates": 1, "too_few_online": 1},
        "outcomes": {"accepted": 1, "late": 1, "offline": 1, "rejected": 0, "discarded": 1, "lost": 0},
        **{"partial_updates": 1, "interrupted_tasks": 2, "downloaded_bytes": 400, "uploaded_bytes": 240},
        **{"accuracy": 0.6, "weighted_accuracy": 0.7, "jain": 0.9, "loss": None, "evaluated_round": 3},
        **{"device_time_s": 70, "wall_time_s": 36, "warnings": ["too slow"]},
        "enforcement": {"cpu": "cgroup", "link": "tc"},
    }
    figures = Summary(history()).figures()
    assert {key: figures[key] for key in expected} == expected


def test_a_run_killed_at_its_start_claims_nothing():
    figures = Summary([created()]).figures()
    assert (figures["status"], figures["accuracy"], figures["device_time_s"]) == ("interrupted", None, 0)
    assert (figures["fidelity"]["trustworthy"], figures["fidelity"]["task_error_p50"]) == (None, None)


def fidelity(*tasks):
    return Summary([created(), *tasks]).figures()["fidelity"]


def test_errors_by_hand():
    found = fidelity(task((2.2, 4.5, 3.9)))
    assert (found["task_error_p50"], found["compute_error_p50"]) == approx((0.06, 0.1))
    assert (found["transfer_error_p50"], found["tasks_checked"]) == (approx(0.2), 1)


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ([0.029] * 9, True),
        ([-0.031] * 9, False),
        ([0] * 96 + [0.5] * 4, True),
        ([0] * 94 + [0.11] * 6, False),
    ],
)
def test_the_verdict_needs_both_percentiles(errors, verdict):
    assert fidelity(*(task((2, 5 + 10 * error, 3)) for error in errors))["trustworthy"] is verdict


def test_phases_under_a_wall_second_have_no_error_of_their_own():
    found = fidelity(task((4, 5.5, 6), speed=4.0))
    assert (found["compute_error_p50"], found["transfer_error_p50"]) == (approx(0.1), None)


@pytest.mark.parametrize(
    ("measured", "meant_to_arrive", "error"),
    [((2, 1, 0), False, 0), ((3, 2, 0), False, 0.25), ((2, 12, 0), False, 1), ((2, 4, 0), True, 1)],
)
def test_a_cancelled_task_counts_as_far_as_it_got(measured, meant_to_arrive, error):
    cancelled = task(measured, outcome="late", stopped_in="training", meant_to_arrive=meant_to_arrive)
    assert fidelity(cancelled)["task_error_p50"] == approx(error)


@pytest.mark.parametrize(("training_s", "checked", "verdict"), [(4, 0, None), (20, 1, False)])
def test_a_task_that_the_runs_end_cut_off_counts_only_if_it_was_overdue(training_s, checked, verdict):
    cut_off = task((2, training_s, 0), outcome="discarded", cause="run_ended", stopped_in="training")
    fidelity = Summary([created(), cut_off]).figures()["fidelity"]
    assert (fidelity["tasks_checked"], fidelity["trustworthy"]) == (checked, verdict)


def test_stale_updates_that_nobody_screened_do_not_hide_divergence():
    stale, broken = task(outcome="discarded", cause="stale"), task(outcome="rejected", cause="not_finite")
    ending = events.RoundEnded(round=1, start_s=0, end_s=30, failure="too_few_updates", model_version=0)
    assert Summary([created(), stale, stale, broken, ending]).diverged


def test_the_shares_of_the_slowing():
    found = fidelity(task(cpu=events.CpuUse(20, used_wall_s=1, throttled_wall_s=3, paced_wall_s=1)))
    assert (found["cgroup_share"], found["pacing_share"]) == (0.75, 0.25)


def write_log(folder, entries):
    log = EventLog(folder, [])
    log.record(*entries)
    log.close()
    return folder / "events.jsonl"


def test_every_kind_of_event_comes_back_from_the_log(tmp_path):
    entries = history()
    write_log(tmp_path, entries)
    assert list(read_events(tmp_path)) == entries


def test_a_torn_last_line_is_left_out_and_a_damaged_one_is_named(tmp_path):
    path = write_log(tmp_path, history())
    path.write_bytes(path.read_bytes()[:-9])
    assert len(list(read_events(tmp_path))) == 15
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(InputError, match=r"events\.jsonl, line 16"):
        list(read_events(tmp_path))


def test_a_newer_log_is_refused(tmp_path):
    write_log(tmp_path, [created(format=2)])
    with pytest.raises(InputError, match="newer fedrig"):
        list(read_events(tmp_path))


def test_a_runs_summary_follows_from_its_log_alone(rig):
    run = rig.run(*rig.trace([(0, 14), (18, 99)], [(0, 12)]), mix(0.5), "rounds=4")
    assert Summary(read_events(run.folder)).figures() == json.loads((run.folder / "summary.json").read_text())
    assert (run.summary["fidelity"]["trustworthy"], run.summary["accuracy"]) == (None, None)


def test_tasks_that_are_meant_to_be_late_do_not_hide_slow_arrivals():
    late = task((2, 4, 0), outcome="late", cause="training", stopped_in="training", meant_to_arrive=False)
    found = Summary([created(), *[late] * 60, *[task((2, 5.9, 3))] * 40]).figures()["fidelity"]
    assert (found["task_error_p50"], found["arrival_error_p50"]) == (0, approx(0.09))
    assert found["trustworthy"] is False


@pytest.mark.parametrize(
    "loss",
    [
        task((2, 1, 0), outcome="lost", cause="worker_lost", stopped_in="training"),
        events.CohortSelected(round=2, time_s=9, online=1, devices=[0], deadline_s=None, missing_workers=1),
    ],
)
def test_one_lost_worker_spoils_a_live_run_and_no_speed_would_mend_it(loss):
    found = Summary([created(), *[task()] * 70, loss]).figures()["fidelity"]
    assert (found["trustworthy"], found["lost_workers"], found["suggested_speed"]) == (False, True, None)


def test_events_that_a_later_release_adds_are_passed_over(tmp_path):
    path = write_log(tmp_path, [created()])
    path.write_text(path.read_text() + '{"event": "phase_began", "wall_s": 1}\n')
    assert [event.event for event in read_events(tmp_path)] == ["run_created"]


def with_every_float(value, number):
    if is_dataclass(value):
        return replace(
            value, **{f.name: with_every_float(getattr(value, f.name), number) for f in fields(value)}
        )
    if isinstance(value, dict):
        return {name: with_every_float(each, number) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_every_float(each, number) for each in value)
    return number if isinstance(value, float) else value


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
def test_numbers_that_are_not_finite_leave_a_log_of_plain_json_that_opens_again(tmp_path, number):
    ended = events.RoundEnded(
        round=1, start_s=0.0, end_s=1.0, failure=None, model_version=1, diagnostics={"a/b": 0.5, "0": 0.5}
    )
    written = [
        *history(),
        replace(created(label_samples={"0": 1.0}), experiment={"task": "digits", "options": {"x": 1.0}}),
        replace(evaluated(1, 0.5, 0), metrics={"f1": 0.5}),
        task(measured=(2.0, 5.0, 3.0)),
        replace(ended, label_samples=[1.0, 2.0]),
    ]
    log = EventLog(tmp_path, [])
    log.record(*with_every_float(written, number))
    log.close()
    for line in (tmp_path / "events.jsonl").read_text(encoding="utf-8").splitlines():
        json.loads(line, parse_constant=pytest.fail)
    *others, last_task, last = read_events(tmp_path)
    assert len(others) == len(written) - 2
    assert last.diagnostics == approx({"a/b": math.nan, "0": math.nan}, nan_ok=True)
    assert all(map(math.isnan, asdict(last_task.measured).values())) and last_task.speed is None
