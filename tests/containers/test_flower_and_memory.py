"""A Flower app under the kernel's limits, and classes that run out of memory."""

import pytest

from fedrig_core.record.events import TaskEnded
from tests.flower.apps import write_app
from tests.runs import events_of, summary_of

pytestmark = pytest.mark.docker

CLASSES = """
[classes.small]
step_ms.femnist = 300
memory_mb = {}
[classes.roomy]
step_ms.femnist = 300
memory_mb = 600
[links.fast]
downlink_mbps = 100
uplink_mbps = 100
"""
TWO_CLASSES = (
    *("population.scenario=DH", "population.profiles=memory.toml", "population.links=fast"),
    *("population.mix={small=0.5,roomy=0.5}", "round.update_fraction=0.5", "round.partial_work=wait"),
)


def assert_only_small_ran_out(folder, rounds):
    summary, tasks = summary_of(folder), events_of(folder, TaskEnded)
    endings = {(task.device_class, task.outcome, task.cause, task.attempt) for task in tasks}
    assert endings == {("small", "lost", "out_of_memory", 1), ("roomy", "accepted", None, 1)}
    assert summary["rounds_succeeded"] == rounds
    assert (summary["fidelity"]["lost_workers"], summary["fidelity"]["tasks_wrongly_lost"]) == (False, 0)
    assert not any("memory" in text or "is lost" in text for text in summary["warnings"])


def test_the_example_app_is_throttled_and_shaped(rig):
    few = "data.devices=4", "round.select=3", "rounds=2", "population.scenario=U", "fleet.workers=3"
    # Enough work that training outlasts the shortest phase that gets a quota, even on a fast machine.
    slow = "flower.config.local-epochs=60", "flower.slowdown.m=10", "fleet.speed=1.5"
    folder, _ = rig.serve("examples/flower_app/experiment.toml", *few, *slow)
    summary = summary_of(folder)
    assert summary["enforcement"] == {"cpu": "cgroup", "link": "tc"}
    assert summary["metrics"]["visits"] == 6 / 4 and summary["accuracy"] > 0.5
    uses = [task.cpu for task in events_of(folder, TaskEnded)]
    assert all(use.quota_percent < 30 for use in uses) and any(use.throttled_wall_s for use in uses)
    assert (folder / "outputs" / "final_model.pt").exists()


def test_an_app_runs_out_just_where_its_class_says(rig):
    write_app(
        rig.folder / "hungry", "ballast = np.ones(100_000_000 if round_number > 1 else 60_000_000, np.uint8)"
    )
    (rig.folder / "memory.toml").write_text(CLASSES.format(80))
    folder, _ = rig.serve("hungry/probe.toml", *TWO_CLASSES, "rounds=3", "data.devices=4", "fleet.speed=5")
    lost = [
        (task.round, task.device_class) for task in events_of(folder, TaskEnded) if task.outcome == "lost"
    ]
    assert lost == [(2, "small")] * 2 + [(3, "small")] * 2
    assert summary_of(folder)["causes"] == {"lost": {"out_of_memory": 4}}


def test_fedrigs_own_client_runs_out_and_its_worker_lives_on(rig):
    (rig.folder / "wide.py").write_text("""
import torch, fedrig
from torch import nn

def model():  # few weights, and 160 MB of activations
    wide = nn.Unflatten(1, (1, 1000)), nn.Conv1d(1, 400, 1)
    return nn.Sequential(*wide, nn.AdaptiveAvgPool1d(1), nn.Flatten())

task = fedrig.Task(model=model, data=lambda: (torch.ones(500, 1000), torch.arange(500) % 2))
""")
    (rig.folder / "wide.toml").write_text(
        'task = "wide.py"\nrounds = 2\ndata.devices = 4\ntraining.batch_size = 100'
    )
    (rig.folder / "memory.toml").write_text(CLASSES.format(64))
    folder, _ = rig.serve("wide.toml", *TWO_CLASSES, "round.window_s=0.1", "fleet.speed=1")
    assert_only_small_ran_out(folder, rounds=2)
