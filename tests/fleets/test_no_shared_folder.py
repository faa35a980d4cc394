"""Workers that have only the server's address and a certificate. They cannot see its folders."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

from fedrig.launch.common import Request
from fedrig_core.errors import FedrigError
from fedrig_core.record.events import RoundEnded, TaskEnded
from fedrig_server.fleets.deployment import Deployment
from fedrig_server.network.file_service import FileService
from fedrig_server.security.authority import Authority
from tests.flower.apps import write_app
from tests.runs import (
    FEDRIG,
    SMALL,
    assert_a_free_simulation_agrees,
    assert_devices_moved,
    events_of,
    serve_with,
    summary_of,
)
from tests.security.peers import free_pair, identity_in

EXAMPLES = Path(__file__).parents[2] / "examples"
# Covers the server's two folders with empty ones, in the worker's own mount namespace.
HIDE = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec env "$@"'
QUICK = "rounds=2", "fleet.speed=20", "round.window_s=0", "population.scenario=U", "training.max_samples=20"


class Site:
    """A server's folders, and two workers that stay up from run to run, each with its own FEDRIG_DATA."""

    def __init__(self, folder, data_root):
        self.folder, self.runs, self.port = folder, folder / "server", free_pair()
        self.runs.mkdir()
        self.processes = [self._start(name, data_root) for name in ("a", "b")]

    def _start(self, name, data_root):
        identity_in(self.folder / name / "identity", Authority.open().issue(name, "worker"))
        hidden = "unshare", "--mount", "sh", "-c", HIDE, "sh", self.runs, data_root
        worker = "worker", "--server", f"127.0.0.1:{self.port}", "--identity", "identity", "--with-parent"
        command = [*hidden, f"FEDRIG_DATA={self.folder / name / 'data'}", *FEDRIG, *worker]
        with (self.folder / name / "log").open("w") as log:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, cwd=self.folder / name)

    def run(self, name, source, *overrides):
        request = Request(str(source), (*overrides, "fleet.workers=2"), self.runs / name)
        deployment = Deployment(secure=("127.0.0.1", self.port), has_remote_workers=True)
        assert serve_with(request, deployment) == 0
        return self.runs / name

    def fetches_of(self, name):
        return (self.folder / "a" / "log").read_text().count(f"Fetching {name}")


@pytest.fixture(scope="module")
def site(tmp_path_factory, data_root):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace of its own: Linux, root and unshare")
    folder = tmp_path_factory.mktemp("site")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDRIG_AUTHORITY", str(folder / "authority"))
        site = Site(folder, data_root)
        yield site
    for process in site.processes:
        with process:
            process.kill()


def test_scaffolds_state_follows_its_device_and_the_data_is_fetched_once(site, tmp_path):
    for name in ("first", "second"):
        run = site.run(name, "synthetic", *SMALL, "algorithm.name=scaffold", "round.deadline_s=1000")
        assert not [each for each in summary_of(run)["warnings"] if "state" in each]
    assert_devices_moved(run)
    assert_a_free_simulation_agrees(run, tmp_path / "sim")
    assert site.fetches_of("synthetic") == 1


def test_personal_layers_follow_their_device_and_are_scored(site, tmp_path):
    parts = "algorithm.personal=layers.2.*", "algorithm.widths.m=0.5", "round.select=4"
    run = site.run("personal", EXAMPLES / "table/experiment.toml", *QUICK, *parts, "rounds=3")
    assert_a_free_simulation_agrees(run, tmp_path / "sim")
    assert summary_of(run)["loss"] == pytest.approx(summary_of(tmp_path / "sim")["loss"])


def test_other_data_of_the_same_name_is_neither_used_nor_changed(site, tmp_path, data_root):
    own = shutil.copytree(data_root / "digits", site.folder / "a/data/digits")
    np.save(own / "train_y.npy", zeros := np.zeros_like(np.load(own / "train_y.npy")))
    run = site.run("digits", EXAMPLES / "own_algorithm/experiment.toml", *QUICK, "data.devices=2")
    assert_a_free_simulation_agrees(run, tmp_path / "sim")
    np.testing.assert_array_equal(np.load(own / "train_y.npy"), zeros)


@pytest.mark.parametrize("example", ["own_task", "table"])
def test_a_users_task_and_its_data_arrive(site, tmp_path, example):
    few = "data.devices=2", "round.select=2", "round.min_select=1", "round.deadline_schedule={}"
    run = site.run(example, EXAMPLES / example / "experiment.toml", *QUICK, *few, "round.deadline_s=1000")
    assert_a_free_simulation_agrees(run, tmp_path / "sim")


def test_a_client_app_keeps_its_state_and_finds_what_the_server_app_wrote(site):
    server = "import os, time; time.sleep(3); os.makedirs('made/empty'); open('made/a.txt', 'w').write('7')"
    server += "; os.symlink('made', 'linked'); os.symlink('..', 'made/up')"
    client = "assert open('linked/a.txt').read() == '7' and os.path.isdir('made/empty')"
    source = write_app(site.runs / "source", client, server)
    run = site.run("app", source, "data.devices=3", "rounds=2", "fleet.speed=5")
    assert json.loads((run / "outputs" / "visits.json").read_text()) == [[1, 1, 1], [2, 2, 2]]
    assert sum("its own copy of the app's folder" in each for each in summary_of(run)["warnings"]) == 1


def test_a_worker_that_cannot_store_the_files_ends_the_run_with_the_reason(site):
    caches = [site.folder / name / "data" / "fetched" for name in ("a", "b")]
    for cache in caches:
        shutil.rmtree(cache, ignore_errors=True)
        cache.parent.mkdir(exist_ok=True)
        cache.touch()
    with pytest.raises(FedrigError, match=r"A worker failed: .*Cannot write .*fetched.*Set FEDRIG_DATA"):
        site.run("full", "synthetic", *SMALL)
    for cache in caches:
        cache.unlink()


def test_a_slow_and_once_broken_upload_of_state_costs_no_device_time(site, monkeypatch):
    store, calls = FileService.StoreState, []

    async def slowly(self, pieces, context):
        calls.append(context)
        if len(calls) == 1:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "broken")
        await asyncio.sleep(2)  # beyond the deadline
        return await store(self, pieces, context)

    monkeypatch.setattr(FileService, "StoreState", slowly)
    live = "data.devices=2", "round.select=2", "rounds=1", "population.scenario=DH", "round.deadline_s=30"
    run = site.run("slow", "synthetic", *SMALL, *live, "algorithm.name=scaffold")
    (ended,), tasks = events_of(run, RoundEnded), events_of(run, TaskEnded)
    assert [task.outcome for task in tasks] == ["accepted"] * 2 and len(calls) == 3
    assert ended.end_s == pytest.approx(max(task.start_s + task.measured.total_s for task in tasks))
