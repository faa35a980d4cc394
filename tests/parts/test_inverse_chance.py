"""Weights that are divided by each device's chance of arriving."""

import dataclasses

import pytest
from pytest import approx
from safetensors.torch import load_file

from fedrig.launch.common import Request
from fedrig_core.record.events import RoundEnded, TaskEnded
from fedrig_server.engine.arrival_chances import ArrivalChances
from tests.fleets.in_process import on_workers
from tests.parts.test_mixes import MINE, check_mix
from tests.pins.runs import play
from tests.runs import events_of
from tests.submodels import tasks

ON = "algorithm.inverse_chance=true"


def chances_after(devices, *outcomes):
    """`devices` has each one's class and samples, and an outcome is a device, a verdict and its cause."""
    chances = ArrivalChances([name for name, _ in devices], lambda device: devices[device][1])
    unset = {each.name: None for each in dataclasses.fields(TaskEnded) if each.init}
    for device, outcome, cause in outcomes:
        chances(TaskEnded(**unset | {"device": device, "outcome": outcome, "cause": cause}))
    return chances


def test_devices_of_one_class_and_about_one_size_share_a_chance():
    """32 to 45 samples are one group. One of its three tasks arrived, which gives (1 + 1) / (3 + 1)."""
    devices = [("le", 32), ("le", 45), ("le", 40), ("le", 31), ("le", 46), ("m", 40)]
    chances = chances_after(devices, (0, "accepted", None), (1, "late", "training"), (1, "offline", "paused"))
    assert [chances.of(device) for device in range(6)] == [0.5, 0.5, 0.5, 1, 1, 1]


@pytest.mark.parametrize(
    ("verdict", "chance"),
    [
        (("discarded", "round_failed"), 1),
        (("discarded", "round_closed"), 0.5),
        (("discarded", "stale"), 0.5),
        (("rejected", "not_finite"), 0.5),
    ],
)
def test_only_a_failed_round_does_not_count_against_a_device(verdict, chance):
    assert chances_after([("le", 10)], (0, *verdict)).of(0) == chance


def test_a_group_that_never_arrives_is_reported_and_its_weight_is_bounded():
    outcomes = *[(0, "late", "training")] * 30, *[(1, "accepted", None), (1, "late", "upload")] * 5
    chances = chances_after([("le", 300), ("le", 10)], *outcomes)
    assert (chances.of(0), chances.of(1), chances.unreached_share()) == (0.1, 6 / 11, 0.75)


@pytest.mark.parametrize("fleet", [play, on_workers])
@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ((), (2.52 - 3 * 0.48) / 4),
        ((ON,), (2 * 2.52 - 3 * 0.48) / 5),
        ((ON, "algorithm.weighting=uniform"), (2 * 2.52 - 0.48) / 3),
        ((ON, "algorithm.name=PLAIN"), (2 * 2.52 - 3 * 0.48) / 5),
    ],
)
def test_a_resumed_run_by_hand(tmp_path, fleet, keys, error):
    """The model is v · w, and a step with the error e adds −0.1 e v to w and −0.1 e w to v.

    Device a, with 1 sample, misses round 1, so its chance is 1/2. Device b, with 3, moves the model to
    w = (1.2, 2.2) and v = (1.2, 1.4), which gives 4.52. In round 2 their errors are 2.52 and −0.48.
    """
    experiment, out = tasks.write_experiment(tmp_path), tmp_path / "run"
    (plain := tmp_path / "plain.py").write_text("import fedrig\nclass Plain(fedrig.FedAvg):\n    pass\n")
    (trace := tmp_path / "trace.csv").write_text("device,start_s,end_s\na,0,1.001\na,11,99\nb,0,99\n")
    settings = (
        *(f"task={tmp_path / 'tasks.py'}:by_hand", "rounds=2", "round.deadline_s=10"),
        *("round.update_fraction=0", "population.scenario=H", f"population.trace={trace}"),
        *(key.replace("PLAIN", str(plain)) for key in keys),
    )
    assert fleet(Request(str(experiment), settings, out), stop_round=1) == 130
    assert fleet(Request(str(experiment), settings, out, resume=True)) == 0
    model = load_file(out / "model.safetensors")
    assert model["0.weight"].flatten().tolist() == approx([1.2 - 0.12 * error, 2.2 - 0.14 * error])
    assert model["1.weight"].flatten().tolist() == approx([1.2 - 0.12 * error, 1.4 - 0.22 * error])
    unreached = [each.diagnostics.get("unreached_share") for each in events_of(out, RoundEnded)]
    assert unreached == ([0, 0.5] if keys else [None, None])


@pytest.mark.parametrize(
    "keys",
    [
        ("round.over_select=1.5", "algorithm.server_optimizer=yogi"),
        ("algorithm.name=fedbuff", "compression.kind=sparse"),
        ("round.late_updates=keep", "algorithm.max_staleness=0", f"round.selection={MINE}:InTurn"),
    ],
)
def test_it_gives_one_model_on_both_fleets_and_after_a_resume(tmp_path, monkeypatch, keys):
    check_mix(tmp_path, monkeypatch, 2, (ON, *keys))
    assert any(each.diagnostics.get("unreached_share") for each in events_of(tmp_path / "whole", RoundEnded))
