"""Running an experiment on the simulated fleet."""

import gc

import torch

from fedrig_core.errors import ExperimentError
from fedrig_core.learning.cores import one_thread
from fedrig_core.learning.randomness import CPU
from fedrig_core.record import events
from fedrig_server.buffering.coordinator import BufferCoordinator
from fedrig_server.federation import Federation
from fedrig_server.fleets.simulated import SimulatedFleet
from fedrig_server.rounds.coordinator import Coordinator
from fedrig_server.rounds.loop import RoundLoop
from fedrig_server.rounds.script import Script
from fedrig_server.run_folder import RunRecord
from fedrig_server.simulator.buffer_replay import BufferReplay
from fedrig_server.simulator.buffered import SimulatedBufferLearner
from fedrig_server.simulator.cohort import CohortTrainer
from fedrig_server.simulator.exchange import Exchange
from fedrig_server.simulator.gpu import gpu_problem
from fedrig_server.simulator.learner import SimulatedLearner


def check_simulable(federation: Federation) -> None:
    for name, link in federation.population.links.items():
        if link.needs_netem:
            raise ExperimentError(
                f"the link '{name}' has latency or loss, which only real packets can show. "
                "Run it --on docker, or let setup_s stand in for them."
            )


@one_thread()
def simulate(federation: Federation, record: RunRecord, script: Script | None = None) -> None:
    if federation.memory_bytes:
        record.warn(federation.memory_warning("that takes containers, as --on docker has"))
    rounds = (_buffered if federation.experiment.is_asynchronous else _in_cohorts)(federation, record, script)
    record.log.record(
        events.RunStarted(
            fleet="simulated",
            workers=0,
            enforcement=events.Enforcement("none", "none"),
            speed=None,
            expected_disk_bytes=federation.disk_bytes(),
        )
    )
    gc.freeze()  # or each full collection walks all of PyTorch's objects, for the time of many rounds
    try:
        rounds.run()
    finally:
        gc.unfreeze()


def _in_cohorts(federation: Federation, record: RunRecord, script: Script | None) -> RoundLoop:
    learner = SimulatedLearner(federation, _exchange(federation, record), record.work_dir)
    record.current_model = lambda: learner.model
    record.checkpoints.attach(learner, sparingly=True, after_saving=learner.tidy)
    return Coordinator(
        federation, SimulatedFleet(federation), learner, record.log, record.checkpoints, script
    )


def _buffered(federation: Federation, record: RunRecord, script: Script | None) -> RoundLoop:
    learner = SimulatedBufferLearner(federation, _exchange(federation, record), record.work_dir)
    record.current_model = lambda: learner.model
    if script is not None:
        record.checkpoints.attach(learner, sparingly=True, after_saving=learner.tidy)
        return BufferReplay(federation, learner, record.log, record.checkpoints, script)
    rounds = BufferCoordinator(
        federation, SimulatedFleet(federation), learner, record.log, record.checkpoints
    )
    record.checkpoints.attach(rounds, sparingly=True, after_saving=learner.tidy)
    return rounds


def _exchange(federation: Federation, record: RunRecord) -> Exchange | None:
    if federation.data is None:
        record.inform("Timing only: nothing is trained, and every update that arrives counts as sound.")
        return None
    experiment, crew = federation.experiment, federation.crew
    processor, where = CPU, f"up to {crew.size} cores" if crew.size > 1 else "one core"
    module, spares = federation.module, federation.spare_modules
    if gpu := _usable_gpu(federation, record):
        processor, module, spares = gpu, federation.task.build_model(experiment), ()
        where = f"the GPU ({torch.cuda.get_device_name(processor)}; fleet.gpu = false keeps to the CPU)"
        # By default cuDNN rounds to ten bits, and may add up in any order.
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
    trainer = CohortTrainer(
        module, experiment, federation.data.train, crew, processor, federation.task.objective, spares
    )
    record.inform(f"Devices train on {where}, {trainer.method}.")
    return Exchange(federation, trainer, record.warn)


def _usable_gpu(federation: Federation, record: RunRecord) -> torch.device | None:
    if not federation.experiment.fleet.gpu or not torch.cuda.is_available():
        return None
    gpu = torch.device("cuda", torch.cuda.current_device())
    if problem := gpu_problem(federation, gpu):
        record.warn(
            f"The GPU is not used, since {problem}. Set fleet.gpu = false to choose the CPU yourself."
        )
        return None
    return gpu
