"""Replaying the schedule of another run of FedBuff."""

from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.buffering.loop import BufferLoop
from fedrig_server.federation import Federation
from fedrig_server.fleets.simulated import SimulatedFleet, intended_report
from fedrig_server.interrupts import uninterrupted
from fedrig_server.resuming import Checkpoints
from fedrig_server.rounds.script import Script


class BufferReplay(BufferLoop):
    """Tasks start when the other run's did, and are judged in the same rounds, but by their own times.

    Left to themselves, two near arrivals could change places, and every later buffer with them.
    """

    def __init__(
        self,
        federation: Federation,
        learner: BufferLearner,
        log: EventLog,
        checkpoints: Checkpoints,
        script: Script,
    ) -> None:
        super().__init__(federation, SimulatedFleet(federation), learner, log, checkpoints, script)
        self._past = script
        # By round: the version that its tasks start from, and the last round to judge one of them.
        self._version_in = {1: 0}
        self._needed_until = {
            task.started_round or 0: task.round for past in script.values() for task in past.tasks
        }
        log.follow(self._note_version)

    def _note_version(self, event: events.Event) -> None:
        if isinstance(event, events.RoundEnded):
            self._version_in[event.round + 1] = event.model_version

    def _play(self, round_number: int) -> None:
        past, start_s = self._past[round_number], self._now_s
        self._now_s, self._online = past.ending.end_s, past.selection.online
        for ended in past.tasks:
            assert ended.started_round is not None
            version = self._version_in[ended.started_round]
            report = intended_report(*self._plan(ended.started_round, [ended.device], ended.start_s, version))
            is_cut_off = ended.cause in events.CUT_OFF_CAUSES
            self._receive(report.cut_off(min(report.elapsed_s, ended.elapsed_s)) if is_cut_off else report)
        self._screen()
        with uninterrupted():
            ending = self._ending(round_number, start_s, past.ending.failure or "too_few_updates")
            if self._buffer and past.ending.failure is None:
                self._aggregate(ending)
            self._empty_buffer(("discarded", "round_failed"))
            in_use = [first for first, last in self._needed_until.items() if first <= round_number < last]
            self._record(ending, {self._version_in[first] for first in in_use})
