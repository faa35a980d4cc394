"""An experiment gives the results that it gave in every release."""

import pytest

from fedrig.launch.common import Request
from tests.pins import runs
from tests.pins.comparing import assert_same_run


@pytest.mark.parametrize("name", runs.EXPERIMENTS)
def test_an_experiment_gives_its_pinned_events_summary_and_model(release, tmp_path, name):
    assert runs.play(Request(*runs.EXPERIMENTS[name], tmp_path)) == 0
    assert_same_run(tmp_path, release / "finished" / name, release)


@pytest.mark.parametrize("name", runs.REPLAYED)
def test_a_released_run_replays_as_it_did(release, tmp_path, name):
    assert runs.replay(release / "finished" / name, tmp_path) == 0
    assert_same_run(tmp_path, release / "replayed" / name, release)


def test_another_result_does_not_pass_for_the_pinned_one(release, tmp_path):
    source, overrides = runs.EXPERIMENTS["scaffold"]
    runs.play(Request(source, overrides, tmp_path))
    log = tmp_path / "events.jsonl"
    log.write_text(log.read_text().replace('"loss":0.', '"loss":0.0'))
    with pytest.raises(AssertionError, match=r"events\[\d+\].loss"):
        assert_same_run(tmp_path, release / "finished" / "scaffold", release)
