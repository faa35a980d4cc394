"""`fedrig sweep`, as a user runs it."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig.studies.folder import StudyFolder
from fedrig.studies.records import Result
from fedrig_core.errors import InputError
from tests.runs import FEDRIG, SMALL, summary_of, wait_for

STUDY = """
experiments = "demo"
set = { model = "logistic", rounds = 4, round.deadline_s = 0.2 }

[factors.trouble.levels]
hopeless = { round.deadline_s = 0.0001 }
diverging = { training.learning_rate = 1e12, training.weight_decay = 1e12 }
crashing = { algorithm.name = "crash.py:Crash" }
"none, after the crash" = { round.select = 5 }
"""
CRASH = """
import os, sys
import fedrig

class Crash(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        if "worker" in sys.argv[0]:
            print("last words")
            os._exit(9)
        return super().broadcast(model, round_number)
"""
STUBBORN = """
import contextlib, queue, sys, threading, time
from fedrig.studies import worker

worker._GRACE_S = 0.1
while True:
    with contextlib.suppress(KeyboardInterrupt):
        if threading.active_count() == 1:
            threading.Thread(target=worker._listen, args=(sys.stdin.buffer, queue.SimpleQueue())).start()
        print("working", flush=True)
        time.sleep(600)
"""


def sweep(folder, *arguments):
    command = [*FEDRIG, "sweep", "study.toml", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def results_in(path):
    folder = StudyFolder(path)
    results = folder.results(plan := folder.plan())
    return {next(iter(each.levels.values()), each.scenario): results.get(each.run_id) for each in plan.trials}


def planned(folder, text, overrides=()):
    (folder / "study.toml").write_text(text)
    return lay_out(load_study(str(folder / "study.toml")), overrides, "sim")


@pytest.fixture(scope="module")
def swept(tmp_path_factory, data_root):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "study.toml").write_text(STUDY)
    (folder / "crash.py").write_text(CRASH)
    return folder, sweep(folder, "--jobs=1")


def test_failed_and_diverged_runs_are_recorded_and_the_rest_go_on(swept):
    folder, done = swept
    assert done.returncode == 0, done.stderr
    results = results_in(folder / "runs/study")
    assert "no device can meet" in results["hopeless"].error
    assert "died with status 9" in results["crashing"].error
    assert "last words" in (folder / "runs/study/output.log").read_text()
    assert results["diverging"].summary["diverged"]
    assert results["none, after the crash"].status == "finished"
    assert "4 runs finished, of which 1 diverged, and 2 failed" in done.stdout
    assert "no device can meet" in (folder / "runs/study/report.html").read_text(encoding="utf-8")


def test_a_result_is_that_of_the_same_run_alone(swept, tmp_path):
    run_simulated(
        Request("demo", ("model=logistic", "rounds=4", "round.deadline_s=0.2"), tmp_path), port=None
    )
    alone, result = summary_of(tmp_path), results_in(swept[0] / "runs/study")["H"]
    assert result.summary | {"wall_time_s": 0} == alone | {"wall_time_s": 0}
    assert result.evaluations[-1].accuracy == alone["accuracy"]
    assert sum(result.counts.accepted) == alone["outcomes"]["accepted"]
    assert sum(result.counts.failed) == alone["outcomes"]["late"] + alone["outcomes"]["offline"] > 0


def test_under_u_every_label_is_used_once_a_round(swept):
    result = results_in(swept[0] / "runs/study")["U"]
    assert result.accepted_labels == {name: 4 * count for name, count in result.population_labels.items()}
    assert result.counts.online == result.counts.accepted == [8] * 4


def test_a_killed_sweep_leaves_no_process_and_carries_on_to_the_same_result(tmp_path, data_root):
    work = planned(tmp_path, 'experiments = "demo"\nset = { model = "logistic", rounds = 60 }')
    first, second = work.specs.values()
    folder = tmp_path / "runs/study"
    with subprocess.Popen([*FEDRIG, "sweep", "study.toml", "--jobs=1"], cwd=tmp_path) as process:
        wait_for((folder / "runs" / second.run_id / "checkpoint.safetensors").exists)
        children = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in children), 60)
    before = (folder / "results" / f"{first.run_id}.json").stat().st_mtime_ns

    assert "2 runs, of which 1 are done" in sweep(tmp_path).stdout
    assert (folder / "results" / f"{first.run_id}.json").stat().st_mtime_ns == before
    resumed, whole = results_in(folder)["H"], execute_run(second, tmp_path / "again")
    assert resumed.summary["resumes"] == 1
    assert resumed.summary["model_sha256"] == whole.summary["model_sha256"]
    assert (resumed.counts, resumed.evaluations) == (whole.counts, whole.evaluations)
    assert list((folder / "runs").iterdir()) == []


def test_a_study_runs_on_networked_workers_and_keeps_its_runs(tmp_path, data_root):
    settings = [*SMALL, "model=logistic", "rounds=1", "fleet.workers=1"]
    (simulated,) = planned(tmp_path, 'experiments = "demo"', overrides=settings).specs.values()
    done = sweep(tmp_path, "--on=local", *(f"--set={each}" for each in settings))
    assert done.returncode == 0, done.stdout + done.stderr
    result = results_in(tmp_path / "runs/study")["U"]
    assert result.run_id != simulated.run_id
    assert result.summary == summary_of(tmp_path / "runs/study/runs" / result.run_id)
    assert result.summary["fleet"] == "pooled"
    assert result.summary["loss"] == pytest.approx(execute_run(simulated, tmp_path).summary["loss"], abs=1e-5)


def test_a_run_leaves_no_file_open(tmp_path, data_root):
    spec, _ = planned(
        tmp_path, 'experiments = "demo"\nset = { model = "logistic", rounds = 1 }'
    ).specs.values()
    counts = []
    for _ in range(3):
        assert execute_run(spec, tmp_path).status == "finished"
        counts.append(psutil.Process().num_fds())
    assert counts[2] <= counts[0]


def test_a_run_whose_inputs_have_changed_since_the_plan_fails(tmp_path, data_root):
    spec, _ = planned(tmp_path, 'experiments = "demo"').specs.values()
    assert "differ from those" in execute_run(replace(spec, inputs_digest="other"), tmp_path).error


def test_a_folder_is_refused_if_it_is_foreign_in_use_or_newer(tmp_path, data_root):
    plan = planned(tmp_path, 'experiments = "demo"').plan
    with pytest.raises(InputError, match="other than a study"), StudyFolder(tmp_path).claimed(plan):
        pass
    folder = StudyFolder(tmp_path / "study")
    with folder.claimed(plan), pytest.raises(InputError, match="Another sweep"), folder.claimed(plan):
        pass
    (folder.path / "study.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="newer fedrig"), folder.claimed(plan):
        pass


def test_a_damaged_plan_can_be_deleted_as_its_message_says(tmp_path, data_root):
    plan, folder = planned(tmp_path, 'experiments = "demo"').plan, StudyFolder(tmp_path / "study")
    result = Result(run_id=plan.trials[0].run_id, status="finished")
    with folder.claimed(plan):
        folder.save(result)
    (folder.path / "study.json").write_text("{")
    with pytest.raises(InputError, match="Delete it"), folder.claimed(plan):
        pass
    (folder.path / "study.json").unlink()
    with folder.claimed(plan):
        assert folder.results(folder.plan()) == {result.run_id: result}


def test_a_worker_ends_even_if_its_run_catches_the_interrupt():
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", STUBBORN], stdin=pipe, stdout=pipe) as process:
        try:
            process.stdout.readline()
            process.stdin.close()
            assert process.wait(60) == 1
        finally:
            process.kill()
