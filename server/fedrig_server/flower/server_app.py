"""fedrig's Flower ServerApp: the coordinator, on a live or a pooled fleet."""

from dataclasses import asdict, replace

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrig_core.net.garbage import short_collections
from fedrig_core.record.environment import worker_differences
from fedrig_core.record.events import Enforcement, RunStarted
from fedrig_server.boards.roster import Roster
from fedrig_server.boards.scoring import Scorer
from fedrig_server.buffering.coordinator import BufferCoordinator
from fedrig_server.federation import Federation
from fedrig_server.fleets.emulation import Emulation
from fedrig_server.fleets.enforcement import Site
from fedrig_server.fleets.forecast import forecast
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.live import LiveFleet
from fedrig_server.fleets.overlapping import OverlappingFleet
from fedrig_server.fleets.pooled import PooledFleet
from fedrig_server.fleets.step_probing import StepProber
from fedrig_server.flower.buffered import StrategyBufferLearner
from fedrig_server.flower.learner import StrategyLearner
from fedrig_server.network.grid import GrpcGrid
from fedrig_server.rounds.coordinator import Coordinator
from fedrig_server.rounds.interfaces import Fleet, Learner
from fedrig_server.rounds.loop import Score
from fedrig_server.run_folder import RunRecord


def build_server_app(
    federation: Federation, record: RunRecord, site: Site, roster: Roster | None = None
) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        if not isinstance(grid, GrpcGrid):
            raise TypeError("only fedrig's own Grid can hold tasks to their limits")
        learner = StrategyLearner(federation, grid, record.warn)
        experiment = federation.experiment
        if experiment.workers:
            enforcement, host, memory_bytes = StepProber(federation, grid, learner, site, record.warn).probe()
        else:  # only boards
            enforcement = Enforcement(
                "none", "pacing" if "link" in experiment.fleet.boards_follow else "none"
            )
            host, memory_bytes = Host(0, 0.0, 0.0, 0.0), {}
        class_of = federation.population.class_of
        emulation = Emulation(grid, learner, host, enforcement, class_of, record.log, memory_bytes)
        if experiment.is_asynchronous:
            _coordinate_buffers(federation, emulation, record)
            return
        record.checkpoints.attach(learner)  # only now: trials must name no device's state, which moves on
        record.current_model = lambda: learner.model
        coordinate(federation, emulation, learner, record, roster=roster)

    return app


def coordinate(
    federation: Federation,
    emulation: Emulation,
    learner: Learner,
    record: RunRecord,
    score: Score | None = None,
    roster: Roster | None = None,
) -> None:
    fleet = _start_fleet(federation, emulation, record, roster)
    with short_collections():
        Coordinator(federation, fleet, learner, record.log, record.checkpoints, score=score).run()


def _coordinate_buffers(federation: Federation, emulation: Emulation, record: RunRecord) -> None:
    learner = StrategyBufferLearner(federation, emulation.grid, record.work_dir, record.warn)
    fleet = _start_fleet(federation, replace(emulation, learner=learner), record)
    rounds = BufferCoordinator(federation, fleet, learner, record.log, record.checkpoints)
    record.checkpoints.attach(rounds, after_saving=learner.tidy)
    record.current_model = lambda: learner.model
    with short_collections():
        rounds.run()


def _start_fleet(
    federation: Federation, emulation: Emulation, record: RunRecord, roster: Roster | None = None
) -> Fleet:
    experiment = federation.experiment
    is_live = experiment.workers == experiment.emulated_devices
    plan = forecast(federation, emulation.host, is_live)
    scorer = Scorer(federation, emulation.grid, roster, record.warn) if roster and federation.unseen else None
    fleet: Fleet
    if not is_live:
        fleet = PooledFleet(federation, emulation, plan.speed_of)
    elif experiment.is_asynchronous:
        fleet = OverlappingFleet(federation, emulation, plan.typical_speed)
    else:
        fleet = LiveFleet(federation, emulation, plan.typical_speed, scorer)
    is_chosen = experiment.fleet.speed != "auto" or roster is not None
    if is_chosen and plan.sustainable_speed and plan.typical_speed > 1.5 * plan.sustainable_speed:
        record.warn(
            f"fleet.speed = {plan.typical_speed:g} may be more than this machine can deliver. "
            f"It measures as good for about {plan.sustainable_speed:g}."
        )
    record.log.record(
        RunStarted(
            fleet="live" if is_live else "pooled",
            workers=experiment.workers,
            enforcement=emulation.enforcement,
            speed=plan.typical_speed,
            sustainable_speed=plan.sustainable_speed,
            calibration=asdict(emulation.host) if experiment.workers else {},
            expected_wall_s=plan.wall_s,
            expected_disk_bytes=federation.disk_bytes(),
            boards=roster.registered() if roster else [],
            class_samples=federation.class_samples() if roster else {},
            label_samples=federation.label_samples(slice(None)) if roster else [],
            worker_environments=worker_differences(
                worker.hello.environment for worker in emulation.grid.hub.attached
            ),
        )
    )
    return fleet
