"""Lists the campaign's parts: what each runs, how many faults it gets, and what is checked afterwards."""

from benchmarks.faults import features, models
from benchmarks.faults.kills import Kills
from benchmarks.faults.network import Network
from fedrig_core.record.events import STAGES

# SCAFFOLD keeps state on the server and on the devices, so a lost or repeated update leaves a mark in both.
_SCAFFOLD = "algorithm.name=scaffold"
_KEEP, _SECURE = "round.late_updates=keep", "privacy.secure_aggregation=true"

_LONG_SIMULATION = "population.scenario=DH", "rounds=500"
_SIMULATION = _SCAFFOLD, "rounds=150", "round.update_fraction=0.3"
_NESTED_LINKS = (
    *("bottlenecks.server.downlink_mbps=0.2", "bottlenecks.server.uplink_mbps=0.1"),
    *("bottlenecks.cell.devices=2000", "bottlenecks.cell.uplink_mbps=0.02"),
)

_CONTAINERS = (
    *(_SCAFFOLD, "round.min_select=1", "rounds=100000", "evaluate_every=100"),
    *("population.scenario=U", "population.uniform_class=le", "population.uniform_link=flash-3"),
    *("training.max_samples=30", "training.learning_rate=0.01"),
)
_POOL = "data.devices=6", "round.select=3", "fleet.workers=3", "fleet.speed=3", "fleet.cpu=cgroup"
# Rounds follow each other at once, and a small model spends them on the feature rather than on computing.
_LIVE = (
    *("data.devices=3", "round.select=3", "fleet.workers=3", "fleet.speed=1"),
    *("model=logistic", "round.window_s=0", "round.update_fraction=0.3"),
)
_SHARED_LINK = "bottlenecks.wifi.downlink_mbps=1", "bottlenecks.wifi.uplink_mbps=1"
# A straggler needs one and a half or three deadlines.
_STRAGGLERS = "population.stragglers=0.5", "training.epochs=3", "round.deadline_s=2"

PARTS: dict[str, Kills | Network] = {
    "kills/scaffold": Kills("scaffold", (*_LONG_SIMULATION, _SCAFFOLD), kills=20),
    "kills/fedpd": Kills("fedpd", (*_LONG_SIMULATION, "algorithm.name=fedpd"), kills=20),
    "kills/bottleneck": Kills(
        "bottleneck", (*_SIMULATION, *_NESTED_LINKS), kills=10, checkers=(features.transfers_were_held_back,)
    ),
    "kills/late": Kills(
        "late", (*_SIMULATION, _KEEP), kills=10, checkers=(features.late_updates_outlived_resumes,)
    ),
    "kills/late-bottleneck": Kills(
        "late-bottleneck",
        (*_SIMULATION, _KEEP, *_NESTED_LINKS),
        kills=10,
        checkers=(
            features.transfers_were_held_back,
            features.late_updates_outlived_resumes,
            features.late_transfers_met_resumes,
        ),
    ),
    "kills/secure": Kills(
        "secure", (*_SIMULATION, _SECURE), kills=10, checkers=(features.devices_dropped_out_of_every_stage,)
    ),
    "network/scaffold": Network(
        "scaffold",
        (*_CONTAINERS, *_POOL),
        of_each_kind=10,
        kills_quota_helper=True,
        checkers=(features.no_round_failed, models.control_is_the_mean, models.equals_replay),
    ),
    "network/bottleneck": Network(
        "bottleneck",
        (*_CONTAINERS, *_LIVE, *_SHARED_LINK),
        of_each_kind=3,
        aims=("download", "upload"),
        checkers=(
            features.no_round_failed,
            features.transfers_were_held_back,
            features.link_is_shared_after_each_fault,
            models.control_is_the_mean,
            models.equals_replay_of_survivors,
        ),
    ),
    "network/late": Network(
        "late",
        (*_CONTAINERS, *_LIVE, _KEEP, *_STRAGGLERS),
        of_each_kind=3,
        activity=lambda task, last_closed: "a late task" if task.round <= last_closed else "a new task",
        aims=("a late task",),
        checkers=(
            features.no_state_lost,
            features.late_updates_outlived_resumes,
            features.late_updates_outlived_faults,
            models.control_is_the_mean,
            models.equals_replay_of_survivors,
        ),
    ),
    "network/secure": Network(
        "secure",
        (*_CONTAINERS, *_LIVE, _SECURE),
        of_each_kind=3,
        activity=lambda task, last_closed: task.stage,
        aims=STAGES,
        checkers=(
            features.no_round_failed,
            features.sums_outlived_workers,
            models.equals_plain_run_within_rounding,
        ),
    ),
}
