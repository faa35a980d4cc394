"""Each algorithm on containers. The workers stay up, and each run has a server process of its own."""

import pytest

from fedrig.data import prepare_on_request
from fedrig_core.record.events import Evaluated, RunStarted, TaskEnded
from tests.runs import (
    ALGORITHMS,
    SMALL,
    assert_agrees_with_simulator,
    assert_devices_moved,
    events_of,
    for_algorithm,
    summary_of,
)

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_pool_of_containers_gives_the_simulators_model(rig, tmp_path, algorithm):
    folder, _ = rig.serve("synthetic", *SMALL, *for_algorithm(algorithm))
    summary = summary_of(folder)
    assert (summary["fleet"], summary["enforcement"]) == ("pooled", {"cpu": "cgroup", "link": "tc"})
    assert_devices_moved(folder)
    assert_agrees_with_simulator(folder, tmp_path / "sim")


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "fedpd_faithful"])
def test_real_mnist_is_learnt_on_containers(rig, shared_data, algorithm):
    prepare_on_request("mnist", source=shared_data / "mnist")
    # q-FedAvg reads all of a device's data before it trains, so there the devices are many and small.
    few = ("data.devices=200", "algorithm.q=0.01") if algorithm == "qfedavg" else ("data.devices=3",)
    short = (
        "training.epochs=1",
        "training.max_samples=300",
        "training.batch_size=20",
        "training.learning_rate=0.03",
        "fleet.speed=50",  # there is no deadline, so the speed changes no update
    )
    rounds = "rounds=2", "evaluate_every=2", "round.select=3", "round.window_s=1", "data.partition=iid"
    folder, _ = rig.serve("mnist", *few, *short, *rounds, f"algorithm.name={algorithm}")
    assert summary_of(folder)["rounds_succeeded"] == 2
    assert events_of(folder, Evaluated)[-1].weighted_accuracy > 0.6


def test_containers_really_delay_and_share_their_links(rig):
    (rig.folder / "far.toml").write_text(
        "[links.far]\ndownlink_mbps = 8\nuplink_mbps = 8\nlatency_ms = 400\n"
    )
    link = "population.profiles=far.toml", "population.uniform_link=far", "bottlenecks.ap.uplink_mbps=4"
    live = "data.devices=3", "round.select=3", "fleet.speed=4", "rounds=1"
    folder, _ = rig.serve("synthetic", *SMALL, *link, *live)
    means = events_of(folder, RunStarted)[0].network
    assert (means.sharing, means.congestion_control) == ("queue", "cubic")
    assert means.delay in ("netem", "delay_line")
    round_trips_s = [task.network.check.round_trip_s for task in events_of(folder, TaskEnded)]
    assert round_trips_s == [pytest.approx(0.8, rel=0.2)] * 3
