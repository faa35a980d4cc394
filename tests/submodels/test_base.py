"""A frozen base of 100,000 bytes, beside 40,008 that are trained."""

from collections import defaultdict

import pytest
import torch

import fedrig
from fedrig.launch.common import Request
from fedrig_core.errors import InputError
from fedrig_core.net import wire
from fedrig_core.record.events import TaskEnded
from fedrig_server.trainers.grid import GridTrainers
from tests.fleets.in_process import on_workers
from tests.pins.runs import play, replay
from tests.runs import events_of
from tests.submodels import tasks

BASE, MODEL, CHARGE = 100_000, 40_008, "base.charge_download=true"
# A link moves 1 MB a second, so 0.06 s is not enough for the base.
CUT_OFF = "round.deadline_schedule={1=0.06, 3=9}", "rounds=5"
SCHEDULES = {
    "cohorts": ("round.select=4",),
    "over-selection": ("round.select=2", "round.over_select=2", "population.links=['plain', 'flash-1']"),
    "buffer": ("round.select=4", "round.schedule=buffer", "algorithm.buffer=2"),
    "kept": ("round.select=4", "round.late_updates=keep", "round.window_s=0.01"),
}


def downloads(folder):
    by_device = defaultdict(list)
    for task in sorted(events_of(folder, TaskEnded), key=lambda task: task.start_s):
        by_device[task.device].append(task)
    return by_device


def test_a_download_that_is_cut_off_carries_on(run):
    out = run("based", CHARGE, "round.deadline_schedule={1=0.06, 2=9}", "rounds=3")
    for own in downloads(out).values():
        assert [task.downloaded_bytes for task in own] == [60_000, 40_000 + MODEL, MODEL]
        assert [task.intended.download_s for task in own] == pytest.approx([0.140008, 0.080008, 0.040008])


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_device_pays_once_also_after_a_resume(run, request_for, fleet, schedule):
    settings = CHARGE, *CUT_OFF, *SCHEDULES[schedule]
    whole, stopped = run("based", *settings), request_for("based", *settings, out="stopped")
    for own in downloads(whole).values():
        left = BASE
        for task in own:
            if task.stopped_in != "download":
                assert task.downloaded_bytes == left + MODEL
            left = max(0, left - task.downloaded_bytes)
    assert any(len(own) > 1 and own[-1].downloaded_bytes == MODEL for own in downloads(whole).values())
    assert fleet(stopped, stop_round=2) == 130
    assert (stopped.out / "checkpoint.safetensors").stat().st_size < BASE
    assert fleet(Request(str(stopped.out / "experiment.toml"), out=stopped.out, resume=True)) == 0
    moved = (
        [(task.device, task.start_s, task.downloaded_bytes) for task in events_of(out, TaskEnded)]
        for out in (whole, stopped.out)
    )
    assert next(moved) == next(moved)


def test_a_message_holds_the_bytes_that_are_charged(run, monkeypatch):
    sizes, message_for = [], GridTrainers.message_for

    def noting(self, task):
        message = message_for(self, task)
        sizes.append((wire.link_bytes(wire.pack(message)[0]), task.payload.download_bytes))
        return message

    monkeypatch.setattr(GridTrainers, "message_for", noting)
    run("based", CHARGE, "round.deadline_schedule={1=0.06, 2=9}", "rounds=3", fleet=on_workers)
    assert set(sizes) == {(40_000 + MODEL,) * 2, (MODEL, MODEL)}


def test_a_run_can_save_only_what_was_trained(run):
    whole, trained = run("based"), run("based", "base.save=false", fleet=play, out="trained")
    assert (trained / "model.safetensors").stat().st_size < MODEL + 1000
    expected, result = fedrig.load_run(whole).state_dict(), fedrig.load_run(trained)
    assert set(result.state_dict()) == {"1.weight", "1.bias"}
    with pytest.raises(InputError, match="frozen tensors are not those"):
        result.state_dict(base=tasks.based_model())
    (model := tasks.based_model())[0].load_state_dict(
        {each: expected[f"0.{each}"] for each in ("weight", "bias")}
    )
    model.load_state_dict(result.state_dict(base=model))
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_replay_charges_what_its_run_did(run, tmp_path, schedule):
    first, again = run("based", CHARGE, *CUT_OFF, *SCHEDULES[schedule]), tmp_path / "again"
    assert replay(first, again) == 0
    moved = (
        {device: [task.downloaded_bytes for task in own] for device, own in downloads(out).items()}
        for out in (first, again)
    )
    assert next(moved) == next(moved)
