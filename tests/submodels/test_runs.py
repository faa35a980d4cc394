"""Whole runs with personal layers and slices."""

import re

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file

import fedrig
from fedrig.launch.common import Request
from fedrig_core.errors import InputError
from fedrig_core.net.state_files import state_path
from fedrig_core.record.events import Evaluated, Notice, RoundEnded, TaskEnded
from fedrig_core.submodels.base import base_names, base_tensors
from fedrig_core.submodels.personal import SharedLayout
from tests.fleets.in_process import on_workers
from tests.pins.runs import play
from tests.runs import events_of, summary_of
from tests.submodels import tasks

HEAD = "algorithm.personal=3.*"
QUARTER = "algorithm.widths={small=0.25}"


def test_each_device_is_scored_with_its_own_layers_and_an_untrained_one_with_the_first(run, fleet):
    out = run("deep", "algorithm.personal=['1.*', '3.*']", "round.select=2", "rounds=2", fleet=fleet)
    trained, result, outputs = {task.device for task in events_of(out, TaskEnded)}, fedrig.load_run(out), []
    assert {int(path.stem) for path in (out / "personal").iterdir()} == trained
    tests = tasks.opposed(10, 1).values()
    for device, (x, _) in enumerate(tests):
        (model := tasks.deep_model()).load_state_dict(
            result.state_dict(device if device in trained else None)
        )
        outputs.append(model.eval()(x).detach())
    accuracies = [(each.argmax(1) == y).double().mean() for each, (_, y) in zip(outputs, tests, strict=True)]
    scores, everything = events_of(out, Evaluated)[-1], (torch.cat(outputs), torch.cat([y for _, y in tests]))
    assert scores.accuracy == approx(sum(accuracies) / 6)
    assert scores.loss == approx(torch.nn.functional.cross_entropy(*everything))
    assert scores.metrics == {"most": tasks.most_said(*everything)}
    with pytest.raises(InputError, match="no personal layers of device"):
        result.state_dict(min({*range(6)} - trained))


def test_a_personal_head_serves_devices_that_disagree(run):
    settings = "rounds=10", "training.epochs=5", "evaluate_every=10"
    shared, personal = run("deep", *settings), run("deep", *settings, HEAD, out="personal")
    assert (
        events_of(shared, Evaluated)[-1].accuracy < 0.65 < 0.85 < events_of(personal, Evaluated)[-1].accuracy
    )


def test_layers_change_only_with_an_accepted_update(run, fleet):
    """Round 2 fails, since half of its devices are too slow for it. The others' training does not count."""
    settings = "algorithm.personal=4.*", "algorithm.widths={small=0.1}", "round.update_fraction=1"
    once = run("wide", *settings, fleet=fleet)
    short = "rounds=2", "round.deadline_schedule={2=1}"
    twice = run("wide", *settings, *short, fleet=fleet, out="twice")
    assert {task.outcome for task in events_of(twice, TaskEnded) if task.round == 2} == {"late", "discarded"}
    for name in (f"personal/{device}.safetensors" for device in range(6)):
        torch.testing.assert_close(load_file(twice / name), load_file(once / name), rtol=0, atol=0)


def test_a_corrupt_device_spoils_only_what_it_sends(run, fleet):
    honest = run("deep", HEAD, fleet=fleet)
    corrupt = run("deep", HEAD, "corruption.share=1", "corruption.kind=constant", fleet=fleet, out="corrupt")
    assert (load_file(corrupt / "model.safetensors")["0.weight"] == 10).all()
    torch.testing.assert_close(*(load_file(each / "personal/0.safetensors") for each in (honest, corrupt)))


@pytest.mark.parametrize(("algorithm", "failures"), [("fedavg", {}), ("scaffold", {"state_reset": 1})])
def test_one_devices_loss_of_state_leaves_the_others_layers(request_for, tmp_path, algorithm, failures):
    def lose_state(event):
        if isinstance(event, RoundEnded) and event.round == 1:
            state_path(tmp_path / "run" / "work", 0).unlink()

    request = request_for("deep", "algorithm.personal=1.*", f"algorithm.name={algorithm}", "rounds=3")
    assert on_workers(request, listeners=[lose_state]) == 0
    summary = summary_of(request.out)
    assert {cause: count for cause, count in summary["round_failures"].items() if count} == failures
    assert sum("Device 0 has lost its personal layers" in text for text in summary["warnings"]) == 1
    steps = [
        load_file(request.out / f"personal/{each}.safetensors")["1.num_batches_tracked"] for each in (0, 1)
    ]
    assert steps == [2 - len(failures), 3 - len(failures)]


@pytest.mark.parametrize("name", ["le", "pi4"])
def test_a_slice_takes_the_time_of_a_model_of_its_size(run, tmp_path, name):
    code = (tmp_path / "tasks.py").read_text()
    half = "half = _task(lambda: nn.Sequential(nn.Linear(4, 500), nn.ReLU(), nn.Linear(500, 125), nn.ReLU(), "
    (tmp_path / "tasks.py").write_text(f"{code}{half}nn.Linear(125, 2)))")
    settings = f"population.mix={{{name}=1}}", "fleet.timing_only=true"
    runs = run("wide", *settings, f"algorithm.widths.{name}=0.5"), run("half", *settings, out="half")
    sliced, small = ([task.intended for task in events_of(out, TaskEnded)] for out in runs)
    whole = [task.intended for task in events_of(run("wide", *settings, out="whole"), TaskEnded)]
    assert sliced == small
    assert all(own.training_s < 0.6 * each.training_s for own, each in zip(sliced, whole, strict=True))


def test_a_measured_step_is_scaled_by_the_slices_share_of_the_work(tmp_path):
    def step_s(*settings):
        request = Request("femnist", ("fleet.timing_only=true", "data.devices=100", *settings), tmp_path)
        return request.federation(request.experiment(), networked=False).step_times.mean_and_sd_s("m", 100)[0]

    # Multiplications for a sample: the first convolution has no gradient for its input.
    whole = 2 * 784 * 25 * 32 + 3 * (196 * 25 * 32 * 64 + 3136 * 2048 + 2048 * 62)
    half = 2 * 784 * 25 * 16 + 3 * (196 * 25 * 16 * 32 + 1568 * 1024 + 1024 * 62)
    assert step_s("algorithm.widths.m=0.5") / step_s() == approx(half / whole)


def test_a_timing_only_run_moves_the_same_bytes(run):
    runs = run("deep", HEAD, QUARTER), run("deep", HEAD, QUARTER, "fleet.timing_only=true", out="timed")
    # Each unit has 4 weights, a bias, and 4 values in the batch norm, which also counts its batches.
    assert [summary_of(out)["uploaded_bytes"] for out in runs] == [3 * (36 * 16 + 8) + 3 * (36 * 4 + 8)] * 2


def test_faithful_fedpd_gives_one_model_on_both_fleets(run):
    settings = HEAD, QUARTER, "algorithm.name=fedpd_faithful", "algorithm.skip_probability=0.5", "rounds=5"
    runs = run("deep", *settings), run("deep", *settings, fleet=on_workers, out="workers")
    assert 0 in {task.uploaded_bytes for task in events_of(runs[0], TaskEnded)}
    for name in "model.safetensors", "personal/0.safetensors":
        torch.testing.assert_close(*(load_file(out / name) for out in runs))


def test_a_stock_strategy_averages_the_shared_layers(run):
    own, stock = run("deep", HEAD), run("deep", HEAD, "flower.strategy=FedAvg", out="stock")
    weights = (load_file(out / "model.safetensors")["0.weight"] for out in (own, stock))
    torch.testing.assert_close(*weights)


def test_a_pattern_may_match_any_name_of_a_tied_tensor():
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(2)))
    model[1].weight = model[0].weight
    assert [*SharedLayout(model, ["1.weight"]).initial] == ["0.weight"]
    assert base_names(model) == []
    model[0].weight.requires_grad_(False)
    assert (base_names(model), len(base_tensors(model))) == (["0.weight", "1.weight"], 1)


def test_a_devices_tied_tensor_loads_with_its_own_values(run):
    out, model = run("tied", "algorithm.personal=2.weight"), tasks.tied_model()
    model.load_state_dict(fedrig.load_run(out).state_dict(device=1))
    assert model[0].weight.equal(load_file(out / "personal/1.safetensors")["0.weight"])
    assert not model[0].weight.equal(load_file(out / "model.safetensors")["0.weight"])


def test_a_deadline_that_only_a_slice_can_meet_is_allowed(run):
    out = run("wide", "algorithm.widths.small=0.1", "round.deadline_s=1", "round.update_fraction=0.5")
    assert {(task.device_class, task.outcome) for task in events_of(out, TaskEnded)} == {
        ("small", "accepted"),
        ("large", "late"),
    }


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ((QUARTER,), "The class small trains 38 of the 146 parameters. Its step is no faster"),
        ((QUARTER,), "Batch norm's running statistics differ"),
        (
            ("algorithm.widths={small=0.25, large=0.5}",),
            "No device trains more than 0.5 of each hidden layer",
        ),
        (("algorithm.widths.le=0.5",), "algorithm.widths has no effect"),
        (("base.charge_download=true",), "base.charge_download has no effect: the model has nothing frozen"),
    ],
)
def test_what_a_run_says(run, settings, said):
    assert any(said in notice.text for notice in events_of(run("deep", *settings), Notice))


def test_personal_statistics_need_no_warning(run):
    assert summary_of(run("deep", QUARTER, "algorithm.personal=*.running_*"))["warnings"] == []


@pytest.mark.parametrize(
    ("task", "setting", "message"),
    [
        ("deep", "algorithm.personal=head.*", "matches no parameter or buffer of the model. From its last"),
        ("deep", "algorithm.personal=['3']", "Did you mean '3.*'?"),
        ("deep", "algorithm.personal=*", "matches every trainable parameter"),
        ("based", "algorithm.personal=0.*", "matches only what is frozen"),
        ("deep", "algorithm.widths.smal=0.5", "'smal', which is not a device class. Did you mean 'small'?"),
        ("deep", "algorithm.widths.small=0", "algorithm.widths.small"),
        ("deep", "algorithm.widths=0.5", "such as { le = 0.25, m = 0.5 }"),
        ("flat", QUARTER, "no trainable hidden layer"),
    ],
)
def test_bad_input_is_refused_before_the_run(request_for, task, setting, message):
    with pytest.raises(InputError, match=re.escape(message)):
        play(request := request_for(task, setting))
    assert not request.out.exists()
