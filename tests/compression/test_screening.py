"""What the server makes of compressed updates, and of the loss that Oort needs."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.app import Message
from torch import nn

from fedrig_core.algorithms.fedavg import Reply, Update
from fedrig_core.algorithms.scaffold import Scaffold
from fedrig_core.compression.replies import compressor_for
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job
from fedrig_core.learning.weights import Layout, Weights
from fedrig_core.net import flower_internals, records
from fedrig_server.trainers.messages import TaskMessages

JOB = Job(0, 1, 1)


class Exchange:
    def __init__(self, kind, selection="uniform", algorithm=Scaffold):
        flower_internals.become_server()
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(20, 3), nn.BatchNorm1d(3))
        self.layout = layout = Layout(module)
        self.model = layout.read(module)
        algorithm = algorithm(
            Experiment(task="digits", compression={"kind": kind}, round={"selection": selection})
        )
        self.compressor = compressor_for(algorithm, layout.parameter_count)
        self.messages = TaskMessages(algorithm, layout, self.model, print)
        self.broadcast = algorithm.broadcast(self.model, 1)
        self.task = self.messages.write(records.Order("task", 1, "", None), self.broadcast, 0)
        self.base = records.read_task(layout, self.task.content, 1, 0)[1].model
        moved, change = torch.randn(2, layout.parameter_count)
        self.reply = Reply(
            Weights(self.base.parameters + moved, self.model.buffers), {"control_change": change}
        )

    def coded(self, job=JOB):
        return self.compressor.encode(self.reply, self.base, job)

    def read(self, coded, loss_rms=None, base=None):
        content = records.write_update(self.layout, Update(self.reply, 9, loss_rms), 1, coded)
        return self.messages.read(
            Message(content, reply_to=self.task), replace(self.broadcast, model=base or self.broadcast.model)
        )


@pytest.fixture(params=["quantised", "sparse"])
def exchange(request):
    return Exchange(request.param)


def test_the_difference_is_from_the_model_that_the_device_downloaded():
    class Lookahead(Scaffold):
        def broadcast(self, model, round_number):
            return super().broadcast(Weights(model.parameters + 100, model.buffers), round_number)

    exchange = Exchange("quantised", algorithm=Lookahead)
    sent, coded = exchange.reply.model, exchange.coded()
    found = exchange.read(coded).reply.model
    torch.testing.assert_close(found.parameters, sent.parameters, rtol=0, atol=0.03)
    torch.testing.assert_close(found.buffers, sent.buffers, rtol=0, atol=0)
    older = exchange.read(coded, base=exchange.model).reply.model
    torch.testing.assert_close(older.parameters, sent.parameters - 100, rtol=0, atol=0.03)


def test_the_draws_go_by_round_and_device():
    exchange = Exchange("quantised")
    jobs = JOB, Job(0, 1, 7), Job(1, 1, 1), Job(0, 2, 1)
    first, *others = (exchange.coded(job).difference for job in jobs)
    assert [torch.equal(first, each) for each in others] == [True, False, False]


def test_other_arrays_than_the_planned_are_rejected(exchange):
    coded = exchange.coded()
    assert isinstance(exchange.read(coded), Update)
    for wrong in (
        None,
        replace(coded, difference=coded.difference[:-1]),
        replace(coded, difference=coded.difference.to(torch.int8)),
        replace(coded, difference=None),
        replace(coded, buffers={}),
        replace(coded, vectors=exchange.reply.vectors),
    ):
        assert exchange.read(wrong) == "wrong_shape"
    assert Exchange("none").read(coded) == "wrong_shape"


def test_an_impossible_code_is_malformed(exchange):
    coded = exchange.coded()
    code = torch.zeros_like(coded.difference)  # no indices
    code[:8] = torch.from_numpy(np.float32([1, -1]).view(np.uint8))  # a block's ends, the wrong way round
    assert exchange.read(replace(coded, difference=code)) == "malformed"
    assert exchange.read(replace(coded, vectors={"control_change": code})) == "malformed"


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("part", ["parameters", "vector", "buffer"])
def test_one_bad_value_is_still_not_finite(exchange, part, bad):
    model, vector = exchange.reply.model, exchange.reply.vectors["control_change"]
    {"parameters": model.parameters, "vector": vector, "buffer": model.buffers["1.running_var"]}[part][2] = (
        bad
    )
    assert exchange.read(exchange.coded()) == "not_finite"


@pytest.mark.parametrize(
    ("loss", "fault"),
    [
        (None, "malformed"),
        (-0.1, "malformed"),
        ([1.0], "malformed"),
        (math.nan, "not_finite"),
        (math.inf, "not_finite"),
    ],
)
def test_oort_needs_a_sound_loss(loss, fault):
    exchange = Exchange("none", "oort")
    assert exchange.read(None, 0.25).loss_rms == 0.25
    assert exchange.read(None, loss) == fault
