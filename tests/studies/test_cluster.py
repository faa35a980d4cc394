"""`fedrig sweep --ray`, on real nodes. Whatever might start Ray runs in the namespace."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.folder import StudyFolder
from fedrig.studies.local import run_locally
from fedrig.studies.sweep import sweep
from tests.runs import FEDRIG, wait_for
from tests.studies.ray_nodes import ADDRESS, kill, namespace

STUDY = """
experiments = "demo"
seeds = [1, 2, 3, 4]
set = { model = "logistic", rounds = 4, round.deadline_s = 0.2, algorithm.name = "watched.py:Watched" }
"""
TRACED = """
[links.flash-15]
downlink_trace = "rates.csv"
uplink_mbps = 26
"""
# FedAvg, which on a node leaves a mark in each run's third round, and waits or dies there if it should.
WATCHED = """
import os, pathlib, time
import fedrig

MARKS = pathlib.Path({marks!r})

class Watched(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        node, seed = os.environ.get("NODE"), self.experiment.seed
        if node and round_number == 3:
            with (MARKS / node).open("a") as marks:
                print(self.experiment.population.scenario, seed, sep="-", file=marks)
            if seed == 13:
                os._exit(9)
            begun = len((MARKS / node).read_text().split())
            while seed == 99 or (node == "doomed" and begun == 3) or (
                node == "head" and begun == 3 and (MARKS / "hold").exists()
            ):
                time.sleep(0.05)
        return super().broadcast(model, round_number)
"""
# One process does it all, since each takes seconds to import PyTorch.
MISHAPS = """
import json, pathlib, socket, sys, time
from contextlib import closing
from fedrig.studies import cluster
from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig_core.errors import InputError

address, scratch = sys.argv[1], pathlib.Path(sys.argv[2])
work = lay_out(load_study("study.toml"))
deadly, sound, endless = (work.specs[each.run_id] for each in work.plan.trials if each.scenario == "U")
seen = {}

def refusal(address):
    try:
        next(cluster.run_on_ray([sound], address))
    except InputError as error:
        return str(error)

sys.modules["ray"] = None
seen["without Ray"] = refusal(address)
del sys.modules["ray"]
seen["words"] = [refusal(each) for each in ("", "local", "auto", "ray://" + address, "127.0.0.1:99999")]
seen["closed port"] = refusal("127.0.0.2:9")
with socket.create_server(("127.0.0.2", 8265)):
    seen["other server"] = refusal("127.0.0.2:8265")

seen["crash"] = {each.status: each.error for each in cluster.run_on_ray([deadly, sound], address)}

before = set(scratch.iterdir())
with closing(cluster.run_on_ray([sound, endless], address)) as results:
    next(results)
    while "U-99" not in pathlib.Path("marks/head").read_text():
        time.sleep(0.05)
    folders = lambda: [each.name for each in set(scratch.glob("fedrig-runs-*")) - before]
    seen["running"] = folders()
seen["left"] = folders()

cluster.release = lambda: "fedrig 0.0.1"
seen["other release"] = refusal(address)
pathlib.Path("seen.json").write_text(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def network(data_root):
    with namespace() as made:
        made.start_node("head", 2)
        yield made


def write_study(folder, text):
    (folder / "marks").mkdir()
    (folder / "study.toml").write_text(text)
    (folder / "watched.py").write_text(WATCHED.format(marks=str(folder / "marks")))


def marks_of(folder, node):
    return (folder / "marks" / node).read_text().split() if (folder / "marks" / node).exists() else []


def timeless_results(path):
    folder = StudyFolder(path)
    return {
        run_id: replace(each, cpu_s=0, summary=each.summary | {"wall_time_s": 0})
        for run_id, each in folder.results(folder.plan()).items()
    }


def test_two_nodes_give_the_local_results_though_one_is_killed_halfway(network, tmp_path):
    (tmp_path / "traced.toml").write_text(TRACED)  # so that the nodes also have a link's trace to find
    (tmp_path / "rates.csv").write_text("time_s,mbps\n0,40\n1,20\n")
    write_study(tmp_path, STUDY.replace("rounds = 4,", 'rounds = 4, population.profiles = "traced.toml",'))
    (tmp_path / "marks" / "hold").touch()  # or the head might do every run
    doomed = network.start_node("doomed", 3)
    command = [*FEDRIG, "sweep", "study.toml", "--ray", ADDRESS, "--out", "cluster"]
    process = network.start(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def is_halfway():
        assert process.poll() is None, process.stdout.read()
        return len(list(tmp_path.glob("cluster/results/*.json"))) == 4 and all(
            len(marks_of(tmp_path, node)) == 3 for node in ("head", "doomed")
        )

    wait_for(is_halfway)
    kill(doomed)
    (tmp_path / "marks" / "hold").unlink()
    work = lay_out(load_study(str(tmp_path / "study.toml")))
    local = StudyFolder(tmp_path / "local")
    assert sweep(work, local, partial(run_locally, runs=local.runs, jobs=1, keep=False)) == 0
    output = process.communicate()[0]
    assert process.returncode == 0, output

    *finished, in_flight = marks_of(tmp_path, "doomed")
    on_head = marks_of(tmp_path, "head")
    assert in_flight in on_head
    assert sorted(finished + on_head) == [f"{scenario}-{seed}" for scenario in "HU" for seed in (1, 2, 3, 4)]
    results = timeless_results(tmp_path / "cluster")
    assert len({each.summary["model_sha256"] for each in results.values()}) == 8
    assert results == timeless_results(local.path)


@pytest.fixture(scope="module")
def mishaps(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mishaps")
    write_study(folder, STUDY.replace("1, 2, 3, 4", "13, 1, 99"))
    command = [sys.executable, "-c", MISHAPS, ADDRESS, str(network.scratch_of("head"))]
    process = network.start(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return json.loads((folder / "seen.json").read_text()) | {"marks": marks_of(folder, "head")}


def test_what_is_no_cluster_is_refused(mishaps):
    assert ".[ray]" in mishaps["without Ray"]
    assert all("write it as HOST:PORT" in each for each in mishaps["words"])
    assert "nothing answers" in mishaps["closed port"]
    assert "cannot join a cluster" in mishaps["other server"]
    assert "Traceback" not in mishaps["other server"]


def test_a_run_that_keeps_killing_its_process_fails_alone(mishaps):
    assert mishaps["marks"].count("U-13") == 3
    assert "died 3 times" in mishaps["crash"]["failed"]
    assert mishaps["crash"]["finished"] is None


def test_closing_cancels_the_runs_and_leaves_no_folder(mishaps):
    assert (len(mishaps["running"]), mishaps["left"]) == (1, [])


def test_a_node_with_another_fedrig_stops_the_sweep(mishaps):
    assert "this sweep has fedrig 0.0.1. Install the same" in mishaps["other release"]
