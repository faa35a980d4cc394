"""Compares a run with one that a release recorded. A later version may add fields, and may not change any."""

import json

import pytest
import torch
from safetensors.torch import load_file

from tests.pins.runs import arithmetic
from tests.runs import summary_of

_OF_THE_OCCASION = {
    "wall_s", "wall_time_s", "task_id", "created_at", "fedrig_version", "resumes", "notices", "warnings",
}  # fmt: skip
_NOT_RESULTS = {"notice", "run_started", "run_resumed"}


def assert_same_run(found, recorded, release):
    """To the last bit where this machine rounds as the recording one did, and otherwise to rounding."""
    is_exact = arithmetic() == (release / "arithmetic.txt").read_text()
    assert_holds(results_logged(found), results_logged(recorded), is_exact, "events")
    assert_holds(summary_of(found), summary_of(recorded), is_exact, "summary")
    if (recorded / "model.safetensors").exists():
        assert_same_model(found, recorded)


def assert_same_model(found, recorded):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (found, recorded))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def results_logged(folder):
    events = map(json.loads, (folder / "events.jsonl").read_text(encoding="utf-8").splitlines())
    return [event for event in events if event["event"] not in _NOT_RESULTS]


def assert_holds(found, recorded, is_exact, place):
    if isinstance(recorded, dict):
        for key in recorded.keys() - _OF_THE_OCCASION - (set() if is_exact else {"model_sha256"}):
            assert key in found, f"{place} has lost {key}"
            assert_holds(found[key], recorded[key], is_exact, f"{place}.{key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), place
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            assert_holds(*pair, is_exact, f"{place}[{index}]")
    elif isinstance(recorded, float) and not is_exact:
        assert found == pytest.approx(recorded, rel=1e-4, abs=1e-6), place
    else:
        assert found == recorded, place
