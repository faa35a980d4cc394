"""A run repeats from its folder on another machine, or says which data it lacks."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from fedrig import InputError
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.data.prepared import Prepared, Samples, save_prepared
from fedrig_core.record.events import Notice
from fedrig_server import run_opening
from tests.runs import events_of, summary_of

READINGS = "sensor,volts,amps,fault\n" + "".join(f"s{n % 2},{n / 10},{n % 3},{n // 10}\n" for n in range(20))
TASK = """
import pandas as pd
from torch import nn
import fedrig

def data():
    rows = pd.read_csv({table!r})
    return {{name: (own[["volts", "amps"]], own["fault"]) for name, own in rows.groupby("sensor")}}

task = fedrig.Task(model=lambda: nn.Linear(2, 2), data=data, initial_weights={weights!r})
"""
ALGORITHM = """
import fedrig
from helpers.rates import RATE

class Slow(fedrig.FedAvg):
    def combine(self, x, replies, population_weight):
        return x + RATE * (super().combine(x, replies, population_weight) - x)
"""
FILES = {
    "work/readings.csv": READINGS,
    "work/mine.py": TASK.format(table="readings.csv", weights=None),
    "work/outside.py": TASK.format(table="../store/readings.csv", weights="../store/start.pt"),
    "work/slow.py": ALGORITHM,
    "work/helpers/rates.py": "from pathlib import Path\nRATE = float(Path('rate.txt').read_text())",
    "work/rate.txt": "0.5",
    "store/readings.csv": READINGS,
    "store/trace.csv": "device,start_s,end_s\ns0,0,30\ns0,35,900\ns1,0,900\n",
    "store/classes.toml": "[classes.m]\nstep_ms.femnist = 900",
}
EVERY_KIND_OF_FILE = (
    *("algorithm.name=slow.py", "population.scenario=BH", "round.deadline_s=60"),
    *("population.trace=../store/trace.csv", "population.profiles=../store/classes.toml"),
)


class Machines:
    """Makes a run on one machine, and carries nothing but its folder to another."""

    def __init__(self, root, monkeypatch):
        self.here, self.there, self._monkeypatch = root / "here", root / "there", monkeypatch
        for name, text in FILES.items():
            (self.here / name).parent.mkdir(parents=True, exist_ok=True)
            (self.here / name).write_text(text)
        torch.save(torch.nn.Linear(2, 2).state_dict(), self.here / "store" / "start.pt")
        (self.here / "work" / "experiment.toml").write_text("rounds = 2")
        monkeypatch.chdir(self.here / "work")
        monkeypatch.setenv("FEDRIG_DATA", str(self.here / "data"))

    def run_and_carry(self, *keys):
        assert run_simulated(Request("experiment.toml", keys, self.here / "run"), port=None) == 0
        shutil.copytree(self.here / "run", self.there / "a run")
        self._monkeypatch.chdir(self.there)
        self._monkeypatch.setenv("FEDRIG_DATA", str(self.there / "data"))
        self.here = self.here.rename(self.here.with_name("out of reach"))
        return self.there / "a run"

    def repeat(self):
        shutil.rmtree(again := self.there / "again", ignore_errors=True)
        assert run_simulated(Request("a run/experiment.toml", (), again), port=None) == 0
        return results_of(again)


def results_of(folder):
    return [summary_of(folder)[key] for key in ("model_sha256", "loss", "device_time_s", "outcomes")]


@pytest.fixture
def machines(tmp_path, monkeypatch):
    return Machines(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "keys",
    [
        ("task=mine.py",),
        ("task=outside.py", *EVERY_KIND_OF_FILE),
        ("task=readings.csv", "table.device_column=sensor", "table.target_column=fault", *EVERY_KIND_OF_FILE),
    ],
)
def test_the_folder_alone_repeats_the_run(machines, keys):
    run = machines.run_and_carry(*keys)
    assert machines.repeat() == results_of(run)
    assert (machines.there / "again" / "data").exists() == keys[0].endswith(".py")


def test_data_that_is_too_large_to_copy_is_named_then_and_when_it_is_lacking(machines, monkeypatch):
    monkeypatch.setattr(run_opening, "MAX_COPIED_DATA_BYTES", 100)
    run = machines.run_and_carry("task=mine.py")
    (prepared,) = (machines.here / "data").iterdir()
    assert not (run / "data").exists()
    assert sum(f"take along {prepared.name}" in each.text for each in events_of(run, Notice)) == 1
    with pytest.raises(
        InputError, match=rf"{prepared.name}, is neither in .*mine\.py, line 7.*readings\.csv"
    ):
        machines.repeat()

    (run / "inputs/task/readings.csv").write_text(READINGS.replace("0.3", "0.4"))
    with pytest.raises(InputError, match=f"{prepared.name}, is neither in .* gives other samples"):
        machines.repeat()
    (run / "inputs/task/readings.csv").unlink()
    shutil.copytree(prepared, run / "data" / prepared.name)
    assert machines.repeat() == results_of(run)


def test_a_table_that_is_read_otherwise_than_in_the_run_is_refused(machines):
    run = machines.run_and_carry(
        "task=readings.csv", "table.device_column=sensor", "table.target_column=fault"
    )
    note = run / "inputs/task/fedrig-data.json"
    note.write_text(note.read_text().replace('"own-', '"own-0'))  # as if another version had read it
    with pytest.raises(InputError, match=r"gives other samples .* delete .*fedrig-data\.json"):
        machines.repeat()
    note.unlink()
    assert machines.repeat() == results_of(run)


def test_samples_that_changed_on_the_way_are_refused(machines):
    (inputs,) = machines.run_and_carry("task=mine.py").glob("data/*/train_x.npy")
    np.save(inputs, np.load(inputs) + 1)
    with pytest.raises(InputError, match="is not the data that its run used"):
        machines.repeat()


def test_an_edited_copy_says_why_it_needs_the_original_files(machines):
    copy = machines.run_and_carry("task=mine.py") / "inputs/task/mine.py"
    copy.write_text(copy.read_text() + "# edited")
    with pytest.raises(InputError, match=r"mine\.py is not as it was in the run.*readings\.csv"):
        machines.repeat()


def prepare_femnist(data_root, pixels):
    """One picture for each writer."""
    x = np.array(pixels, np.uint8)[:, None, None].repeat(28, 1).repeat(28, 2)
    samples = Samples(x, np.zeros(len(x), int), np.arange(len(x) + 1))
    shutil.rmtree(data_root / "femnist", ignore_errors=True)
    save_prepared(data_root / "femnist", Prepared(samples, samples, tuple(map(str, range(len(x))))))


def test_a_benchmark_repeats_only_on_the_same_samples(machines):
    prepare_femnist(machines.here / "data", [1, 2])
    run = machines.run_and_carry("task=femnist", "data.devices=2", "rounds=1")
    prepare_femnist(machines.there / "data", [1, 3])
    with pytest.raises(InputError, match=f"had other femnist data .* {summary_of(run)['data_sha256'][:12]}"):
        machines.repeat()
    prepare_femnist(machines.there / "data", [1, 2, 9])  # a writer more, whom the run does not use
    assert machines.repeat() == results_of(run)


def test_repeating_another_versions_run_says_so(machines, monkeypatch, capsys):
    with monkeypatch.context() as earlier:
        earlier.setattr(run_opening, "__version__", "0.1.0")
        earlier.setattr(run_opening, "describe_environment", dict)
        machines.run_and_carry("task=mine.py")
    machines.repeat()
    assert capsys.readouterr().out.count("in place of 0.1.0") == 1


def test_a_repeat_names_the_tasks_packages_whose_versions_have_changed(machines, capsys):
    run = machines.run_and_carry("task=mine.py", "algorithm.name=slow.py")
    assert summary_of(run)["packages"] == {"pandas": pd.__version__}
    machines.repeat()
    assert "in place of" not in capsys.readouterr().out
    log = run / "events.jsonl"
    log.write_text(log.read_text().replace(f'"pandas":"{pd.__version__}"', '"pandas":"1.5.3"'))
    machines.repeat()
    assert f"pandas {pd.__version__} in place of 1.5.3" in capsys.readouterr().out
