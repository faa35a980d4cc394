import pytest

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.record.events import RunCreated, TaskEnded
from tests.runs import events_of, summary_of

SMALL = "data.devices=50", "data.partition=iid", "round.select=20", "rounds=15", "population.scenario=U"


def run(folder, *overrides):
    run_simulated(Request("synthetic", (*SMALL, *overrides), folder), port=None)
    return summary_of(folder)


@pytest.mark.parametrize("kind", ["reverse", "noise"])
def test_fedmed_withstands_what_ruins_fedavg(tmp_path, kind):
    corrupt = "corruption.share=0.2", f"corruption.kind={kind}"
    clean = run(tmp_path / "clean")["accuracy"]
    assert run(tmp_path / "fedavg", *corrupt)["accuracy"] < clean - 0.3
    assert run(tmp_path / "fedmed", *corrupt, "algorithm.name=fedmed")["accuracy"] > clean - 0.05


def test_just_the_corrupt_devices_nans_are_rejected_and_that_is_no_divergence(tmp_path):
    summary = run(tmp_path, "corruption.share=0.7", "corruption.kind=not_finite", "round.update_fraction=0")
    corrupt = events_of(tmp_path, RunCreated)[0].corrupt_devices
    assert len(corrupt) == 35
    assert all(
        (task.cause == "not_finite") == (task.device in corrupt) for task in events_of(tmp_path, TaskEnded)
    )
    assert summary["accuracy"] > 0.5
    assert not summary["diverged"]


@pytest.mark.parametrize(
    "settings",
    [("training.learning_rate=100",), ("training.learning_rate=1e12", "training.weight_decay=1e12")],
    ids=["the loss blows up", "no update is finite"],
)
def test_a_run_that_diverges_says_so_once(tmp_path, settings):
    summary = run(tmp_path, *settings)
    assert summary["diverged"]
    assert sum("counts as diverged" in text for text in summary["warnings"]) == 1
