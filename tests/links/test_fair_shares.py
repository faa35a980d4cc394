"""Max-min fair shares, against a slow solver that fills every flow at once."""

import math
import random

import pytest
from pytest import approx

from fedrig_core.links.fair_shares import FairLink, FairShares, Flow


def links_of(link):
    return [link, *links_of(link.parent)] if link else []


def filled_evenly(flows):
    """Raises all rates together, and freezes those that meet their own limit or a full link."""
    rates, rising = dict.fromkeys(flows, 0.0), set(flows)
    links = {
        link: [each for each in flows if link in links_of(each.link)]
        for flow in flows
        for link in links_of(flow.link)
    }
    while rising:
        rooms = [(flow.limit - rates[flow], [flow]) for flow in rising]
        for link, crossing in links.items():
            if count := len(rising.intersection(crossing)):
                rooms.append(((link.capacity - sum(rates[flow] for flow in crossing)) / count, crossing))
        room, frozen = min(rooms, key=lambda each: each[0])
        rates |= {flow: rates[flow] + room for flow in rising}
        rising.difference_update(frozen)
    return rates


def random_leaves(draws, rate):
    links = [FairLink("root", draws.choice([rate() * 6, math.inf]), None) for _ in range(draws.randint(1, 2))]
    for depth in range(draws.randint(0, 3)):
        below = (parent for parent in links for _ in range(draws.randint(1, 3)))
        links = [
            FairLink(f"{depth}", draws.choice([rate(), rate() * 3, math.inf]), parent) for parent in below
        ]
    return links


@pytest.mark.parametrize("seed", range(120))
def test_flows_that_come_and_go_get_their_max_min_shares_and_finish_on_time(seed):
    draws = random.Random(seed)

    def rate():  # round numbers make ties
        return draws.randint(1, 4) * 60.0 if seed % 2 else draws.lognormvariate(5, 1)

    leaves, shares, left_bytes = random_leaves(draws, rate), FairShares(), {}
    for step in range(1000):
        if step < 40:
            for _ in range(draws.choice([0, 0, 1, 1, 6])):
                flow = Flow(None, draws.choice(leaves), rate() / draws.choice([1, 2, 10]))
                left_bytes[flow] = draws.uniform(10, 500)
                shares.add(flow, left_bytes[flow])
            if left_bytes and draws.random() < 0.2:
                shares.remove(flow := draws.choice([*left_bytes]))
                del left_bytes[flow]
        elif not left_bytes:
            break
        finish_s, rates = shares.next_finish_s(), filled_evenly([*left_bytes])
        assert {flow: flow.bytes_per_s for flow in rates} == approx(rates)
        assert {flow: flow.left_bytes(shares.now_s) for flow in rates} == approx(left_bytes, abs=1e-6)
        wait_s = min((left_bytes[flow] / rates[flow] for flow in rates), default=math.inf)
        assert finish_s == approx(shares.now_s + wait_s)
        passed_s = min(wait_s, draws.uniform(0, 3) if step < 40 else math.inf)
        left_bytes = {flow: size - rates[flow] * passed_s for flow, size in left_bytes.items()}
        shares.now_s += passed_s
        if passed_s == wait_s:
            shares.remove(flow := shares.next_to_finish())
            assert left_bytes.pop(flow) == approx(0, abs=1e-6)
    assert not left_bytes


def test_outdated_entries_do_not_pile_up_in_a_long_run():
    shares, link = FairShares(), FairLink("server", 100.0, None)
    shares.add(Flow(None, link, 60.0), 1e12)
    for _ in range(5000):
        shares.add(flow := Flow(None, link, 1000.0), 1.0)
        shares.now_s = shares.next_finish_s()
        shares.remove(flow)
    assert len(link.to_limit) + len(link.to_release) + len(link.to_finish) < 200
