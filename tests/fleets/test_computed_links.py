"""Local workers, which are paced by the network model, beside the simulator."""

import pytest

from fedrig_core.errors import InputError
from fedrig_core.record.events import RunStarted, TaskEnded
from tests.runs import assert_a_free_simulation_agrees, events_of

LINK = '[links.own]\ndownlink_trace = "rates.csv"\nuplink_mbps = 0.05\nlatency_ms = 200\nloss = 0.001'
SHARED = "bottlenecks.server={ downlink_mbps = 0.02, uplink_mbps = 0.02 }"


@pytest.mark.parametrize(
    ("settings", "fleet", "sharing"),
    [
        ((), "pooled", None),
        ((SHARED,), "pooled", "computed"),
        ((SHARED, "data.devices=2", "round.select=2"), "live", "computed"),
        (
            (SHARED, "data.devices=2", "round.select=2", "round.schedule=buffer", "algorithm.buffer=2"),
            "pooled",
            "computed",
        ),
    ],
)
def test_transfers_take_what_the_model_gives_them(workers, tmp_path, settings, fleet, sharing):
    (tmp_path / "link.toml").write_text(LINK)
    (tmp_path / "rates.csv").write_text("time_s,mbps\n0,0.02\n0.5,0\n1,0.01\n")
    own = f"population.profiles={tmp_path / 'link.toml'}", "population.uniform_link=own"
    workers.run(tmp_path / "run", *own, "rounds=2", "fleet.speed=10", *settings)
    (started,), tasks = events_of(tmp_path / "run", RunStarted), events_of(tmp_path / "run", TaskEnded)
    assert (started.fleet, started.network.sharing, started.network.delay) == (fleet, sharing, "computed")
    arrived = [task for task in tasks if task.stopped_in is None]
    for phase in ("download_s", "upload_s"):
        intended_s = sum(getattr(task.intended, phase) for task in arrived)
        measured_s = sum(getattr(task.measured, phase) for task in arrived)
        assert intended_s > 0.5 * len(arrived) and 0.9 < measured_s / intended_s < 1.6
    assert all(task.transfers_are_modelled and task.network.check is None for task in tasks)
    assert all(sum(task.network.upload.moved_bytes) == task.uploaded_bytes for task in arrived)
    assert_a_free_simulation_agrees(tmp_path / "run", tmp_path / "sim")


def test_a_flower_apps_shares_are_not_guessed(workers, tmp_path):
    few = "data.devices=2", "round.select=2", "population.scenario=U", SHARED
    with pytest.raises(InputError, match="shares of bottlenecks cannot be computed"):
        workers.serve("examples/flower_app/experiment.toml", tmp_path / "run", *few)
