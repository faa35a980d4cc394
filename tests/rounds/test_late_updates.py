"""Late updates that are kept. The rig's tasks take 15 s and 35 s, its window 10 and its deadline 20."""

import math

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.errors import InputError
from fedrig_core.learning.training import Job, LocalProblem, Trainer
from fedrig_core.learning.weights import Weights
from fedrig_server.schedules.choosing import schedule_for
from fedrig_server.schedules.replay import script_of
from tests.rounds.rig import ALWAYS, mix

KEEP = "round.late_updates=keep"
PAIR = KEEP, "data.devices=2", mix(0.5)


def rows(run):
    return [
        (task.round, task.started_round, task.device_class, task.outcome, task.cause) for task in run.tasks
    ]


def test_a_late_task_joins_the_round_in_which_it_arrives(rig):
    run = rig.run(*PAIR, "rounds=4")
    # The slow device is busy when round 2 selects at 40 s, and its update arrives at 45 s.
    assert [each.end_s for each in run.rounds] == approx([30, 55, 85, 110])
    assert [len(each.devices) for each in run.cohorts] == [2, 1, 2, 1]
    late = [task for task in run.tasks if task.device_class == "slow"]
    assert [(task.started_round, task.round, task.outcome) for task in late] == [
        (1, 2, "accepted"),
        (3, 4, "accepted"),
    ]
    assert [task.elapsed_s for task in late] == approx([35, 35])
    assert [each.diagnostics["mean_staleness"] for each in run.rounds] == [0, 0.5, 0, 0.5]


def test_a_round_does_not_wait_for_an_earlier_rounds_task(rig):
    run = rig.run(*PAIR, "rounds=2", "round.window_s=0", "round.deadline_s=16")
    assert [each.end_s for each in run.rounds] == approx([16, 31])
    (cut,) = (task for task in run.tasks if task.device_class == "slow")
    assert (cut.outcome, cut.cause, cut.round, cut.elapsed_s) == ("discarded", "run_ended", 2, approx(31))
    assert cut.stopped_in == "training"


def test_a_late_update_counts_toward_the_fraction_and_a_failed_round_makes_nothing_stale(rig):
    run = rig.run(*PAIR, "rounds=2", "round.update_fraction=1")
    assert [each.failure for each in run.rounds] == ["too_few_updates", None]
    assert rows(run)[0] == (1, 1, "quick", "discarded", "round_failed")
    assert run.rounds[1].diagnostics["mean_staleness"] == 0
    assert run.summary["outcomes"]["accepted"] == 2


def test_a_round_with_no_free_device_waits_for_the_busy_ones(rig):
    settings = *PAIR, "round.window_s=0", "round.deadline_s=16", "round.min_select=2", "rounds=4"
    run = rig.run(*settings)
    assert [each.end_s for each in run.rounds] == approx([16, 32, 48, 64])
    assert [each.failure for each in run.rounds] == [None, "too_few_online", None, None]
    assert [len(each.devices) for each in run.cohorts] == [2, 0, 0, 2]


def test_a_deadline_that_nobody_meets_is_no_reason_to_refuse(rig):
    run = rig.run(KEEP, "round.deadline_s=10", "rounds=2")
    assert [each.failure for each in run.rounds] == ["too_few_updates", None]


def test_an_update_beyond_the_cap_is_discarded(rig):
    run = rig.run(*PAIR, "rounds=2", "algorithm.max_staleness=0")
    assert (2, 1, "slow", "discarded", "stale") in rows(run)


def test_an_update_that_is_too_stale_does_not_end_the_wait(rig):
    settings = KEEP, mix(0.5), "round.window_s=0", "round.deadline_s=20", "round.min_select=3", "rounds=2"
    assert rig.run(*settings).rounds[1].end_s == approx(40)  # two late updates come, and it wants three
    assert rig.run(*settings, mix(0.75)).rounds[1].end_s == approx(35)
    assert rig.run(*settings, mix(0.75), "algorithm.max_staleness=0").rounds[1].end_s == approx(40)


def test_fitted_work_is_halved_after_a_drop_in_a_later_round(rig):
    away = *rig.trace(ALWAYS, [(0, 25), (30, 1000)]), "population.on_offline=drop"
    run = rig.run(KEEP, *away, mix(1), "round.fit_work=true", "round.deadline_s=10", "rounds=2")
    assert (2, 1, "slow", "offline", "dropped") in rows(run)
    run = rig.run(KEEP, *away, mix(1), "round.fit_work=true", "round.deadline_s=10", "rounds=6")
    assert [task.steps for task in run.tasks if task.device == 1][:3] == [10, 10, 1]


def test_the_disk_is_planned_for_tasks_that_last_many_rounds(rig):
    settings = (
        KEEP,
        "task=synthetic",
        "fleet.timing_only=false",
        "data.devices=99",
        "round.select=2",
        "rounds=99",
    )
    settings += mix(1), f"population.profiles={rig.profiles_for('synthetic')}", "training.epochs=9"
    short, long = (schedule_for(rig.federation(*settings, f"round.deadline_s={each}")) for each in (1, 999))
    assert short.disk_bytes > 3 * long.disk_bytes


def test_over_selection_closes_early_and_keeps_the_rest(rig):
    run = rig.run(KEEP, mix(0.5), "round.select=2", "round.over_select=2", "round.deadline_s=99", "rounds=2")
    assert [each.end_s for each in run.rounds] == approx([25, 50])
    assert [task.outcome for task in run.tasks] == ["accepted"] * 6


def test_a_paused_task_runs_on_and_a_dropped_one_frees_its_device(rig):
    away = rig.trace(ALWAYS, [(0, 20), (38, 1000)])
    paused = rig.run(KEEP, *away, "rounds=2")
    assert [(task.round, task.outcome, task.elapsed_s) for task in paused.tasks if task.device == 1] == [
        (2, "accepted", approx(33))
    ]
    dropped = rig.run(KEEP, *away, "rounds=2", "population.on_offline=drop")
    assert [task.cause for task in dropped.tasks if task.device == 1] == ["dropped", None]
    assert dropped.rounds[0].end_s == approx(30)  # the server cannot know that it is gone


def test_work_that_is_cut_to_end_at_the_deadline_is_on_time(rig):
    partial = (
        "round.partial_work=accept",
        "round.safety_margin=0",
        "training.epochs=3",
        "population.stragglers=1",
    )
    run = rig.run(KEEP, *partial, "rounds=9", "round.deadline_s=47.3", "round.window_s=0.1")
    assert {(task.outcome, task.round - task.started_round) for task in run.tasks} == {("accepted", 0)}


def test_without_late_tasks_the_rounds_are_those_of_dropping(rig):
    settings = "rounds=5", "data.devices=9", "round.select=3"
    kept, dropped = rig.run(KEEP, *settings), rig.run(*settings)
    assert [(each.devices, each.time_s) for each in kept.cohorts] == [
        (each.devices, each.time_s) for each in dropped.cohorts
    ]


def test_a_late_move_is_from_its_own_start_and_is_scaled(rig):
    training = (
        "task=synthetic",
        "fleet.timing_only=false",
        f"population.profiles={rig.profiles_for('synthetic')}",
    )
    settings = *PAIR, *training, "rounds=2", "algorithm.weighting=uniform"
    settings += ("round.deadline_s=8.5",)  # the two tasks take 8 s and 9 s
    run, federation = rig.run(*settings), rig.federation(*settings)
    trainer = Trainer(federation.module, federation.experiment)
    quick, slow = map(federation.population.class_of.index, ("quick", "slow"))

    def move(device, round_number, start):
        job = Job(device, round_number, federation.planner.full_steps(device))
        return (
            trainer.train(
                LocalProblem(Weights(start)), federation.data.train.shard(device), job
            ).weights.parameters
            - start
        )

    first = federation.initial_model.parameters
    second = first + move(quick, 1, first)
    expected = second + (move(quick, 2, second) + move(slow, 1, first) / math.sqrt(2)) / 2
    found = federation.layout.gather(load_file(run.folder / "model.safetensors")).parameters
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)


def test_a_replay_judges_each_task_in_the_same_round(rig):
    settings = KEEP, mix(0.5), "data.devices=8", "round.select=4", "rounds=9", "round.fit_work=true"
    settings += "population.stragglers=0.5", "training.epochs=2", "round.deadline_s=40"
    original = rig.run(*settings)
    replayed = rig.run(*settings, script=script_of(original.history))
    assert any(task.round > task.started_round for task in original.tasks)
    assert rows(replayed) == rows(original)
    assert [(task.steps, task.straggler, task.elapsed_s) for task in replayed.tasks] == [
        (task.steps, task.straggler, task.elapsed_s) for task in original.tasks
    ]


@pytest.mark.parametrize("other", ["round.late_updates=drop", "round.schedule=buffer"])
def test_another_schedule_cannot_replay_it(rig, other):
    original = rig.run(*PAIR, "rounds=2")
    with pytest.raises(InputError, match=r"late updates are kept and a run with .* cannot replay each other"):
        run_simulated(Request(str(rig.file), ("algorithm.buffer=2", other)), original.folder, port=None)
