"""Running an experiment on the simulated fleet."""

import torch

from fedrig_core.errors import ExperimentError
from fedrig_core.record import events
from fedrig_server.federation import Federation
from fedrig_server.rounds.coordinator import Coordinator, Script
from fedrig_server.run_folder import RunRecord
from fedrig_server.simulator.fleet import SimulatedFleet
from fedrig_server.simulator.learner import SimulatedLearner


def check_simulable(federation: Federation) -> None:
    for name, link in federation.population.links.items():
        if link.needs_netem:
            raise ExperimentError(
                f"the link '{name}' has latency or loss, which only real packets can show. "
                "Run it --on docker, or let setup_s stand in for them."
            )


def simulate(federation: Federation, record: RunRecord, script: Script | None = None) -> None:
    torch.set_num_threads(1)
    learner = SimulatedLearner(federation)
    record.current_model = lambda: learner.model
    record.log.record(
        events.RunStarted(
            fleet="simulated",
            workers=0,
            enforcement=events.Enforcement("none", "none"),
            speed=None,
            expected_disk_bytes=federation.disk_bytes(),
        )
    )
    Coordinator(federation, SimulatedFleet(federation), learner, record.log, script).run()
