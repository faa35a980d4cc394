"""`fedrig compare` across releases."""

import pytest

from fedrig.compare import compare_runs
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated


@pytest.mark.parametrize(
    ("overrides", "differing"), [((), {}), (("round.fit_work=true",), {"round.fit_work": [False, True]})]
)
def test_keys_that_came_after_a_run_count_as_their_defaults(stored, tmp_path, overrides, differing):
    released, again = stored(), tmp_path / "again"
    request = Request(str(released / "experiment.toml"), (*overrides, "fleet.timing_only=true"), again)
    assert run_simulated(request, port=None) == 0
    assert compare_runs(released, again)["differing_keys"] == differing
