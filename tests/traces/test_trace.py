"""Trace and Presence against an oracle that looks at the raw intervals, one instant at a time."""

import math
from itertools import islice, pairwise, takewhile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrig_core.traces.trace import Presence, from_intervals

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
times = st.integers(-40, 120).map(lambda halves: halves / 2)


@st.composite
def device(draw):
    """Whole seconds in a short period, so that intervals often touch each other and the seam."""
    period = draw(st.integers(1, 9))
    edge = st.integers(0, period)
    return period, draw(st.lists(st.tuples(edge, edge).map(sorted), max_size=5))


def build(devices):
    rows = [(index, *span) for index, (_, spans) in enumerate(devices) for span in spans]
    owners, starts, ends = np.array(rows[::-1], dtype=float).reshape(-1, 3).T
    periods = np.array([period for period, _ in devices], dtype=float)
    return from_intervals([str(i) for i in range(len(devices))], owners.astype(int), starts, ends, periods)


def is_online(device, time):
    period, spans = device
    return any(start <= time % period < end for start, end in spans)


@seeded
@given(st.lists(device(), min_size=1, max_size=4))
def test_intervals_become_their_union(devices):
    trace = build(devices)
    for index, one in enumerate(devices):
        states = [False, *(is_online(one, second) for second in range(one[0])), False]
        changes = [second for second, (before, after) in enumerate(pairwise(states)) if before != after]
        assert trace.edges_s[trace.offsets[index] : trace.offsets[index + 1]].tolist() == changes
        assert trace.online_shares()[index] == pytest.approx(sum(states) / one[0])


@seeded
@given(device(), times)
def test_outages_are_the_whole_offline_spans(one, after):
    seconds = range(-40, 120)
    changes = [second for second in seconds if is_online(one, second - 1) != is_online(one, second)]
    expected = [(a, b) for a, b in pairwise(changes) if not is_online(one, a) and b > after and a < 90]
    if not changes and not is_online(one, 0):
        expected = [(-math.inf, math.inf)]
    assert list(takewhile(lambda span: span[0] < 90, build([one]).outages(0, after))) == expected


@seeded
@given(st.lists(device(), min_size=1, max_size=4), st.lists(times, max_size=15), st.booleans())
def test_presence_whichever_way_time_goes(devices, asked, forwards):
    used = np.arange(len(devices)).repeat(2)
    presence = Presence(build(devices), used)
    for time in sorted(asked) if forwards else asked:
        assert presence.at(time)[used].tolist() == [is_online(devices[index], time) for index in used]


def test_a_session_runs_through_the_seam():
    trace = build([(10, [(0, 2), (7, 10)])])
    assert list(islice(trace.outages(0, 8), 2)) == [(12, 17), (22, 27)]


def test_presence_flips_exactly_at_the_times_that_outages_gives_despite_rounding():
    trace = build([(0.7, [(0.1, 0.3), (0.4, 0.7)])])
    for leaves, returns in islice(trace.outages(0, 1e6), 300):
        assert not Presence(trace, np.array([0])).at(leaves)[0]
        assert Presence(trace, np.array([0])).at(returns)[0]
