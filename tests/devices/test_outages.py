import math
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrig_core.devices.outages import Outages

OUTAGES = Outages(((2, 5), (6, 16)))


@pytest.mark.parametrize(
    ("start_s", "work_s", "finish_s"), [(0, 2, 2), (0, 2.5, 5.5), (0, 4, 17), (3, 1, 6), (16, 1, 17)]
)
def test_work_pauses_for_an_outage(start_s, work_s, finish_s):
    assert OUTAGES.finish_s(start_s, work_s) == finish_s


@pytest.mark.parametrize(("until_s", "online_s"), [(1, 1), (4, 2), (10, 3), (20, 7), (math.inf, math.inf)])
def test_online_time(until_s, online_s):
    assert OUTAGES.online_s(until_s) == online_s


def test_a_device_that_never_returns():
    gone = Outages(((2, math.inf),))
    assert (gone.finish_s(0, 3), gone.online_s(9), gone.online_s(math.inf)) == (math.inf, 2, 2)


@given(st.lists(st.integers(1, 9), max_size=8), st.integers(1, 40))
def test_finishing_and_online_time_are_inverses(gaps, work_s):
    edges = list(accumulate(gaps))
    outages = Outages(tuple(zip(edges[::2], edges[1::2], strict=False)))
    finish_s = outages.finish_s(0, work_s)
    assert (outages.online_s(finish_s), outages.online_s(finish_s - 0.5)) == (work_s, work_s - 0.5)


def test_on_the_wall_a_long_outage_is_cut_short():
    assert OUTAGES.on_the_wall(speed=2, longest_s=2).spans == ((1, 2.5), (3, 5))
