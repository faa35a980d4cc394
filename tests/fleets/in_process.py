"""A run through the network's code in one process: the server's learner, the wire and a worker's runner.

Only the sockets and the clock are left out, so every task takes what it does in the simulator.
"""

from fedrig.launch.recorded_run import run_and_report
from fedrig_client import app
from fedrig_client.runner import LocalRunner
from fedrig_client.state_store import StateStore
from fedrig_core.learning.cores import one_thread
from fedrig_core.net import flower_internals, wire
from fedrig_core.net.garbage import short_collections
from fedrig_core.net.state_files import draft_path, state_path
from fedrig_server.buffering.coordinator import BufferCoordinator
from fedrig_server.fleets.simulated import SimulatedFleet
from fedrig_server.flower.buffered import StrategyBufferLearner
from fedrig_server.flower.learner import StrategyLearner
from fedrig_server.network.turn import SpooledReply
from fedrig_server.rounds.coordinator import Coordinator


class WorkerFleet(SimulatedFleet):
    def __init__(self, federation, learner, record):
        super().__init__(federation)
        app.forget_run()
        self._learner, self._folder = learner, record.work_dir
        config = {"experiment": record.experiment_for_workers().model_dump_json()}
        self._runner = LocalRunner(app.app, config, StateStore(self._folder))

    def dispatch(self, tasks):
        super().dispatch(tasks)
        for task in reversed(tasks):  # no result may go by the order of work
            if task.meant_to_arrive:
                self._train(task)

    def _train(self, task):
        device = task.job.device
        message = self._learner.message_for(device, task.id, task.job.steps)
        flower_internals.set_message_id(message, task.id)
        self._runner.prepare(device)
        reply = self._runner.answer(flower_internals.from_bytes(flower_internals.to_bytes(message)))
        self._runner.conclude(message, "draft")
        if (draft := draft_path(self._folder, "draft")).exists():
            draft.replace(state_path(self._folder, device))
        envelope, values = wire.pack(reply)
        (spool := self._folder / f"{task.id}.update").write_bytes(b"".join(values))
        self._learner.deliver(task, SpooledReply(envelope, spool))


def run_in_process(request):
    flower_internals.become_server()
    federation = request.federation(request.experiment(), networked=True)

    @one_thread()
    def run(record):
        if federation.experiment.is_asynchronous:
            learner = StrategyBufferLearner(federation, None, record.work_dir, record.warn)
            kind = BufferCoordinator
        else:
            learner, kind = StrategyLearner(federation, None, record.warn), Coordinator
        record.current_model = lambda: learner.model
        fleet = WorkerFleet(federation, learner, record)
        with short_collections():
            kind(federation, fleet, learner, record.log, record.checkpoints).run()

    return run_and_report(federation, request.claim_folder(), run)
