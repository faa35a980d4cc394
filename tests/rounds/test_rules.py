"""The round's rules, on the simulated fleet."""

from collections import Counter

import pytest
from pytest import approx

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.record import events
from fedrig_core.record.log import read_events
from tests.rounds.rig import ALWAYS, MODEL_BYTES, mix

ACCEPTED, DISCARDED = ("accepted", None), ("discarded", "round_failed")


def test_a_round_lasts_the_window_and_its_slowest_task(rig):
    run = rig.run("rounds=2", mix(0.25), "round.deadline_s=99")
    assert run.lengths_s == approx([45, 45])
    assert [cohort.time_s for cohort in run.cohorts] == approx([10, 55])
    assert sorted(task.elapsed_s for task in run.tasks[:4]) == approx([15, 15, 15, 35])
    assert [task.model_version for task in run.tasks] == [0] * 4 + [1] * 4
    assert len({task.task_id for task in run.tasks}) == 8
    assert run.summary["device_time_s"] == approx(90)
    assert run.summary["downloaded_bytes"] == run.summary["uploaded_bytes"] == 8 * MODEL_BYTES


def test_one_late_task_makes_even_a_successful_round_last_the_deadline(rig):
    run = rig.run(mix(0.25))
    assert Counter(run.verdicts) == {ACCEPTED: 3, ("late", "training"): 1}
    assert (run.lengths_s, run.summary["rounds_succeeded"]) == ([30], 1)


def test_the_deadline_covers_the_upload(rig):
    run = rig.run(mix(0.25), "round.deadline_s=33")
    (late,) = (task for task in run.tasks if task.outcome == "late")
    assert (late.cause, late.elapsed_s) == ("upload", 33)
    assert late.measured.in_order == approx((2, 30, 1))
    assert (late.downloaded_bytes, late.uploaded_bytes) == (MODEL_BYTES, approx(MODEL_BYTES / 3, abs=1))


@pytest.mark.parametrize(("fraction", "succeeds"), [(0.7, True), (0.71, False), (1, False)])
def test_the_update_fraction_is_of_the_selected(rig, fraction, succeeds):
    run = rig.run("data.devices=10", mix(0.3), f"round.update_fraction={fraction}", "rounds=2")
    assert Counter(run.verdicts) == {ACCEPTED if succeeds else DISCARDED: 14, ("late", "training"): 6}
    assert [each.failure for each in run.rounds] == [None if succeeds else "too_few_updates"] * 2
    assert run.rounds[-1].model_version == 2 * succeeds
    assert run.lengths_s == [30, 30]


def test_a_round_without_any_update_fails_even_at_fraction_zero(rig):
    run = rig.run(*rig.trace([(0, 11)]))
    assert run.summary["round_failures"] == {"too_few_updates": 1}


def test_online_means_online_as_the_window_ends(rig):
    run = rig.run(*rig.trace([(0, 10)], [(10, 99)], [(0, 9), (11, 99)], [], ALWAYS))
    assert (run.cohorts[0].online, run.cohorts[0].devices) == (2, [1, 4])


def test_too_few_online_costs_the_window_and_a_round(rig):
    run = rig.run(*rig.trace(ALWAYS, [(25, 99)], []), "round.min_select=2", "rounds=3")
    assert [each.failure for each in run.rounds] == ["too_few_online", "too_few_online", None]
    assert run.lengths_s == approx([10, 10, 25])
    assert [cohort.devices for cohort in run.cohorts] == [[], [], [0, 1]]


def test_the_run_starts_at_its_place_in_a_looping_trace(rig):
    run = rig.run(*rig.trace([(0, 50)], [(500, 550)]), "population.start_s=2495")
    assert run.cohorts[0].devices == [1]


def test_selection_reaches_everyone_and_follows_the_seed(rig):
    def cohorts(seed):
        run = rig.run("data.devices=10", "round.select=3", "rounds=40", f"seed={seed}")
        return [cohort.devices for cohort in run.cohorts]

    first = cohorts(1)
    assert {len(set(cohort)) for cohort in first} == {3}
    assert set().union(*first) == set(range(10))
    assert first == cohorts(1) != cohorts(2)


@pytest.mark.parametrize(
    ("on_offline", "online", "verdict", "elapsed_s", "length_s"),
    [
        ("pause", [(0, 14), (18, 99)], ACCEPTED, 19, 29),
        ("pause", [(0, 11), (12, 23), (25, 99)], ACCEPTED, 18, 28),
        ("pause", [(0, 14), (20, 99)], ("offline", "paused"), 20, 30),
        ("pause", [(0, 26)], ACCEPTED, 15, 25),
        ("drop", [(0, 14), (15, 99)], ("offline", "dropped"), 4, 30),
        ("drop", [(0, 26)], ACCEPTED, 15, 25),
    ],
)
def test_going_offline(rig, on_offline, online, verdict, elapsed_s, length_s):
    run = rig.run(*rig.trace(online, ALWAYS), f"population.on_offline={on_offline}")
    assert run.verdicts == [verdict, ACCEPTED]
    assert (run.tasks[0].elapsed_s, run.lengths_s[0]) == approx((elapsed_s, length_s))
    assert run.summary["interrupted_tasks"] == (len(online) > 1)


def test_a_device_too_slow_in_any_case_is_late_rather_than_offline(rig):
    run = rig.run(*rig.trace(*[[(0, 14), (15, 99)]] * 2), mix(0.5))
    assert set(run.verdicts) == {ACCEPTED, ("late", "training")}


def test_a_task_can_be_caught_in_its_download(rig):
    task = rig.run(*rig.trace([(0, 11)])).tasks[0]
    assert (task.stopped_in, task.outages) == ("download", ((1, 20),))
    assert (task.downloaded_bytes, task.uploaded_bytes) == (approx(MODEL_BYTES / 2, abs=1), 0)


def test_waiting_sits_out_a_long_outage(rig):
    run = rig.run(*rig.trace([(0, 14), (514, 900)]), "round.partial_work=wait")
    assert (run.verdicts, run.lengths_s) == ([ACCEPTED], approx([525]))


@pytest.mark.parametrize(
    ("scenario", "classes", "online", "deadline_s"),
    [
        ("U", {"quick"}, 4, None),
        ("DH", {"quick", "slow"}, 4, 20),
        ("BH", {"quick"}, 3, 20),
        ("H", {"quick", "slow"}, 3, 20),
    ],
)
def test_scenarios(rig, scenario, classes, online, deadline_s):
    run = rig.run(*rig.trace(ALWAYS, ALWAYS, ALWAYS, []), mix(0.5), f"population.scenario={scenario}")
    assert {task.device_class for task in run.tasks} == classes
    assert (run.cohorts[0].online, run.cohorts[0].deadline_s) == (online, deadline_s)


def test_scenario_u_ignores_the_deadline(rig):
    run = rig.run("population.scenario=U", "round.deadline_s=1")
    assert (run.verdicts, run.lengths_s) == ([ACCEPTED] * 4, approx([25]))


@pytest.mark.parametrize(
    ("algorithm", "phases_s"),
    [("fedprox", (2, 10, 3)), ("fedpd", (2, 10, 3)), ("scaffold", (4, 10, 6)), ("qfedavg", (2, 10 + 20, 3))],
)
def test_an_algorithms_extra_work_takes_time(rig, algorithm, phases_s):
    # q-FedAvg reads all 600 samples first: 60 forward passes, each a third of a step.
    run = rig.run(f"algorithm.name={algorithm}", "data.devices=100", "population.scenario=U")
    assert run.tasks[0].intended.in_order == approx(phases_s)


def test_faithful_fedpd_needs_every_update(rig):
    run = rig.run("algorithm.name=fedpd_faithful", mix(0.25))
    assert Counter(run.verdicts) == {DISCARDED: 3, ("late", "training"): 1}


def test_faithful_fedpd_downloads_only_after_an_exchange(rig):
    run = rig.run("algorithm.name=fedpd_faithful", "algorithm.skip_probability=0.5", "rounds=12")
    tasks = run.tasks[::4]
    uploads = [task.uploaded_bytes for task in tasks]
    assert set(uploads) == {0, MODEL_BYTES}
    assert [task.downloaded_bytes for task in tasks] == [MODEL_BYTES, *uploads[:-1]]


@pytest.mark.parametrize(("cap", "samples", "steps"), [("none", 600, 120), (95, 95, 20), (9999, 600, 120)])
def test_max_samples_caps_the_work_and_the_weight(rig, cap, samples, steps):
    overrides = "data.devices=100", "round.select=1", "training.epochs=2", "population.scenario=U"
    (task,) = rig.run(*overrides, f"training.max_samples={cap}").tasks
    assert (task.samples, task.steps, task.intended.training_s) == (samples, steps, steps)


def test_a_replay_takes_the_other_runs_starts_and_cohorts(rig, tmp_path):
    common = "data.devices=10", "round.select=3"
    original = rig.run(*common, "rounds=4", "round.window_s=50")
    run_simulated(Request(str(rig.file), [*common, "seed=9"], tmp_path / "replay"), original.folder)
    replayed = [each for each in read_events(tmp_path / "replay") if isinstance(each, events.CohortSelected)]
    assert [each.devices for each in replayed] == [each.devices for each in original.cohorts]
    assert [each.time_s for each in replayed] == approx([50, 115, 180, 245])
