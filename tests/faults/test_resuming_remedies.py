"""What the remedies remember outlasts a resume."""

import pytest

from fedrig_core.record.events import CohortSelected, RoundEnded, TaskEnded
from fedrig_server.engine import downloads
from tests.faults.test_resuming import assert_same_run, request_for, run
from tests.runs import events_of

CHURN = (
    "data.devices=30",
    "population.scenario=H",
    "population.trace=lively",
    "round.deadline_s=8",
    "rounds=12",
)
ADAPTIVE = (
    *("round.selection=oort", "round.over_select=1.3", "round.fit_work=true", "round.update_fraction=0"),
    *("round.adapt_min_select=true", "round.min_select=10"),
)
FEDBUFF = "algorithm.name=fedbuff", "algorithm.buffer=3", "round.window_s=2", "compression.kind=quantised"
# Rounds fail with updates in the buffer.
STARVED = "algorithm.name=fedbuff", "algorithm.buffer=20"


def history(folder):
    tasks = [(task.device, task.start_s, task.steps, task.outcome) for task in events_of(folder, TaskEnded)]
    return tasks, [(each.online, each.min_select) for each in events_of(folder, CohortSelected)]


@pytest.mark.parametrize(
    ("remedy", "memory_bytes"),
    [(ADAPTIVE, 0), (FEDBUFF, 10**8), (FEDBUFF, 0), (STARVED, 0)],
    ids=["adaptive", "fedbuff", "fedbuff on disk", "fedbuff starved"],
)
def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, remedy, memory_bytes):
    monkeypatch.setattr(downloads, "MEMORY_BYTES", memory_bytes)
    whole, folder = tmp_path / "whole", tmp_path / "run"
    run(request_for(whole, *CHURN, *remedy))
    assert len({task.outcome for task in events_of(whole, TaskEnded)}) > 2
    assert remedy != STARVED or any(each.failure for each in events_of(whole, RoundEnded)[:8])
    request = request_for(folder, *CHURN, *remedy)
    for last in (3, 4, 8):
        assert (
            run(request, lambda event, last=last: isinstance(event, RoundEnded) and event.round == last)
            == 130
        )
    assert run(request) == 0
    assert_same_run(folder, whole)
    assert history(folder) == history(whole)
