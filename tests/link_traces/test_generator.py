"""The shipped traces have the figures of the data that they were fitted to."""

import hashlib
import statistics

import pytest
from pytest import approx

from fedrig.links.stats import as_recording, describe
from fedrig_core.devices.profiles import load_profiles
from fedrig_core.links.catalog import load_rate_trace
from fedrig_core.links.generator import GENERATED, generate
from tests.link_traces.published import FIGURES

# Each one's data, and the share of that data's rates that it has.
SOURCES = {
    ("3g", "downlink"): (FIGURES["norway_3g/*.log", None], 1),
    ("3g", "uplink"): (FIGURES["mahimahi/Verizon-EVDO-driving.up", None], 1),
    ("lte", "downlink"): (FIGURES["ghent_4g/*.log", None], 1),
    ("lte", "uplink"): (FIGURES["nyu_mets/*.csv", None], 1),
    ("5g", "downlink"): (FIGURES["ucc_5g/Static/*.csv", None], 1),
    ("5g", "uplink"): (FIGURES["ucc_5g/Static/*.csv", None], 0.1),
    ("wifi", "downlink"): (FIGURES["lumos_wifi/*.csv", None], 1),
    ("wifi", "uplink"): (FIGURES["lumos_wifi/*.csv", None], 1),
    ("starlink", "downlink"): (FIGURES["starlink_autobahn/*.csv", "downlink"], 1),
    ("starlink", "uplink"): (FIGURES["starlink_autobahn/*.csv", "uplink"], 1),
}


@pytest.mark.parametrize(("name", "direction"), SOURCES)
def test_every_seed_has_the_measured_figures(name, direction):
    data, share = SOURCES[name, direction]
    drawn = [describe(as_recording(load_rate_trace(name, direction, seed))) for seed in range(5)]
    for each in drawn:
        assert each.p5_mbps == approx(share * data.p5, rel=0.1 if name == "wifi" else 0.01, abs=0.005)
        assert [each.p50_mbps, each.p95_mbps] == approx([share * data.median, share * data.p95], rel=0.01)
        assert each.mean_mbps == approx(share * data.mean, rel=0.03)
        assert 100 * each.zero_share == approx(data.zero_percent, abs=0.05)
    times_s = [each.correlation_time_s for each in drawn]
    wanted_s = 5 if name == "wifi" else data.correlation_time_s  # Lumos has no clock
    assert statistics.median(times_s) == approx(wanted_s, rel=0.15)
    assert times_s == approx([wanted_s] * len(times_s), rel=0.3)


def test_a_seed_gives_the_same_traces_on_every_platform():
    steps = [generate(name, direction, 1).steps for name, direction in SOURCES]
    assert hashlib.sha256(repr(steps).encode()).hexdigest()[:16] == "14191de9f865a643"


def test_seeds_and_directions_have_their_own_draws():
    keys = ("downlink", 1), ("uplink", 1), ("downlink", 2)
    first, *others = ([rate for _, rate in generate("wifi", *key).steps] for key in keys)
    assert [abs(statistics.correlation(first, other)) < 0.1 for other in others] == [True, True]


def test_each_trace_has_a_link_of_its_name_without_latency():
    assert {(name, direction) for name, fits in GENERATED.items() for direction in fits} == SOURCES.keys()
    for name in GENERATED:
        link = load_profiles([]).links[name]
        assert link.model_dump(exclude_defaults=True) == {"downlink_trace": name, "uplink_trace": name}
