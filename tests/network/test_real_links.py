"""Real packets obey delay, loss, shared links and changing rates. `benchmarks/` holds the tight bounds."""

import pytest

from fedrig_core.devices.outages import Outages
from fedrig_core.devices.task import Ending
from fedrig_core.errors import FedrigError
from fedrig_core.links.rates import Rates
from fedrig_core.net.tc_commands import Shape, SharedLink
from fedrig_server.network.limits import Limits
from tests.network.namespaces import namespaces

FAST = Shape(0)


@pytest.fixture(scope="module")
def net():
    with namespaces(workers=3) as call:
        yield call


@pytest.fixture
def delay(net):
    """Prepares for latency, and gives its means."""
    ((problem, means),) = set(net("set_up", True))
    if "/dev/net/tun" in problem:
        pytest.skip(problem)
    assert problem == ""
    return means


def limits(down=FAST, up=FAST, **others):
    return Limits(down, up, by_tc=True, observes=True, **others)


def download_s(result):
    return result.phase_ends_s[0]


def upload_s(result):
    return result.phase_ends_s[2] - result.phase_ends_s[1]


def about(wanted_s):
    """A busy machine makes things later, and hardly ever earlier."""
    return pytest.approx(1.2 * wanted_s, abs=0.28 * wanted_s)


def test_each_device_gets_its_own_latency_and_the_next_task_none(net, delay):
    shapes = [Shape(0, latency_s) for latency_s in (0.01, 0.1, 0)]
    near, far, plain = net("run", [(1000, 1000, limits(each, each)) for each in shapes])
    assert (near.tcp.min_round_trip_s, far.tcp.min_round_trip_s) == (about(0.02), about(0.2))
    assert download_s(far) >= 0.099 and upload_s(far) >= 0.05  # half the round trip each way
    again = net("run", [(1000, 1000, limits())] * 3)
    assert all(each.tcp.min_round_trip_s < 0.01 for each in (plain, *again))


def test_loss_is_by_the_packet_in_each_direction(net, delay):
    lossy = Shape(0, 0.001, 0.03)
    tasks = [(1_500_000, 0, limits(down=lossy)), (0, 1_500_000, limits(up=lossy))]
    *results, clean = net("run", [*tasks, (1_500_000, 0, limits(down=Shape(0, 0.001)))])
    for each in results:
        assert each.tcp.sent_packets > 1000
        assert 0.01 < each.tcp.lost_packets / each.tcp.sent_packets < 0.06
    assert clean.tcp.lost_packets < 5


def test_both_ends_use_the_pinned_congestion_control(net):
    for name in ("reno", "cubic"):  # every kernel has these two
        net("set_up", False, name)
        (result,) = net("run", [(1000, 1000, limits())])
        assert result.tcp.congestion_controls == {name}
    assert net("lines_cpu_s") == []  # none runs where nothing is delayed


@pytest.mark.parametrize("is_upload", [False, True])
def test_nested_links_give_max_min_fair_shares(net, is_upload):
    """Behind 1.2 MB/s, the first is held to 0.2 by its access point, so the others get 0.5 each."""
    net("set_up", False)
    server, slow, fast = SharedLink("all", 1.2e6, 1.2e6), SharedLink("a", 2e5, 2e5), SharedLink("b", 9e6, 9e6)
    sizes, inner = (200_000, 500_000, 500_000), (slow, fast, fast)
    tasks = [
        (*((0, size) if is_upload else (size, 0)), limits(Shape(5e6), Shape(5e6), bottlenecks=(server, each)))
        for size, each in zip(sizes, inner, strict=True)
    ]
    results = net("run", tasks)
    assert [(upload_s if is_upload else download_s)(each) for each in results] == [about(1.0)] * 3
    assert sum(each.tcp.lost_packets for each in results) < 5
    assert all(each.phase_ends_s[-1] < 0.7 for each in net("run", [(*task[:2], limits()) for task in tasks]))


def test_a_rate_of_zero_holds_packets_and_only_those_of_its_own_transfer(net):
    down = Shape(5e5, rates=Rates([(0, 1e6), (0.2, 0), (0.7, 1e6), (1.1, 0), (60, 1e6)]))
    up = Shape(5e5, rates=Rates([(0, 0), (1.5, 5e5)]))
    (result,) = net("run", [(300_000, 200_000, limits(down, up))])
    assert (download_s(result), result.phase_ends_s[2]) == (about(0.8), about(1.9))
    assert max(size for time_s, size in result.download_progress if time_s < 0.7) <= 205_000
    assert (result.download_progress[-1][1], result.upload_progress[-1][1]) == (300_000, 200_000)
    assert result.upload_progress[0][0] >= 1.5
    assert result.tcp.lost_packets < 5


def test_a_download_that_is_stopped_on_a_dead_link_gets_no_more_bytes(net):
    dying = Shape(5e5, rates=Rates([(0, 1e6), (0.1, 0), (60, 1e6)]))
    for _ in range(3):  # a link that opened at the deadline would win the race only now and then
        for each in net("run", [(3_000_000, 0, limits(dying, online_budget_s=0.4))] * 3):
            in_time = max((size for _, size in each.download_progress), default=0)
            assert (each.ending, each.account.downloaded_bytes) == (Ending.STOPPED, in_time)


def test_a_small_transfer_in_a_dip_of_its_trace_is_held_back_only_once(net):
    dip = Shape(5e6, rates=Rates([(0, 4e4), (60, 5e6)]))
    (result,) = net("run", [(20_000, 20_000, limits(dip, dip))])
    assert (download_s(result), upload_s(result)) == (about(0.5), about(0.5))


def test_rates_go_by_online_time_through_an_outage_on_a_far_link(net, delay):
    shape = Shape(5e5, 0.005, rates=Rates([(0, 2e5), (0.5, 1e6)]))
    (result,) = net("run", [(600_000, 1000, limits(shape, shape, outages=Outages(((0.3, 0.8),))))])
    assert (result.ending, download_s(result)) == (Ending.ARRIVED, about(1.05))


def test_a_stopped_upload_leaves_the_shared_link_to_the_others(net):
    net("set_up", False)
    shared = (SharedLink("ap", 0, 5e5),)
    stopped, other = net(
        "run",
        [
            (0, 5_000_000, limits(bottlenecks=shared, online_budget_s=0.4)),
            (0, 500_000, limits(bottlenecks=shared)),
        ],
    )
    assert stopped.ending is Ending.STOPPED
    assert all(time_s <= 0.4 for time_s, _ in stopped.upload_progress)
    assert upload_s(other) == about(1.2)


def test_a_path_that_swallows_packets_is_found_before_any_task(net):
    net("filter_reverse_paths", True)
    answers = net("set_up", False)
    net("filter_reverse_paths", False)
    assert all("rp_filter" in problem for problem, _ in answers)


def test_a_worker_can_join_at_an_address_whose_link_was_left_cut(net):
    net("cut_own_ends")
    assert net("set_up", False) == [("", "")] * 3


@pytest.mark.parametrize("killing", ["kill_own_line", "kill_workers_lines"])
def test_a_delay_line_that_dies_fails_the_task(net, delay, killing):
    if delay != "delay_line":
        pytest.skip("this kernel has netem")
    shape = Shape(1e4, 0.01)
    with pytest.raises(FedrigError, match="The delay line has ended"):
        net("run", [(1_000_000, 0, limits(shape, shape))], killing)
