"""The simulator's model of SecAgg+, beside Flower's own workflow and mod in this process."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.common import FitIns, Parameters, parameters_to_ndarrays
from flwr.server.workflow import SecAggPlusWorkflow
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.secure_aggregation import DEVIATIONS, correlation
from fedrig_client.masking import MaskingApp
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job
from fedrig_core.net import config_arrays, flower_internals, records, wire
from fedrig_core.net.secagg_plus import PROTOCOL_RECORD, RATIO_KEY
from fedrig_core.record.warn_once import WarnOnce
from fedrig_core.secure_sum.encoding import MODULUS, Encoding
from fedrig_core.secure_sum.set_up import SetUp, masked_bytes
from fedrig_server.flower.secagg_workflow import StagedWorkflow
from fedrig_server.network.turn_result import SpooledReply

VALUES = 2000
START = {"weight": torch.ones(VALUES), "steps": torch.tensor(7)}
EXPERIMENT = Experiment(task="digits", privacy={"secure_aggregation": True})
ENCODING = Encoding(EXPERIMENT)


def trained(device):
    moved = START["weight"] + torch.randn(VALUES, generator=torch.Generator().manual_seed(device))
    return {"weight": moved, "steps": torch.tensor(9)}


def ratio(device):
    return (1 + device % 3) / 3


def vector(device):
    return ENCODING.encode(START, trained(device), {}, ratio(device))


def train(message, context):
    arrays = records.to_record(trained(message.metadata.dst_node_id))
    content = RecordDict({"arrays": arrays, "vectors": ArrayRecord(), "metrics": MetricRecord()})
    return Message(content, reply_to=message)


def over_the_wire(message):
    envelope, values = wire.pack(message)
    return envelope, b"".join(values)


def task_of(stage, device):
    return SimpleNamespace(id=f"{stage}-{device}", job=Job(device, 1, 0))


class Flower:
    """Runs the real protocol, in which `lost` gives the stage at which a device falls silent."""

    def __init__(self, folder, set_up, lost, attempts=1):
        flower_internals.become_server()
        self._folder, self._lost, self._attempts = folder, lost, attempts
        self._contexts = {each: Context(1, each, {}, RecordDict(), {}) for each in set_up.devices}
        self._stages, self._app = StagedWorkflow(WarnOnce(pytest.fail)), MaskingApp(train, EXPERIMENT)
        self.sizes, self.uploads, self.errors = {}, {}, []
        workflow = SecAggPlusWorkflow(1.0, 1.0, max_weight=1.0, modulus_range=MODULUS)
        workflow.num_shares, workflow.reconstruction_threshold = set_up.shares, set_up.threshold
        orders = dict.fromkeys(set_up.devices, FitIns(Parameters([], ""), {}))
        found = self._stages.play(workflow, set_up, self._exchange, 1, orders, ArrayRecord())
        self.summed = found and [task.job.device for task in found.tasks]
        self.mean = found and parameters_to_ndarrays(found.results[self.summed[0]].parameters)[0]

    def _exchange(self, stage, devices):
        tasks = [task_of(stage, each) for each in devices if self._lost.get(each) != stage]
        return [task for task in tasks if [self._answer(stage, task) for _ in range(self._attempts)][-1]]

    def _answer(self, stage, task):
        device = task.job.device
        content = RecordDict({PROTOCOL_RECORD: self._stages.messages[device].content[PROTOCOL_RECORD]})
        flower_internals.set_message_id(message := Message(content, device, "train"), task.id)
        envelope, download = over_the_wire(message)
        (path := self._folder / task.id).write_bytes(download)
        received = SpooledReply(envelope, path).load()
        if stage == "masked_update":
            received.content["arrays"] = records.to_record(START)
            received.content["config"] = ConfigRecord({"server-round": 1, RATIO_KEY: ratio(device)})
        try:
            envelope, upload = over_the_wire(self._app(received, self._contexts[device]))
        except KeyError as error:
            self.errors.append((stage, error))
            return False
        path.write_bytes(upload)
        self._stages.add_reply(task, SpooledReply(envelope, path))
        self.sizes[stage, device], self.uploads[stage, device] = (len(download), len(upload)), upload
        return True


def modelled(set_up, lost):
    sizes = {}

    def exchange(stage, devices):
        masked = masked_bytes(VALUES + 1) * (stage == "masked_update")
        answering = {d: each for d, each in set_up.payloads(stage, devices).items() if lost.get(d) != stage}
        sizes.update({(stage, d): (p.download_bytes, p.upload_bytes + masked) for d, p in answering.items()})
        return [task_of(stage, device) for device in answering]

    summed = set_up.play(exchange)
    return summed and [task.job.device for task in summed], sizes


@settings(max_examples=8)
@example(devices={0, 1}, shares=3, threshold=2, seed=0, lost={})
@example(devices={1, 2, 3, 4, 5, 6}, shares=21, threshold=4, seed=0, lost={1: "masked_update", 2: "unmask"})
@example(devices=set(range(9)), shares=3, threshold=2, seed=1, lost={0: "masked_update", 4: "masked_update"})
@given(
    devices=st.sets(st.integers(0, 11), min_size=4, max_size=8),
    shares=st.sampled_from([3, 5, 21]),
    threshold=st.integers(2, 3),
    seed=st.integers(0, 2**64 - 1),
    lost=st.dictionaries(st.integers(0, 11), st.sampled_from(["masked_update", "unmask"]), max_size=5),
)
def test_the_model_has_flowers_outcome_sizes_and_mean(
    tmp_path_factory, devices, shares, threshold, seed, lost
):
    set_up = SetUp(list(devices), shares, threshold, seed)
    real = Flower(tmp_path_factory.mktemp("uploads"), set_up, lost)
    assert (real.summed, real.sizes) == modelled(set_up, lost)
    if real.summed:
        weighted = [(vector(each), ratio(each), ENCODING.rounding_seed(1, each)) for each in real.summed]
        assert np.array_equal(real.mean, ENCODING.quantised_mean(weighted))
        ratios = [*map(ratio, real.summed)]
        plain = np.average([*map(vector, real.summed)], axis=0, weights=ratios)
        assert np.abs(real.mean - plain).max() <= ENCODING.step / np.mean(ratios)
        assert not ENCODING.has_cut_values(real.mean, ratios)


@pytest.mark.parametrize("stage", ["setup", "share_keys"])
def test_flower_cannot_finish_after_an_early_dropout(tmp_path, stage):
    """Once this fails, the set-up need no longer start again."""
    real = Flower(tmp_path, SetUp(range(5), 5, 2, seed=0), {3: stage})
    assert (real.summed, {at for at, _ in real.errors}) == (None, {"unmask"})


def test_a_task_that_runs_again_starts_from_the_same_secrets(tmp_path):
    once, twice = (Flower(tmp_path, SetUp(range(3), 3, 2, seed=0), {}, attempts) for attempts in (1, 2))
    assert np.array_equal(once.mean, twice.mean)
    assert list(tmp_path.iterdir()) == []  # no upload outlasts the protocol


def test_it_is_the_masks_that_hide_an_upload(tmp_path, monkeypatch):
    def highest():
        uploads = Flower(tmp_path, SetUp(range(3), 3, 2, seed=0), {}).uploads
        return max(correlation(uploads["masked_update", each], vector(each)) for each in range(3))

    assert highest() < DEVIATIONS + 1  # the masks follow no seed, so this allows for one chance in 10^8
    mod = "flwr.client.mod.secure_aggregation.secaggplus_mod"
    zeros = lambda seed, modulus, shapes: [np.zeros(each, np.int64) for each in shapes]  # noqa: E731
    monkeypatch.setattr(sys.modules[mod], "pseudo_rand_gen", zeros)
    assert highest() == pytest.approx(np.sqrt(VALUES), rel=0.01)


def test_a_trial_before_the_run_is_masked_too():
    flower_internals.become_server()
    content = RecordDict({"arrays": records.to_record(START), "config": ConfigRecord({"server-round": 1})})
    reply = MaskingApp(train, EXPERIMENT)(Message(content, 4, "train"), Context(1, 4, {}, RecordDict(), {}))
    upload = over_the_wire(reply)[1]
    assert len(upload) == masked_bytes(VALUES + 1)
    assert correlation(upload, vector(4)) < DEVIATIONS + 1


@pytest.mark.parametrize("cohort", [1023, 1024, 1_000_000])
def test_no_cohort_can_overflow_the_sum(cohort):
    levels = Encoding(Experiment(task="digits", data={"devices": cohort})).levels
    assert cohort * levels < MODULUS <= cohort * levels * 2


def test_rounding_never_takes_a_private_update_over_the_clip():
    private = {"clip": 0.5, "noise_multiplier": 1}
    coarse = Encoding(Experiment(task="digits", data={"devices": 1_000_000}, privacy=private))
    for device in range(20):
        rounded = coarse.quantised_mean([(coarse.encode(START, trained(device), {}, 1.0), 1.0, device)])
        assert 0.48 < np.linalg.norm(rounded) <= 0.5
    with pytest.raises(ExperimentError, match="rounding of secure aggregation alone"):
        coarse.device_clip(5_000_000)


def test_integer_buffers_stay_as_the_server_has_them():
    model, _ = ENCODING.decode(vector(0), START, {})
    assert model["steps"] == 7
    torch.testing.assert_close(model["weight"].float(), trained(0)["weight"])


def test_every_kind_of_value_crosses_the_link_and_damage_is_noticed():
    values = {"a": [b"x", b"", b"yz"], "b": [], "c": -3, "d": [0.5], "e": "é", "f": True, "g": [False]}
    arrays = config_arrays.to_arrays(ConfigRecord(values))
    assert dict(config_arrays.from_arrays(arrays)) == values
    arrays["d"].data = b"short"
    with pytest.raises(ValueError, match="not as long"):
        config_arrays.from_arrays(arrays)
