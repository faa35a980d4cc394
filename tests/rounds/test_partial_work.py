from collections import Counter

import pytest
from pytest import approx

from tests.rounds.rig import ALWAYS, mix

ACCEPT = "round.partial_work=accept"
# Five epochs of ten steps take a quick device 55 s. A straggler finishes one to four in 105 s.
STRAGGLING = (
    *("population.scenario=U", "data.devices=10", "population.stragglers=0.3"),
    *("training.epochs=5", "round.deadline_s=105", "rounds=20"),
)


@pytest.mark.parametrize(("margin", "steps"), [(0, 5), (0.1, 4), (0.3, 3), (0.9, 1)])
def test_partial_work_aims_to_arrive_a_margin_early(rig, margin, steps):
    run = rig.run(mix(0.25), ACCEPT, f"round.safety_margin={margin}")
    assert Counter((task.steps, task.outcome) for task in run.tasks) == {
        (10, "accepted"): 3,
        (steps, "accepted"): 1,
    }
    assert run.lengths_s == approx([10 + max(15, 5 + 3 * steps)])
    assert (run.summary["partial_updates"], {task.samples for task in run.tasks}) == (1, {100})


def test_partial_work_allows_for_outages(rig):
    # 18 s, less 8 s offline and 5 s of transfers.
    run = rig.run(*rig.trace([(0, 14), (22, 99)], ALWAYS), ACCEPT)
    assert [(task.steps, task.outcome) for task in run.tasks] == [(5, "accepted"), (10, "accepted")]


def test_a_device_without_time_for_one_step_is_late(rig):
    run = rig.run(mix(0.25), ACCEPT, "round.deadline_s=7")
    assert Counter(task.outcome for task in run.tasks) == {"accepted": 3, "late": 1}


def test_stragglers_are_a_fixed_share_and_miss_the_deadline(rig):
    run = rig.run(*STRAGGLING)
    assert Counter(task.round for task in run.tasks if task.straggler) == dict.fromkeys(range(1, 21), 3)
    assert {(task.straggler, task.outcome) for task in run.tasks} == {(True, "late"), (False, "accepted")}
    assert run.lengths_s == approx([115] * 20)


def test_without_a_margin_stragglers_deliver_whole_epochs_at_the_deadline(rig):
    run = rig.run(*STRAGGLING, ACCEPT, "round.safety_margin=0")
    stragglers = [task for task in run.tasks if task.straggler]
    assert {task.steps for task in stragglers} == {10, 20, 30, 40}
    assert {task.outcome for task in run.tasks} == {"accepted"}
    assert [task.elapsed_s for task in stragglers] == approx([105] * 60)


def test_rounding_makes_no_straggler_late(rig):
    overrides = "fleet.timing_only=true", "population.stragglers=0.9", "round.safety_margin=0", "rounds=100"
    assert rig.run(*overrides, ACCEPT, source="mnist").summary["outcomes"]["accepted"] == 1000


def test_a_stragglers_margin_costs_it_steps(rig):
    # Training may take 89.5 s of the 100 s in which it would finish its epochs.
    run = rig.run(*STRAGGLING, ACCEPT)
    assert {task.steps for task in run.tasks if task.straggler} == {8, 17, 26, 35}


def test_waiting_for_stragglers_lengthens_the_round(rig):
    run = rig.run(*STRAGGLING, "round.partial_work=wait")
    assert {(task.steps, task.outcome) for task in run.tasks} == {(50, "accepted")}
    times_s = {round(task.elapsed_s, 3) for task in run.tasks if task.straggler}
    assert times_s == {round(5 + 100 * 5 / epochs, 3) for epochs in (1, 2, 3, 4)}
    assert run.lengths_s[0] == approx(10 + max(task.elapsed_s for task in run.tasks[:10]))
