"""A resumed run selects what an unbroken one does."""

import pytest

from fedrig import InputError
from fedrig_core.record.events import CohortSelected, RoundEnded, TaskEnded
from fedrig_server import resuming
from fedrig_server.engine.selection_calls import FILE_NAME
from tests.faults.test_resuming import assert_same_run, interrupted, request_for, run
from tests.parts.selector_files import answering, selector
from tests.runs import events_of

CHURN = (
    *("data.devices=30", "round.select=5", "rounds=8", "round.update_fraction=0", "round.deadline_s=8"),
    *("population.scenario=H", "population.trace=lively", "training.max_samples=20"),
)
SCHEDULES = {
    "cohorts": (),
    "buffer": ("round.schedule=buffer", "algorithm.buffer=3", "round.window_s=2"),
    "late updates kept": ("round.late_updates=keep", "round.window_s=1", "round.deadline_s=3"),
}
# Each choice depends on all that it has been told, and on the order.
STATEFUL = """
def __init__(self):
    self.draws, self.story = random.Random(random.random()), ""

def observe(self, seen):
    self.story += repr((seen, random.random()))

def select(self, online, count, context):
    self.story += repr((online, count, context, self.draws.random(), np.random.rand()))
    return random.Random(self.story).sample(online, count)
"""


def tasks_of(folder):
    return [(task.device, task.start_s, task.outcome, task.loss_rms) for task in events_of(folder, TaskEnded)]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("is_own", [True, False], ids=["own", "oort"])
def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, schedule, is_own):
    choice = selector(tmp_path, STATEFUL) if is_own else "round.selection=oort"
    whole, folder, settings = tmp_path / "whole", tmp_path / "run", (*CHURN, *SCHEDULES[schedule], choice)
    run(request_for(whole, *settings))
    tasks = events_of(whole, TaskEnded)
    assert schedule == "cohorts" or any(task.started_round not in (None, task.round) for task in tasks)
    assert all(task.loss_rms > 0 for task in tasks if task.outcome == "accepted")
    request = request_for(folder, *settings)
    for kind, last in (RoundEnded, 2), (CohortSelected, 4), (RoundEnded, 6):
        assert run(
            request, lambda event, stop=(kind, last): (type(event), getattr(event, "round", 0)) == stop
        )
    assert run(request) == 0
    assert_same_run(folder, whole)
    assert tasks_of(folder) == tasks_of(whole)


def test_calls_after_the_checkpoint_are_dropped(tmp_path, monkeypatch):
    def fail(event):
        if isinstance(event, CohortSelected) and event.round == 5:
            raise InputError("a fault")

    monkeypatch.setattr(resuming, "_SAVING_SHARE", 1e-9)  # so only the first round is saved
    whole, folder, settings = tmp_path / "whole", tmp_path / "run", (*CHURN, selector(tmp_path, STATEFUL))
    run(request_for(whole, *settings))
    with pytest.raises(InputError, match="a fault"):
        run(request_for(folder, *settings), fail)
    assert len((folder / "work" / FILE_NAME).read_text().splitlines()) == 4
    interrupted(folder, *settings)
    assert run(request_for(folder, *settings)) == 0
    assert tasks_of(folder) == tasks_of(whole)


def test_a_selector_that_answers_differently_cannot_resume(tmp_path, monkeypatch):
    mine = answering(tmp_path, "online[int(__import__('os').getenv('SKIPPED_DEVICES', 0)):][:count]")
    folder = interrupted(tmp_path / "run", mine)
    monkeypatch.setenv("SKIPPED_DEVICES", "1")
    with pytest.raises(InputError, match=r"In round 1, round.selection = .*Mine.* cannot be resumed"):
        run(request_for(folder, mine))


@pytest.mark.parametrize("content", ["", "[]\n[", '[["x", 1]]\n[]\n'])
def test_a_damaged_record_is_refused(tmp_path, content):
    mine = selector(tmp_path, STATEFUL)
    folder = interrupted(tmp_path / "run", mine)
    (folder / "work" / FILE_NAME).write_text(content)
    with pytest.raises(InputError, match=f"{FILE_NAME} is damaged"):
        run(request_for(folder, mine))
