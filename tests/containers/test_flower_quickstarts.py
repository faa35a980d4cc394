"""Apps with the dependencies of Flower's quickstarts. The server fetches their packages and their data."""

import re

import pytest

from tests.flower.quickstarts import QUICKSTARTS, write_quickstart
from tests.runs import summary_of

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("name", QUICKSTARTS)
def test_an_app_with_a_quickstarts_dependencies_learns(rig, name):
    write_quickstart(rig.folder / name, name)
    folder, done = rig.serve(f"{name}/bars.toml", "rounds=1", "fleet.speed=5")
    summary = summary_of(folder)
    assert summary["enforcement"] == {"cpu": "cgroup", "link": "tc"}
    assert (summary["outcomes"]["accepted"], summary["accuracy"]) == (2, 1)
    # In the other app, the ServerApp has downloaded the data already.
    downloaded_for = re.findall(r"The ClientApp's (\w+) failed on a worker", done.stdout)
    assert downloaded_for == (["train", "evaluate"] if name == "scikit-learn" else [])
