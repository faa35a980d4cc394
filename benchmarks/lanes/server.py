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
from flwr.app import ArrayRecord, Message, MessageType, RecordDict
from pydantic import TypeAdapter

from benchmarks.lanes.trials import CONTROL_PORT, TIMINGS_FILE, TRIALS_FILE, Timing, Trial
from fedrig_core.devices.task import Ending
from fedrig_core.links.rates import Rates, RateStep
from fedrig_core.net.garbage import short_collections
from fedrig_core.net.identity import PRIVATE_HOST_VARIABLE
from fedrig_core.net.shaper import Shaper, interface_toward
from fedrig_core.net.tc_commands import Shape
from fedrig_server.network.grid import GrpcGrid
from fedrig_server.network.limits import Limits
from fedrig_server.network.turn import TurnResult
from fedrig_server.waiting import result_of, wait_for_futures

_RUNS = Path("runs")
_ATTACH_S = 180
_LONGEST_TRIAL_S = 400
_BETWEEN_STARTS_S = 0.1  # shaping a link costs CPU time, which would delay a short transfer beside it
_WARM_UP = Trial(100_000, ((0.0, 1e7),), ((0.0, 1e7),), load=0.0, round_trip_s=0.002)


def _shape(steps: Sequence[RateStep], trial: Trial) -> Shape:
    rates = Rates(steps) if len(steps) > 1 else None
    return Shape(statistics.mean(rate for _, rate in steps), trial.round_trip_s / 2, trial.loss, rates)


def _submit(grid: GrpcGrid, trial: Trial, lane: int) -> Future[TurnResult]:
    content = RecordDict({"arrays": ArrayRecord([np.zeros(trial.size_bytes, np.uint8)])})
    shapes = _shape(trial.downlink, trial), _shape(trial.uplink, trial)
    limits = Limits(*shapes, by_tc=True, observes=True, online_budget_s=_LONGEST_TRIAL_S)
    message = Message(content, lane, MessageType.TRAIN)
    return grid.submit(uuid.uuid4().hex, message, limits, worker=lane, keep_state=False)


def _timing(trial: Trial, result: TurnResult) -> Timing:
    if result.ending is not Ending.ARRIVED or result.uploaded_bytes != trial.size_bytes:
        sys.exit(f"A trial ended as {result.ending.name}, at {result.phase_ends_s}: {str(trial)[:400]}")
    result.reply.path.unlink()
    (downloaded_s, sending_s, arrived_s), tcp = result.phase_ends_s, result.tcp
    upload_s = arrived_s - sending_s
    return Timing(downloaded_s, sending_s, upload_s, tcp.min_round_trip_s, tcp.sent_packets, tcp.lost_packets)


def _run(grid: GrpcGrid, trials: Sequence[Trial]) -> list[Timing]:
    waiting, free = list(range(len(trials))), list(range(len(grid.hub.workers)))
    running: dict[Future[TurnResult], tuple[int, int]] = {}
    timings: dict[int, Timing] = {}
    while waiting or running:
        room = 1 - sum(trials[number].load for number, _ in running.values())
        number = next((each for each in waiting if trials[each].load <= room), None)
        if number is not None and free:
            waiting.remove(number)
            lane = free.pop(0)
            running[_submit(grid, trials[number], lane)] = number, lane
            time.sleep(_BETWEEN_STARTS_S)
        else:
            wait_for_futures(running, return_when=FIRST_COMPLETED)
        for future in [each for each in running if each.done()]:
            number, lane = running.pop(future)
            timings[number] = _timing(trials[number], future.result())
            free.append(lane)
    return [timings[number] for number in range(len(trials))]


def _attach(grid: GrpcGrid) -> None:
    result_of(grid.spawn(grid.hub.open(os.environ[PRIVATE_HOST_VARIABLE], CONTROL_PORT)))
    give_up_s = time.monotonic() + _ATTACH_S
    while len(workers := grid.hub.attached) < len(grid.hub.workers):
        if time.monotonic() > give_up_s:
            sys.exit(f"Only {len(workers)} workers attached.")
        time.sleep(0.1)
    grid.shaper = Shaper(interface_toward(workers[0].address), "sport", *grid.hub.ports.control_ports)
    result_of(grid.spawn(grid.shaper.install()))


def main() -> None:
    lanes = int(sys.argv[1])
    trials = TypeAdapter(list[Trial]).validate_json((_RUNS / TRIALS_FILE).read_bytes())
    grid = GrpcGrid(lanes, lanes, {}, Path(tempfile.mkdtemp()), print)
    with closing(grid), short_collections():
        _attach(grid)
        _run(grid, [_WARM_UP] * lanes)
        print("The lanes are ready.")
        began_s = time.monotonic()
        timings = _run(grid, trials)
        print(f"The trials took {time.monotonic() - began_s:.0f} s.")
    (_RUNS / TIMINGS_FILE).write_bytes(TypeAdapter(list[Timing]).dump_json(timings))


if __name__ == "__main__":
    main()
