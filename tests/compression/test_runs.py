"""Whole runs: what is refused, and the simulator beside workers and a stock grid."""

import math

import pytest
from torch import nn

from fedrig import InputError
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.record.events import TaskEnded
from tests.runs import SMALL, events_of, summary_of
from tests.simulator.runs import run
from tests.superlink.test_any_grid import Federation

QUANTISED, SPARSE = ("compression.kind=quantised", "compression.bits=3"), ("compression.kind=sparse",)
# Of Synthetic's 610 parameters: three blocks' ends and 3 bits each; 61 values, 3 low bits each and a bitmap.
BYTES = {QUANTISED: 3 * 8 + 229, SPARSE: 61 * 4 + 23 + 18}
ONE_BY_ONE = "training.max_gradient_norm=1000"  # so that the simulator rounds as a worker does
OWN = """\
import fedrig
from fedrig_core.algorithms.scaffold import Scaffold
class Mine({}):
    {}
"""
KEEPS = """state_vectors = 1
    def reply(s, b, state, t): return fedrig.Reply(t.weights), {"y": t.weights.parameters}"""


def own(tmp_path, body, parent="fedrig.FedAvg"):
    (tmp_path / "mine.py").write_text(OWN.format(parent, body))
    return f"algorithm.name={tmp_path / 'mine.py'}:Mine"


def assert_equals_simulator(folder, upload_bytes):
    replay = folder.with_name("replay")
    assert run_simulated(Request(str(folder / "experiment.toml"), out=replay), replay=folder) == 0
    assert summary_of(folder)["model_sha256"] == summary_of(replay)["model_sha256"]
    assert summary_of(folder)["outcomes"]["accepted"] == 12
    for each in (folder, replay):  # as the server counted them coming in, and as planned
        assert {task.uploaded_bytes for task in events_of(each, TaskEnded)} == {upload_bytes}


@pytest.mark.parametrize(("name", "vectors", "setting"), [("scaffold", 2, QUANTISED), ("fedpd", 1, SPARSE)])
def test_workers_upload_the_planned_bytes_and_give_the_simulators_model(
    workers, tmp_path, name, vectors, setting
):
    workers.run(tmp_path / "run", f"algorithm.name={name}", ONE_BY_ONE, *setting)
    assert_equals_simulator(tmp_path / "run", vectors * BYTES[setting])


def test_workers_report_the_simulators_losses_under_a_users_algorithm(workers, tmp_path):
    algorithm = own(tmp_path, "def reply(s, b, state, t): return fedrig.Reply(t.weights), {}")
    settings = algorithm, "round.selection=oort", "rounds=1"
    workers.run(tmp_path / "run", *settings)
    run_simulated(Request("synthetic", (*SMALL, *settings), tmp_path / "sim"))
    measured, simulated = (
        [task.loss_rms for task in events_of(tmp_path / each, TaskEnded)] for each in ("run", "sim")
    )
    assert len(set(measured)) == 4
    assert measured == pytest.approx(simulated, rel=1e-5)


def test_any_flower_grid_gives_the_simulators_model(tmp_path):
    federation = Federation(tmp_path, 5, *SMALL, "algorithm.name=qfedavg", ONE_BY_ONE, *QUANTISED)
    federation.run()
    assert_equals_simulator(federation.out, BYTES[QUANTISED])


def test_the_model_learnt_is_near_the_plain_one_but_not_it(tmp_path):
    plain, fine, coarse = (
        run(tmp_path, "flower.strategy=FedAvgM", *each).parameters
        for each in ((), ("compression.kind=quantised",), QUANTISED)
    )
    assert 0 < 10 * (fine - plain).norm() < (coarse - plain).norm() < 0.2 * plain.norm()


def test_buffers_are_planned_whole_and_a_smaller_upload_takes_less_time(tmp_path):
    def model():
        return nn.Sequential(nn.BatchNorm1d(60, affine=False), nn.Linear(60, 10))

    plain, small = (run(tmp_path, "rounds=1", *each, model=model) for each in ((), SPARSE))
    before, after = (events_of(each.folder, TaskEnded)[0] for each in (plain, small))
    buffer_bytes = 2 * 60 * 4 + 8
    assert (before.uploaded_bytes, after.uploaded_bytes) == (
        2440 + buffer_bytes,
        BYTES[SPARSE] + buffer_bytes,
    )
    assert after.measured.upload_s < before.measured.upload_s
    assert after.downloaded_bytes == before.downloaded_bytes


@pytest.mark.parametrize("setting", [QUANTISED, SPARSE])
def test_corrupt_devices_are_still_caught(tmp_path, setting):
    corrupt = (
        "corruption.share=0.25",
        "corruption.kind=not_finite",
        "round.select=12",
        "round.update_fraction=0.5",
    )
    summary = run(tmp_path, "rounds=1", *corrupt, *setting).summary
    assert summary["causes"] == {"rejected": {"not_finite": 3}} and math.isfinite(summary["loss"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ((*SPARSE, "compression.share=0.95"), "share = 0.95 saves nothing"),
        ((*QUANTISED, "compression.bits=1", "algorithm.name=scaffold"), "2 bits or more"),
        ((*QUANTISED, "algorithm.name=fedpd_faithful", "round.select=12"), "Use fedpd"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path, *settings)


@pytest.mark.parametrize(
    ("body", "parent"),
    [(KEEPS, "fedrig.FedAvg"), ("def reply(s, *all): return super().reply(*all)", "Scaffold")],
)
def test_a_users_state_must_say_how_it_follows_what_is_sent(tmp_path, body, parent):
    with pytest.raises(InputError, match="state_as_sent"):
        run(tmp_path, *SPARSE, own(tmp_path, body, parent))
    follows = "\n    def state_as_sent(s, b, state, sent, pending): return pending"
    assert run(tmp_path, *SPARSE, own(tmp_path, body + follows, parent)).summary["rounds_succeeded"] == 4
