"""A run through the network's code in one process: the server's trainers, the wire and a worker's runner.

Only the sockets and the clock are left out, so every task takes what it does in the simulator.
"""

import contextlib
import io

from fedrig.launch.recorded_run import run_and_report
from fedrig_client import app
from fedrig_client.runner import LocalRunner
from fedrig_client.state_store import StateStore
from fedrig_core.learning.cores import one_thread
from fedrig_core.net import flower_internals, wire
from fedrig_core.net.state_files import draft_path, state_path
from fedrig_core.record.events import Enforcement, RunStarted
from fedrig_server import run as wiring
from fedrig_server.engine.aggregator import ModelAggregator
from fedrig_server.fleets.simulated import SimulatedFleet, intended_report
from fedrig_server.network.turn_result import SpooledReply
from fedrig_server.schedules.choosing import schedule_for
from fedrig_server.trainers.grid import GridTrainers
from tests.runs import interrupt_after


class WorkerFleet(SimulatedFleet):
    def __init__(self, federation, trainers, record):
        super().__init__(federation)
        app.forget_run()
        self._trainers, self._folder = trainers, record.work_dir
        config = {"experiment": record.experiment_for_workers().model_dump_json()}
        self._runner = LocalRunner(app.app, config, StateStore(self._folder))

    def dispatch(self, tasks):
        super().dispatch(tasks)
        for task in reversed(tasks):  # no result may go by the order of work
            if task.meant_to_arrive:
                self._train(task)

    def _train(self, task):
        device = task.job.device
        message = self._trainers.message_for(task)
        flower_internals.set_message_id(message, task.id)
        self._runner.prepare(device)
        reply = self._runner.answer(flower_internals.from_bytes(flower_internals.to_bytes(message)))
        self._runner.conclude(message, "draft")
        if (draft := draft_path(self._folder, "draft")).exists():
            draft.replace(state_path(self._folder, device))
        envelope, values = wire.pack(reply)
        (spool := self._folder / f"{task.id}.update").write_bytes(b"".join(values))
        self._trainers.deliver(intended_report(task), SpooledReply(envelope, spool))


def run_in_process(request, listeners=()):
    flower_internals.become_server()
    federation = request.federation(request.experiment(), networked=True)

    @one_thread()
    def run(record):
        aggregator = ModelAggregator(federation, record.work_dir)
        trainers = GridTrainers(federation, aggregator.broadcast, record.warn)
        wiring.share_personal(trainers.personal.in_folder(record.work_dir), aggregator, record)
        fleet = WorkerFleet(federation, trainers, record)
        started = RunStarted(fleet="pooled", workers=1, enforcement=Enforcement("none", "none"), speed=None)
        wiring._run(federation, record, schedule_for(federation), fleet, trainers, aggregator, started)

    return run_and_report(federation, request.claim_folder(), run, listeners)


def on_workers(request, stop_round=None, listeners=()):
    """Runs quietly, and returns the exit status. At `stop_round` it is as if Ctrl-C were pressed."""
    with contextlib.redirect_stdout(io.StringIO()):
        return run_in_process(request, [interrupt_after(stop_round), *listeners])
