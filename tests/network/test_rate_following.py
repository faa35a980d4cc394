"""Rates that change, without a kernel: a TBF's settings, a sender's own pacing, and noted progress."""

import asyncio
import math
import random
import time

import pytest

from fedrig_core.devices.outages import Outages
from fedrig_core.devices.profiles import Link
from fedrig_core.devices.route import DOWN, Lane, Route
from fedrig_core.links.rates import Rates, RateTrace
from fedrig_core.net import rig_pb2
from fedrig_core.net.arrivals import MAX_POINTS, Arrivals, believable
from fedrig_core.net.pace import shape_to_message
from fedrig_core.net.rate_follower import MIN_STEP_S, RateFollower
from fedrig_core.net.sockets import TcpCounters
from fedrig_core.net.tc_commands import Interface, Shape
from fedrig_core.net.transfer import Sender, TaskClock

ETHERNET = Interface("eth0", 1500)


def through_a_busy_tbf(rates, length_s, draw):
    """Returns the payload that passes, and the number of changes. Timers are up to 3 ms late."""
    follower, now_s, frames, changes = RateFollower(rates, ETHERNET, False, 0.0), 0.0, 0, 0
    while now_s < length_s:
        change, until_s = follower.step(now_s)
        if change is not None:
            bucket, tokens, changes = change, change.burst_bytes, changes + 1
        until_s = min(length_s, until_s + draw.uniform(0, 0.003))
        sent, tokens = divmod(tokens + bucket.bytes_per_s * (until_s - now_s), 1514)
        now_s, frames = until_s, frames + sent
    return frames * 1448, changes


@pytest.mark.parametrize("step_s", [0.001, 0.03, 1.0])
@pytest.mark.parametrize("typical", [2e4, 1e6, 3e7])
def test_a_tbf_passes_what_the_rates_allow_though_each_change_fills_its_bucket(typical, step_s):
    draw = random.Random(1)
    steps = [
        (index * step_s, draw.choice([0, 1, 1]) * draw.uniform(0, 3 * typical)) for index in range(20_000)
    ]
    passed, changes = through_a_busy_tbf(rates := Rates(steps), 20.0, draw)
    assert passed == pytest.approx(rates.bytes_by(20.0), rel=0.03)
    assert changes <= 20.0 / MIN_STEP_S


def test_a_dead_link_passes_no_more_than_its_first_frame():
    assert through_a_busy_tbf(Rates([(0, 0)]), 100.0, random.Random(1)) == (1448, 1)


def test_a_long_task_follows_a_fine_trace_to_its_end():
    """The trace has a step for each millisecond. It is dead for 100 s, and then gives 2 MB/s for 100 s."""
    trace = RateTrace(((step / 1000, 0.0 if step < 100_000 else 2e6) for step in range(200_000)), 200.0)
    lane = Lane(trace.mean_bytes_per_s, trace, math.inf)
    route = Route(Link(downlink_mbps=8, uplink_mbps=8), (lane, lane), 10.0, "cubic", 0, (), False, math.inf)
    rates = route.traced_rates(DOWN, Outages(((100.0, 130.0),)), until_s=600.0)
    # The outage takes 30 of the 100 good seconds.
    assert [rates.bytes_by(online_s) for online_s in (89, 100, 200)] == pytest.approx([0, 2e7, 1.4e8])
    assert shape_to_message(Shape(1e6, rates=rates)).ByteSize() < 2e6  # gRPC takes up to 4 MB


@pytest.mark.parametrize(("from_transfer_start", "due_s"), [(False, 0.3), (True, 0.5)])
def test_without_tc_the_sender_keeps_to_the_rates(from_transfer_start, due_s):
    """The transfer begins at 0.2 s, and 20 kB can have moved by 0.3 s on the rates' own clock."""
    shape = Shape(1e5, rates=Rates([(0, 0), (0.25, 4e5)]), from_transfer_start=from_transfer_start)
    clock = TaskClock(time.perf_counter() - 0.2, Outages())

    async def send():
        sender = Sender([memoryview(bytes(20_000))], shape, by_tc=False, setup_s=0.0)
        return [clock.now_s() async for _ in sender.chunks(clock, 0.2, 0, follow=None)]

    times_s = asyncio.run(send())
    assert times_s[0] > due_s - 0.05  # when the link opens
    assert due_s - 0.002 <= times_s[-1] < due_s + 0.19


def test_many_chunks_are_thinned_evenly_and_keep_both_ends():
    arrivals = Arrivals()
    for chunk in range(1, 10_001):
        arrivals.note(chunk / 100, chunk)
    sizes = [size for _, size in arrivals.points]
    assert MAX_POINTS / 2 <= len(sizes) <= MAX_POINTS
    assert (sizes[0], sizes[-1]) == (1, 10_000)
    assert sizes[:-1] == list(range(1, 10_000, sizes[1] - 1))


@pytest.mark.parametrize("bad", [(math.nan, 20), (0.5, 20), (2.0, 5), (11.0, 20), (2.0, 101)])
def test_a_workers_progress_is_believed_only_as_far_as_it_can_be_true(bad):
    assert believable([(1.0, 10), bad, (3.0, 30)], until_s=10.0, size_bytes=100) == [(1.0, 10)]


def test_a_workers_counters_are_bounded():
    told = rig_pb2.TcpCounters(
        min_round_trip_s=math.nan, sent_packets=5, lost_packets=9, congestion_controls=["\x1b[2J", "bbr"]
    )
    assert TcpCounters.from_message(told) == TcpCounters(None, 5, 5, frozenset({"bbr"}))
