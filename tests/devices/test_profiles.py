import json
import statistics

import pytest
from pytest import approx

from fedrig_core.devices.profiles import default_links, load_profiles, read_profiles
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import PopulationSettings

# FLASH's milliseconds for a batch, as (mean, sd) on LE, M and HE.
STEP_MS = {
    "femnist": [(1642, 99.5), (588, 23.9), (179, 2.3)],
    "celeba": [(5392, 982.5), (1355, 54.6), (561, 20.3)],
    "reddit": [(2596, 335.5), (916, 20.6), (527.7, 49.0)],
    "shakespeare": [(28621, 1720.7), (13579, 104.6), (10681, 125.6)],
}


@pytest.mark.parametrize("benchmark", STEP_MS)
def test_the_shipped_step_times_are_flashs(benchmark):
    rows = [load_profiles([]).classes[name].step_ms[benchmark] for name in ("le", "m", "he")]
    assert [(row.mean, row.sd) for row in rows] == STEP_MS[benchmark]


def test_the_shipped_links_are_flashs(shared_data):
    rows, links = (
        json.loads((shared_data / "flash" / "speed_distri.json").read_text()),
        load_profiles([]).links,
    )
    for name, row in zip(default_links(), rows.values(), strict=True):
        down, up = links[name].downlink_mbps, links[name].uplink_mbps
        expected = [row[key] * 1024 * 8e-6 for key in ("down_u", "down_sigma")]
        expected += [row[key] * 1000 * 8e-6 for key in ("up_u", "up_sigma")]
        assert [down.mean, down.sd, up.mean, up.sd] == approx(expected, abs=6e-4)
        assert (links[name].setup_s, links[name].has_latency_or_loss) == (0, False)


@pytest.mark.parametrize("direction", ["downlink_mbps", "uplink_mbps"])
def test_the_uniform_link_is_the_median_of_the_nineteen(direction):
    means = {name: getattr(load_profiles([]).links[name], direction).mean for name in default_links()}
    assert len(means) == 19
    assert means[PopulationSettings().uniform_link] == statistics.median(means.values())


def test_a_later_profile_replaces_an_earlier_one_whole(tmp_path):
    (tmp_path / "a.toml").write_text("classes.m.step_ms.mnist = 5\nclasses.pi.step_ms.femnist = 6")
    (tmp_path / "b.toml").write_text("classes.pi.step_ms.femnist = 7")
    classes = load_profiles([str(tmp_path / "a.toml"), str(tmp_path / "b.toml")]).classes
    assert classes["m"].model_dump(include={"step_ms"}) == {"step_ms": {"mnist": {"mean": 5, "sd": 0}}}
    assert (classes["pi"].step_ms["femnist"].mean, classes["le"].step_ms["femnist"].mean) == (7, 1642)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "defines nothing"),
        ("format = 2", "needs a newer fedrig"),
        ("[class.pi]", "Did you mean 'classes'?"),
        ("classes.pi.step_ms.mnist = { mean = 1, std = 2 }", "mnist.std'. Did you mean 'sd'?"),
        ("classes.pi.step_ms.mnist = 0", "classes.pi.step_ms.mnist.mean = 0: it should be above 0"),
        ("classes.pi.step_ms.mnist = true", "true or false makes no sense"),
        ("classes.pi.step_ms = 900", "written as [classes.pi.step_ms]"),
        ("links.x.downlink_mbps = 1", "links.x: it has no uplink. Add a line `uplink_mbps = ...` or"),
        ('links.x = { downlink_mbps = 1, downlink_trace = "lte" }', "both downlink_mbps and downlink_trace"),
        ("links.x = { downlink_mbps = 1, uplink_mbps = 1, trace_start_s = 0 }", "this link follows none"),
        ('links.x = { downlink_mbps = 1, uplink_trace = "starlnk" }', "Did you mean 'starlink'? For a file"),
        ('links.x = { downlink_mbps = 1, uplink_trace = "" }', "Choose from: 3g, lte, 5g, wifi, starlink."),
        ('links.x = { downlink_mbps = 1, uplink_trace = "up.csv" }', "up.csv, and there is no such file"),
        ("links.x.downlink = 1", "Did you mean 'downlink_mbps'?"),
        ('links.x = { downlink_mbps = "1 Mbps", uplink_mbps = 1 }', "without a unit"),
        ("links.x = { downlink_mbps = 1, uplink_mbps = 1, loss = 5 }", "loss = 5: it should be below 1"),
    ],
)
def test_a_bad_profile_is_explained(tmp_path, text, told):
    path = tmp_path / "boards.toml"
    path.write_text(text)
    with pytest.raises(InputError) as raised:
        read_profiles(path)
    assert str(raised.value).startswith(str(path))
    assert told in str(raised.value)
