"""A profile's trace files under Compose, where workers see nothing of the project but `runs/`."""

import pytest

from fedrig_core.record.events import RunCreated, TaskEnded
from tests.runs import events_of

pytestmark = pytest.mark.docker


def test_the_server_reads_a_trace_beside_its_profile(rig):
    (mine := rig.folder / "traced" / "links").mkdir(parents=True)
    (mine / "slow.csv").write_text("time_s,kbps\n0,10\n")
    (mine / "bus.toml").write_text("[links.bus]\ndownlink_trace = 'slow.csv'\nuplink_mbps = 10\n")
    (mine.parent / "experiment.toml").write_text(
        'task = "digits"\nmodel = "logistic"\nrounds = 1\ndata.devices = 3\nround.window_s = 1\n'
        'training.max_samples = 10\npopulation = { profiles = "links/bus.toml", uniform_link = "bus" }'
    )
    folder, _ = rig.serve("traced/experiment.toml")
    (created,), tasks = events_of(folder, RunCreated), events_of(folder, TaskEnded)
    assert "profiles-1-trace-1.csv" in created.input_sha256
    assert [task.outcome for task in tasks] == ["accepted"] * 3
    assert min(task.elapsed_s for task in tasks) > 0.5 * created.model_bytes / 1250
