"""CIFAR-10 and the activity tasks learn in a few rounds. docs/findings/workloads.md has whole runs."""

import math

import pytest
import torch

from fedrig.data import prepare_on_request
from fedrig_core.loading.files import load_experiment
from fedrig_core.tasks import TASKS
from fedrig_core.tasks.har_models import statistics_of
from tests.data.formats import write_files
from tests.rounds.rig import Rig


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))

    def learn(task, source, settings):
        prepare_on_request(task, source=source)
        return Rig(tmp_path).run(*f"evaluate_every=100 fleet.gpu=false {settings}".split(), source=task)

    return learn


def test_the_statistics_of_a_window_that_alternates():
    window = torch.tensor([[3.0, 0, 4], [-3, 0, 4]]).repeat(50, 1)  # the magnitude is always 5
    found = statistics_of(window[None]).reshape(-1, 4)
    still, peak = math.log(0.05) / 2, math.asinh(3) / 2
    x = [0, 0, math.log(3.05) / 2, math.log(6.05) / 2, -peak, peak, -1, 1, 1, 1, 1, 0]
    assert found[:, 0].tolist() == pytest.approx(x, abs=1e-3)
    assert found[:, 3].tolist() == pytest.approx([1, 1, still, still, *[0] * 8], abs=1e-3)


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_har_tells_made_up_movements_of_unseen_people_apart(learn, tmp_path, model):
    files = {
        f"data_{person}_accel_watch.txt": "".join(
            f"{person},{letter},{swing * math.sin(row * (1 + person / 10)):.3f},{row / 1e4},9.8;\n"
            for letter, swing in (("B", 8), ("D", 0.1))
            for row in range(1000)
        ).encode()
        for person in range(5)
    }
    settings = f"model={model} rounds=10 data.devices=3 round.select=3 data.test_people=2"
    summary = (run := learn("har", write_files(tmp_path / "files", files), settings)).summary
    assert (summary["weighted_accuracy"], summary["evaluated_devices"]) == (1, 2)
    assert summary["data_sha256"] == TASKS["har"].data_sha256(3, tmp_path / "data")
    assert "Scores are of people who never train: 3, 4." in [
        event.text for event in run.history if event.event == "notice"
    ]


def test_har_beats_softmax_regression_on_real_wisdm_in_a_third_of_its_rounds(learn, shared_data):
    """After 100 rounds, that reaches 76.6% at best on the same people."""
    summary = learn("har", shared_data / "workloads" / "wisdm_watch", "rounds=33").summary
    assert summary["weighted_accuracy"] > 0.766


@pytest.mark.parametrize(
    ("task", "windows"), [("har_tug_watch", (1280, 342)), ("har_tug_phone", (1270, 335))]
)
def test_the_real_tug_runs_give_the_baselines_numbers_of_windows(
    tmp_path, monkeypatch, shared_data, task, windows
):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path))
    prepare_on_request(task, source=shared_data / "workloads" / "phone_watch_har")
    data = TASKS[task].load_data(load_experiment(task), tmp_path)
    assert (data.train.counts.sum(), data.test.counts.sum()) == windows


def test_cifar10_learns_from_real_pictures(learn, shared_data):
    settings = "rounds=1 training.epochs=3 data.partition=iid data.devices=1 round.select=1"
    assert (
        learn("cifar10", shared_data / "workloads" / "cifar10_jpeg", settings).summary["weighted_accuracy"]
        > 0.3
    )
