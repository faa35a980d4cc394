"""Checks the model and the SCAFFOLD state of a run on containers."""

import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from benchmarks.containers import fedrig_command
from benchmarks.faults.history import History, key_of
from benchmarks.report import Check
from benchmarks.secure_aggregation import examine
from fedrig.compare import compare_runs
from fedrig.launch.common import Request
from fedrig_client.state_store import StateStore
from fedrig_core.net.records import from_record
from fedrig_core.record.events import RunStarted, TaskEnded
from fedrig_server.checkpoint import read_checkpoint
from fedrig_server.run import simulate
from fedrig_server.run_folder import RunRecord

_SAME_WEIGHT, _SAME_CONTROL = 1e-4, 1e-5


def equals_replay(run: History) -> Iterator[Check]:
    """Checks a pool's model. A pool runs a lost task again, so its faults cost no update."""
    out = run.folder.with_name("replay")
    command = fedrig_command(str(run.folder / "experiment.toml"), out, (), "--on", "sim", "--port", "0")
    subprocess.run([*command, "--replay", str(run.folder)], stdout=subprocess.DEVNULL, check=True)
    difference = compare_runs(run.folder, out)["largest_weight_difference"]
    yield _below("largest weight difference from the simulator", difference, _SAME_WEIGHT)


def equals_replay_of_survivors(run: History) -> Iterator[Check]:
    """Checks a live fleet's model, which lacks the updates of lost workers. One more must be missed."""
    difference = _difference_from(run, run.accepted, "survivors")
    yield _below("largest weight difference from the simulator", difference, _SAME_WEIGHT)
    left_out = (run.kept_across_a_resume or run.accepted)[-1]
    difference = _difference_from(run, [each for each in run.accepted if each is not left_out], "fewer")
    yield Check(
        "the same, with one update left out", difference, f"> {_SAME_WEIGHT:g}", difference > _SAME_WEIGHT
    )


def control_is_the_mean(run: History) -> Iterator[Check]:
    yield _control_gap(run, _SAME_CONTROL)


def equals_plain_run_within_rounding(run: History) -> Iterator[Check]:
    """Checks a secure run against a plain one of its survivors. Its c is a sum of rounded means too."""
    scratch = run.folder.with_name("examined")
    found = examine(run.folder, scratch / "no uploads", scratch)
    bound, error = found.error_bound, found.error_without_one
    yield _below("secure less plain model", found.model_error, bound)
    yield Check("the same, with one survivor left out", error, f"> {bound:.2g}", error > bound)
    yield _control_gap(run, bound)


def _below(name: str, value: float, limit: float) -> Check:
    return Check(name, value, f"< {limit:.2g}", value < limit)


def _difference_from(run: History, tasks: Sequence[TaskEnded], name: str) -> float:
    """Simulates the run's rounds with those tasks alone, and returns the largest difference of a weight."""
    keys, script = set(map(key_of, tasks)), {}
    keeps_late_updates = run.all_of(RunStarted)[0].keeps_late_updates
    for number, past in run.script.items():
        if keeps_late_updates:  # the cohort stays whole, since its stragglers are drawn from it
            script[number] = replace(past, tasks=[each for each in past.tasks if key_of(each) in keys])
        else:
            devices = [each for each in past.selection.devices if (number, each) in keys]
            script[number] = replace(past, selection=replace(past.selection, devices=devices))
    request = Request(str(run.folder / "experiment.toml"), (), run.folder.with_name(name))
    federation = request.federation(request.experiment(), networked=False)
    record = RunRecord(federation, out := request.claim_folder(), [])
    with record.recording():
        simulate(federation, record, script)
    return compare_runs(run.folder, out)["largest_weight_difference"]


def _control_gap(run: History, limit: float) -> Check:
    """Checks SCAFFOLD's invariant: the server's c is the population's weighted mean of the committed c_i."""
    request = Request(str(run.folder / "experiment.toml"))
    federation, saved = request.federation(request.experiment(), networked=True), read_checkpoint(run.folder)
    control, states = saved.state.tensors["server/control"], StateStore(run.folder / "work" / "state")
    mean = torch.zeros_like(control)
    for device, task_id in saved.state.facts["last_accepted"].items():
        own = from_record(states.load(int(device)).array_records[task_id])["control"]
        mean += own * federation.samples_used(int(device)) / federation.population_weight()
    return _below("largest gap between c and the mean of the c_i", float((mean - control).abs().max()), limit)
