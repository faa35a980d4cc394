"""A step's work by kind of operator, against counts worked out by hand."""

import copy

import pytest
import torch
from torch import nn

from fedrig_core.devices.operators.counting import count_work
from fedrig_core.experiment.schema import Training


def counts(module, shape, **training):
    return count_work(module, Training(**training), shape).step.at(10).counts


def frozen(layer):
    return layer.requires_grad_(False)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(8, 8), function

    def forward(self, inputs):
        return self.function(self.layer(inputs))


# A layer takes one product forward, one for its weights' gradient, and one if an earlier layer trains.
@pytest.mark.parametrize(
    ("first", "second", "passes", "trained"),
    [(True, True, (2, 3), 35 + 18), (False, True, (1, 2), 18), (True, False, (2, 2), 35)],
)
@pytest.mark.parametrize("batch_size", [1, 2.5, 64])
def test_only_the_gradients_that_trained_layers_need_are_counted(first, second, passes, trained, batch_size):
    module = nn.Sequential(nn.Linear(6, 5).requires_grad_(first), nn.Linear(5, 3).requires_grad_(second))
    work = count_work(module, Training(), (6,))
    step = work.step.at(batch_size).counts
    assert step["product_macs"] == batch_size * (passes[0] * 6 * 5 + passes[1] * 5 * 3)
    assert step["trained_parameters"] == trained
    assert work.forward.at(batch_size).counts["product_macs"] == batch_size * (6 * 5 + 5 * 3)


def test_dense_and_depthwise_convolutions_are_counted_apart():
    module = nn.Sequential(nn.Conv2d(2, 4, 3, bias=False), nn.Conv2d(4, 4, 3, groups=4, bias=False))
    found = counts(module, (2, 8, 8))
    first, second = 10 * 4 * 6 * 6, 10 * 4 * 4 * 4  # each layer's outputs
    assert (found["dense_macs"], found["grouped_macs"]) == (2 * first * 2 * 9, 3 * second * 9)
    assert (found["dense_outputs"], found["grouped_outputs"]) == (first + 72, second + first + 36)
    assert (found["groups"], found["product_macs"]) == (3 * 4, 0)


def test_a_transposed_convolution_goes_by_its_inputs():
    assert counts(nn.ConvTranspose2d(2, 3, 4, stride=2), (2, 5, 5))["dense_macs"] == 2 * 10 * 2 * 25 * 3 * 16


def test_an_activation_is_memory_traffic_and_a_view_is_free():
    plain, viewed, activated = (
        counts(Calling(function), (8,))
        for function in (torch.neg, lambda x: x.view(-1, 2, 4).neg(), torch.tanh)
    )
    twice = counts(Calling(lambda x: x.tanh().tanh()), (8,))
    assert plain == viewed == activated
    assert (twice["other_outputs"] - plain["other_outputs"], twice["operators"] - plain["operators"]) == (
        160,
        2,
    )


class AlwaysEvaluated(nn.TransformerEncoderLayer):
    def train(self, mode=True):
        return super().train(False)


@pytest.mark.parametrize("kind", [nn.TransformerEncoderLayer, AlwaysEvaluated])
def test_fused_attention_hides_no_product(kind):
    module = nn.Sequential(frozen(kind(16, 2, 32, dropout=0, batch_first=True)), nn.Linear(16, 1))
    projections, attention, feed_forward, head = 4 * 16 * 16, 2 * 5 * 16, 2 * 16 * 32, 2 * 16
    assert counts(module, (5, 16))["product_macs"] == 10 * 5 * (projections + attention + feed_forward + head)
    assert torch.backends.mha.get_fastpath_enabled()


def test_the_optimisers_update_is_counted():
    plain, momentum, adam = (
        counts(nn.Linear(9, 10), (9,), optimizer=name)["other_outputs"]
        for name in ("sgd", "momentum", "adam")
    )
    assert momentum - plain == 2 * 100  # the velocity is scaled, and then added to
    assert adam > momentum


class Recurrent(nn.GRU):
    def forward(self, inputs):
        return super().forward(inputs)[0]


@pytest.mark.parametrize(
    ("build", "unusual"),
    [
        (lambda: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Dropout()), ()),
        (lambda: nn.Conv1d(4, 4, 3), ("conv1d",)),
        (lambda: Recurrent(8, 8, batch_first=True), ("recurrent",)),
        (lambda: Calling(lambda x: x.double() @ x.double().mT), ("float64",)),
        (lambda: Calling(lambda x: torch.fft.rfft(x.detach()).abs().sum() * x), ("fft_r2c",)),
        (lambda: Calling(lambda x: x.flatten(1) @ x.flatten(1).T), ("pairs of samples",)),
    ],
)
def test_unusual_operators_are_named(build, unusual):
    assert count_work(build(), Training(), (4, 8)).step.at(10).unusual_operators == unusual


def test_counting_changes_neither_the_module_nor_the_generator():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    assert counts(module, (4,), optimizer="adam") == counts(module, (4,), optimizer="adam")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert [value.grad for value in module.parameters()] == [None] * 6
