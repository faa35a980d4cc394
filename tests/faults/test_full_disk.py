"""A full disk is one message, and leaves no half-written file."""

import os
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, RecordDict

from fedrig.data import prepare
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig.studies.folder import StudyFolder
from fedrig.studies.sweep import sweep
from fedrig_client.state_store import StateStore
from fedrig_core.errors import FedrigError
from fedrig_core.net import flower_internals

FULL = "No space left on device|the disk is full"


@pytest.fixture
def disk(tmp_path):
    """Mounts a real file system of the size given."""
    folder = tmp_path / "disk"
    folder.mkdir()

    def mount(size):
        command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
        if sys.platform != "linux" or subprocess.run(command, check=False, capture_output=True).returncode:
            pytest.skip("needs Linux and root, to mount a small disk")
        return folder

    yield mount
    if os.path.ismount(folder):
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(
    ("task", "is_foreseen"), [("synthetic", True), ("synthetic", False), ("digits", False)]
)
def test_data_that_does_not_fit_is_removed(disk, monkeypatch, task, is_foreseen):
    monkeypatch.setenv("FEDRIG_DATA", str(folder := disk("500k")))
    if not is_foreseen:  # as when another program fills the disk meanwhile
        monkeypatch.setattr("fedrig.data.synthetic.check_room", lambda *_: None)
    with pytest.raises(FedrigError, match="MB are needed" if is_foreseen else FULL):
        prepare(task)
    assert list(folder.iterdir()) == []


def test_a_run_that_cannot_copy_its_inputs_leaves_none_of_them(disk, tmp_path):
    rows = [f"{device},0,9,10" for device in range(20_000)]
    (tmp_path / "trace.csv").write_text("\n".join(["device,start_s,end_s,period_s", *rows]))
    settings = "fleet.timing_only=true", f"population.trace={tmp_path / 'trace.csv'}"
    with pytest.raises(FedrigError, match=FULL):
        run_simulated(Request("synthetic", settings, folder := disk("100k") / "run"), port=None)
    assert list(folder.iterdir()) == []


def test_a_devices_state_that_does_not_fit_is_named_and_removed(disk):
    state = RecordDict({"kept": ArrayRecord([np.zeros(100_000)])})
    flower_internals.become_server()
    task = Message(RecordDict(), 0, "train")
    with pytest.raises(FedrigError, match=r"cannot write \S+task.draft: No space left on device"):
        StateStore(folder := disk("100k")).save(0, state, task, "task")
    assert list(folder.iterdir()) == []


def test_an_export_that_does_not_fit_leaves_whole_files_only(disk, tmp_path, fedrig):
    run_simulated(Request("synthetic", ("fleet.timing_only=true", "rounds=9"), tmp_path / "run"), port=None)
    assert fedrig("report", str(tmp_path / "run"), f"--out={tmp_path / 'whole'}")[0] == 0
    size = (tmp_path / "whole/report.html").stat().st_size + 30_000
    status, message = fedrig("report", str(tmp_path / "run"), f"--out={(folder := disk(size))}")
    assert status == 2 and "No space left on device. Make space." in message
    sizes = {path.name: path.stat().st_size for path in (tmp_path / "whole").rglob("*")}
    left = [path for path in folder.rglob("*") if path.is_file()]
    assert left and all(path.stat().st_size == sizes[path.name] for path in left)


def test_a_sweep_stops_at_the_first_run_that_fills_the_disk(disk, tmp_path):
    study = 'experiments = "synthetic"\nseeds = [1, 2]\nset = { fleet.timing_only = true, rounds = 50 }'
    (tmp_path / "study.toml").write_text(study)
    work, folder = lay_out(load_study(str(tmp_path / "study.toml"))), StudyFolder(disk("300k"))
    with pytest.raises(FedrigError, match=r"No space left on device\. The same command carries on"):
        sweep(work, folder, lambda specs: (execute_run(spec, folder.runs) for spec in specs))
    assert len(list(folder.runs.iterdir())) == 1
