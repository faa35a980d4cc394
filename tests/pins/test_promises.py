"""Programs written against a release keep working, and what a release stored still opens whole."""

import json
import shutil
import subprocess

import pytest

import fedrig
from fedrig.launch.common import Request
from fedrig_core.data.prepared import open_prepared
from tests.pins import runs
from tests.pins.comparing import assert_holds, assert_same_model, assert_same_run
from tests.pins.interface import public_interface
from tests.runs import FEDRIG, summary_of


def command(*arguments):
    finished = subprocess.run([*FEDRIG, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_no_public_name_argument_or_default_has_changed(release):
    assert set((release / "interface.txt").read_text().splitlines()) - set(public_interface()) == set()


def test_every_released_run_opens_whole(release):
    folders = [each.parent for each in release.rglob("events.jsonl")]
    assert len(folders) > 2 * len(runs.EXPERIMENTS)
    for folder in folders:
        run, saved = fedrig.load_run(folder), summary_of(folder)
        assert_holds(json.loads(json.dumps(run.summary)), saved, True, str(folder))
        assert len(run.tasks) == sum(saved["outcomes"].values())
        assert saved["model_sha256"] is None or run.state_dict()  # which is checked against that hash


@pytest.mark.parametrize("name", runs.EXPERIMENTS)
def test_a_released_checkpoint_resumes_to_the_pinned_results(release, tmp_path, name):
    folder = shutil.copytree(release / "stopped" / name, tmp_path / name)
    assert runs.play(Request(str(folder / "experiment.toml"), out=folder, resume=True)) == 0
    assert summary_of(folder)["resumes"] == 1
    assert_same_run(folder, release / "finished" / name, release)


def test_workers_resume_from_released_device_states(release, tmp_path):
    folder = shutil.copytree(release / "stopped_on_workers", tmp_path / "run")
    command("run", "--resume", "--out", folder, "--on", "local", "--port", "0")
    assert_same_model(folder, release / "finished" / "scaffold")


def test_a_released_study_keeps_its_results_and_needs_no_run(release, tmp_path):
    folder = shutil.copytree(release / "study", tmp_path / "study")
    command("sweep", "files/study.toml", "--out", folder)
    before, after = (
        {path.name: path.read_bytes() for path in (each / "results").iterdir()}
        for each in (release / "study", folder)
    )
    assert after == before
    assert (folder / "report.html").exists()


def test_released_prepared_data_is_found_under_its_name(release):
    notes = list(release.glob("finished/*/inputs/task/fedrig-data.json"))
    assert notes
    for note in notes:
        data = open_prepared(release / "data" / json.loads(note.read_text())["folder_name"])
        assert data.train.offsets[-1] == len(data.train.x) == len(data.train.y) > 0
