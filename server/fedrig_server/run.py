"""Wires a run: it builds the schedule, the fleet, the trainers and the aggregator, and has `play` join them.

What needs Flower is imported where it is used, so that the simulator loads none of it.
"""

import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig_core.learning.cores import one_thread
from fedrig_core.net.garbage import short_collections
from fedrig_core.quick_imports import quick_imports
from fedrig_core.record.events import Enforcement, NetworkMeans, RunStarted
from fedrig_core.record.log import Listener, UnwrittenLog
from fedrig_server.engine.aggregator import ModelAggregator
from fedrig_server.engine.dispatcher import Parts
from fedrig_server.engine.interfaces import Aggregator, Fleet, Trainers, UpdateT
from fedrig_server.engine.play import play
from fedrig_server.engine.schedule import Schedule
from fedrig_server.engine.selection import Selection
from fedrig_server.federation import Federation
from fedrig_server.fleets.base_downloads import with_base_downloads
from fedrig_server.fleets.rehearsal import FixedPayload, Rehearsal, RehearsalIsOverError
from fedrig_server.fleets.sharing import with_bottlenecks
from fedrig_server.fleets.simulated import SimulatedFleet
from fedrig_server.resuming import Checkpoints
from fedrig_server.run_folder import RunRecord
from fedrig_server.schedules.choosing import schedule_for
from fedrig_server.schedules.replay import Script
from fedrig_server.submodels.personal_store import PersonalStore
from fedrig_server.trainers.by_width import build_trainers
from fedrig_server.trainers.in_process import InProcessTrainers
from fedrig_server.trainers.secure_mean import QuantisingTrainers

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from fedrig_server.boards.roster import Roster
    from fedrig_server.fleets.attaching import StartWorkers
    from fedrig_server.fleets.deployment import Deployment
    from fedrig_server.fleets.emulation import Emulation
    from fedrig_server.flower.secagg_trainers import SecAggTrainers
    from fedrig_server.trainers.grid import GridTrainers


@one_thread()
def simulate(federation: Federation, record: RunRecord, script: Script | None = None) -> None:
    """Computes the tasks' times, and trains in this process. With a `script`, it replays another run."""
    schedule, aggregator = schedule_for(federation, script), ModelAggregator(federation, record.work_dir)
    fleet = _simulated_fleet(federation, record)
    trainers: Trainers[Any] = Trainers()
    if federation.data is None:
        record.inform("Timing only: nothing is trained, and every update that arrives counts as valid.")
    else:
        by_width = build_trainers(federation, record.inform, record.warn)
        trainers = InProcessTrainers(federation, by_width, aggregator.broadcast, record.work_dir, record.warn)
        share_personal(trainers.personal, aggregator, record)
        if federation.experiment.privacy.secure_aggregation:
            trainers = QuantisingTrainers(trainers, federation, aggregator.broadcast, record.warn)
    _run(
        federation,
        record,
        schedule,
        fleet,
        trainers,
        aggregator,
        _computed(federation, 0, schedule.disk_bytes),
    )


@one_thread()
def run_on_superlink(federation: Federation, record: RunRecord, grid: "Grid") -> None:
    """Computes the tasks' times, and trains on the nodes of any Flower `Grid`."""
    from fedrig_server.flower.superlink import NodeTrainers, wait_for_nodes

    fleet, aggregator = _simulated_fleet(federation, record), ModelAggregator(federation, record.work_dir)
    nodes = wait_for_nodes(grid, federation.experiment.data.devices, record.inform)
    record.inform(f"Devices train on {len(nodes)} Flower nodes. Their times are computed, not measured.")
    record.checkpoints.is_on = False  # the devices' state is on the nodes, and goes with Flower's run
    trainers = NodeTrainers(federation, aggregator.broadcast, record.warn, grid, nodes)
    _run(
        federation,
        record,
        schedule_for(federation),
        fleet,
        trainers,
        aggregator,
        _computed(federation, len(nodes)),
    )


def run_networked(
    federation: Federation,
    record: RunRecord,
    deployment: "Deployment",
    start_workers: "StartWorkers | None" = None,
) -> None:
    """Measures the tasks' times on fedrig's own workers, which run its ClientApp or the user's."""
    with quick_imports():
        from fedrig_server.boards.scoring import Scorer
        from fedrig_server.fleets.attaching import open_network
        from fedrig_server.fleets.step_probing import emulate
        from fedrig_server.flower.apps.federation import AppFederation
        from fedrig_server.flower.apps.run import AppRun

    if isinstance(federation, AppFederation):
        app = AppRun(federation, record, play_rounds=lambda *parts: _run_emulated(record, *parts))
        with open_network(federation, record, deployment, start_workers, app.hosting) as network:
            app.run(network)
        return
    with open_network(federation, record, deployment, start_workers) as network:
        network.wait_for_workers()
        grid, roster = network.grid, network.roster
        federation = roster.close() if roster else federation
        score = Scorer(federation, grid, roster, record.warn) if roster and federation.self_scoring else None
        aggregator = ModelAggregator(federation, record.work_dir, score)
        trainers = _grid_trainers(federation, aggregator, record, grid.state_dir)
        emulation = emulate(federation, network, trainers)
        _run_emulated(record, federation, emulation, trainers, aggregator, roster)


def share_personal(personal: PersonalStore, aggregator: ModelAggregator, record: RunRecord) -> None:
    """Lets the personal layers that the trainers keep be scored and saved."""
    aggregator.score_with(personal)
    record.personal = personal


def play_unrecorded(
    federation: Federation,
    listener: Listener,
    fleet: Fleet | None = None,
    aggregator: Aggregator[Any] | None = None,
) -> None:
    """Plays a run for its timing alone: nothing is trained or stored, and only `listener` hears of it."""
    federation = replace(federation, data=None)
    with tempfile.TemporaryDirectory(prefix="fedrig-") as scratch, short_collections():
        folder, fleet = Path(scratch), fleet or SimulatedFleet(federation)
        selection, aggregator = (
            Selection(federation, folder),
            aggregator or ModelAggregator(federation, folder),
        )
        with closing(UnwrittenLog(folder, [listener])) as log:
            checkpoints = Checkpoints(folder, log, resumed=None, is_on=False)
            fleet = with_bottlenecks(fleet, federation, schedule := schedule_for(federation), log)
            federation, fleet = with_base_downloads(federation, fleet, log)
            play(schedule, Parts(federation, selection, fleet, Trainers(), aggregator, log, checkpoints))


def _grid_trainers(
    federation: Federation, aggregator: ModelAggregator, record: RunRecord, state_dir: Path
) -> "GridTrainers | SecAggTrainers":
    from fedrig_server.trainers.grid import GridTrainers

    plain = GridTrainers(federation, aggregator.broadcast, record.warn)
    share_personal(plain.personal.in_folder(state_dir), aggregator, record)
    if not federation.experiment.privacy.secure_aggregation:
        return plain
    from fedrig_server.flower.secagg_trainers import SecAggTrainers

    return SecAggTrainers(plain, federation, aggregator.broadcast, record.warn)


def _run_emulated(
    record: RunRecord,
    federation: Federation,
    emulation: "Emulation",
    trainers: Trainers[UpdateT],
    aggregator: Aggregator[UpdateT],
    roster: "Roster | None" = None,
) -> None:
    from fedrig_server.fleets.starting import start_fleet

    # A selector may need losses, and the rehearsal needs tasks even if the first rounds find too few online.
    rules = federation.experiment.round
    rules = rules.model_copy(update={"selection": "uniform", "min_select": rules.least_min_select})
    changes = {"round": rules, "max_device_time_s": None}
    uniform = replace(federation, experiment=federation.experiment.model_copy(update=changes))
    rehearsal, schedule = Rehearsal(uniform), schedule_for(federation)
    with suppress(RehearsalIsOverError):
        stand_in = FixedPayload(federation.first_payload_by_device())
        play_unrecorded(uniform, rehearsal.hear, rehearsal, stand_in)
    fleet, started = start_fleet(federation, emulation, schedule, rehearsal, roster, record.warn)
    _run(federation, record, schedule, fleet, trainers, aggregator, started)


def _run(
    federation: Federation,
    record: RunRecord,
    schedule: Schedule,
    fleet: Fleet,
    trainers: Trainers[UpdateT],
    aggregator: Aggregator[UpdateT],
    started: RunStarted,
) -> None:
    selection = Selection(federation, record.work_dir)
    fleet = with_bottlenecks(fleet, federation, schedule, record.log)
    federation, fleet = with_base_downloads(federation, fleet, record.log)
    parts = Parts(federation, selection, fleet, trainers, aggregator, record.log, record.checkpoints)
    record.checkpoints.attach([aggregator, trainers, schedule, selection], started.fleet == "simulated")
    record.current_tensors = aggregator.tensors
    started.buffer_size, started.keeps_late_updates = schedule.buffer_size, schedule.keeps_late_updates
    record.log.record(started)
    with short_collections():
        play(schedule, parts)


def _simulated_fleet(federation: Federation, record: RunRecord) -> Fleet:
    if federation.memory_bytes:
        record.warn(federation.memory_warning("that needs containers, so use --on docker"))
    return SimulatedFleet(federation)


def _computed(federation: Federation, nodes: int, disk_bytes: int = 0) -> RunStarted:
    experiment = federation.experiment
    uses_tcp_model = federation.population.has_latency_or_loss
    return RunStarted(
        fleet="simulated",
        workers=nodes,
        enforcement=Enforcement("none", "none"),
        speed=None,
        expected_disk_bytes=disk_bytes,
        network=NetworkMeans(
            sharing="computed" if experiment.bottlenecks else None,
            delay="computed" if uses_tcp_model else None,
            congestion_control=experiment.fleet.congestion_control if uses_tcp_model else None,
        ),
    )
