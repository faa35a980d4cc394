"""Runs trials through fedrig's Grid, inside the server's container."""

import os
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from contextlib import closing
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from pydantic import TypeAdapter

from benchmarks.lanes.trials import CONTROL_PORT, TIMINGS_FILE, TRIALS_FILE, Timing, Trial
from fedrig_core.devices.task import Ending
from fedrig_core.links.rates import Rates, RateStep
from fedrig_core.net.garbage import short_collections
from fedrig_core.net.identity import PRIVATE_HOST_VARIABLE
from fedrig_core.net.rig_pb2 import LinkSetup
from fedrig_core.net.shaper import Shaper, interface_toward
from fedrig_core.net.tc_commands import Shape
from fedrig_server.network.grid import GrpcGrid
from fedrig_server.network.limits import Limits
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.waiting import result_of, wait_for_futures

_RUNS = Path("runs")
_PATIENCE_S = 180
_LONGEST_TRIAL_S = 400
_BETWEEN_STARTS_S = 0.1  # shaping a link costs CPU time, which would delay a short transfer beside it
_WARM_UP = Trial(100_000, 100_000, ((0.0, 1e7),), ((0.0, 1e7),), load=0.0)


def _shape(steps: Sequence[RateStep], trial: Trial) -> Shape:
    rates = Rates(steps) if len(steps) > 1 else None
    return Shape(statistics.mean(rate for _, rate in steps), trial.round_trip_s / 2, trial.loss, rates)


def _timing(trial: Trial, result: TurnResult) -> Timing:
    if result.ending is not Ending.ARRIVED or result.uploaded_bytes != trial.upload_bytes:
        sys.exit(f"A trial ended as {result.ending.name}, at {result.phase_ends_s}: {str(trial)[:400]}")
    result.reply.path.unlink()
    (downloaded_s, sending_s, arrived_s), tcp = result.phase_ends_s, result.tcp
    if tcp.congestion_controls != {trial.congestion_control}:
        sys.exit(f"A trial of {trial.congestion_control} used {set(tcp.congestion_controls)}.")
    upload_s = arrived_s - sending_s
    return Timing(downloaded_s, sending_s, upload_s, tcp.min_round_trip_s, tcp.sent_packets, tcp.lost_packets)


class Lanes:
    """Waits for the workers, prepares their links as a run does, and gives each a trial when it is free."""

    def __init__(self, grid: GrpcGrid, delays: bool) -> None:
        self._grid, self._delays = grid, delays
        self._pinned: dict[int, str] = {}  # each lane's congestion control
        result_of(grid.spawn(grid.hub.open(os.environ[PRIVATE_HOST_VARIABLE], CONTROL_PORT)))
        give_up_s = time.monotonic() + _PATIENCE_S
        while len(workers := grid.hub.attached) < len(grid.hub.workers):
            if time.monotonic() > give_up_s:
                sys.exit(f"Only {len(workers)} workers attached.")
            time.sleep(0.1)
        grid.shaper = Shaper(interface_toward(workers[0].address), "sport", *grid.hub.ports.control_ports)
        grid.shaper.on_failure = grid.hub.fail
        result_of(grid.spawn(grid.shaper.install()))
        if delays:
            result_of(grid.spawn(grid.shaper.open_inbound(delays=True)))

    def run(self, trials: Sequence[Trial]) -> list[Timing]:
        waiting, free = list(range(len(trials))), list(range(len(self._grid.hub.workers)))
        running: dict[Future[TurnResult], tuple[int, int]] = {}
        timings: dict[int, Timing] = {}
        while waiting or running:
            room = 1 - sum(trials[number].load for number, _ in running.values())
            number = next((each for each in waiting if trials[each].load <= room), None)
            if number is not None and free:
                wanted = trials[number].congestion_control
                lane = min(free, key=lambda each: (each in self._pinned, self._pinned.get(each) != wanted))
                waiting.remove(number)
                free.remove(lane)
                running[self._start(trials[number], lane)] = number, lane
                time.sleep(_BETWEEN_STARTS_S)
            else:
                wait_for_futures(running, return_when=FIRST_COMPLETED)
            for future in [each for each in running if each.done()]:
                number, lane = running.pop(future)
                timings[number] = _timing(trials[number], future.result())
                free.append(lane)
        return [timings[number] for number in range(len(trials))]

    def _start(self, trial: Trial, lane: int) -> Future[TurnResult]:
        grid = self._grid
        if self._pinned.get(lane) != trial.congestion_control:
            setup = LinkSetup(congestion_control=trial.congestion_control, delays=self._delays)
            ready = result_of(grid.spawn(grid.hub.workers[lane].set_up_link(grid.shaper, setup, _PATIENCE_S)))
            if ready.problem or ready.lacks_priority:
                sys.exit(f"A lane cannot delay packets: {ready.problem or 'its delay line has no priority'}.")
            self._pinned[lane] = trial.congestion_control
        content = RecordDict({"arrays": ArrayRecord([np.zeros(trial.download_bytes, np.uint8)])})
        content["order"] = ConfigRecord({"upload_bytes": trial.upload_bytes})
        shapes = _shape(trial.downlink, trial), _shape(trial.uplink, trial)
        limits = Limits(*shapes, by_tc=True, observes=True, online_budget_s=_LONGEST_TRIAL_S)
        message = Message(content, lane, MessageType.TRAIN)
        return grid.submit(uuid.uuid4().hex, message, limits, worker=lane, keep_state=False)


def main() -> None:
    count = int(sys.argv[1])
    trials = TypeAdapter(list[Trial]).validate_json((_RUNS / TRIALS_FILE).read_bytes())
    grid = GrpcGrid(count, count, {}, Path(tempfile.mkdtemp()), print)
    with closing(grid), short_collections():
        lanes = Lanes(grid, delays=any(each.round_trip_s or each.loss for each in trials))
        lanes.run([_WARM_UP] * count)
        print("The lanes are ready.")
        began_s = time.monotonic()
        timings = lanes.run(trials)
        print(f"The trials took {time.monotonic() - began_s:.0f} s.")
    (_RUNS / TIMINGS_FILE).write_bytes(TypeAdapter(list[Timing]).dump_json(timings))


if __name__ == "__main__":
    main()
