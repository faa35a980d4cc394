"""A task file with models that people really write, and that a shortcut could get wrong."""

import argparse
import copy
import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint

import fedrig

SHARED = {}  # for the models that keep things in a global variable
TASKS = {}


def points(counts, seed):
    """Devices differ in where their inputs lie, and in which labels they mostly hold."""
    draws, devices = np.random.default_rng(seed), {}
    for device, count in enumerate(counts):
        labels = draws.choice(3, count, p=np.roll([0.7, 0.2, 0.1], device))
        inputs = draws.normal(size=(count, 16)) + 2 * np.eye(16)[labels] + device / 2
        devices[f"device-{device}"] = torch.tensor(inputs).float(), torch.tensor(labels)
    return devices


def awkward(model=None, *, loss=None, targets=lambda x, y: y, train=(21, 14, 11), test=(5, 30, 9)):
    if model is None:
        return lambda model: awkward(model, loss=loss, targets=targets, train=train, test=test)

    def seeded():
        torch.manual_seed(0)
        return model()

    def data(counts, seed):
        return lambda: {name: (x, targets(x, y)) for name, (x, y) in points(counts, seed).items()}

    task = fedrig.Task(model=seeded, data=data(train, 1), test_data=data(test, 2), loss=loss)
    TASKS[model.__name__] = globals()[f"{model.__name__}_task"] = task
    return model


no_lone_sample = awkward(train=(22, 14, 13))


class Net(nn.Module):
    """Two layers, of which a subclass changes `hidden` or `forward`."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 8), nn.Linear(8, 3)
        self.extend()

    def extend(self):
        pass

    def hidden(self, x):
        return self.first(x).tanh()

    def forward(self, x):
        return self.last(self.hidden(x))


def around(*layers):
    return nn.Sequential(nn.Linear(16, 8), *layers, nn.Tanh(), nn.Linear(8, 3))


# Closures and hooks


@awkward
class LayerInALambda(Net):
    def extend(self):
        self.side = nn.Linear(16, 8)
        self.hidden = lambda x: self.first(x).relu() + self.side(x)


@awkward
def gradient_mask():
    model = around()
    model[0].weight.register_hook(lambda gradient: gradient * (torch.arange(16) % 2))
    return model


@awkward
def hook_after_accumulation():
    model = around()
    model[0].weight.register_post_accumulate_grad_hook(lambda value: (value.grad.mul_(-0.5), None)[1])
    return model


@awkward
def hook_that_closes_over_a_layer():
    model = around()
    model[1].register_forward_hook(lambda layer, inputs, output: output * model[0].bias.exp())
    return model


@awkward
def backward_hook():
    model = around()
    model[2].register_full_backward_hook(lambda layer, inputs, outputs: (inputs[0].clamp(-0.01, 0.01),))
    return model


@awkward
def features_in_a_global():
    model = around(nn.Linear(8, 8))
    model[0].register_forward_hook(lambda layer, inputs, output: SHARED.update(features=output))
    model[2].register_forward_hook(lambda layer, inputs, output: output + SHARED["features"])
    return model


BASE = nn.Linear(16, 8)


@awkward
def layer_made_on_import():
    BASE.weight.data.copy_(torch.linspace(-0.3, 0.3, 128).view(8, 16))
    BASE.bias.data.zero_()
    return nn.Sequential(BASE, nn.Softsign(), nn.Linear(8, 3))


@awkward
class ClampsItsParameters(Net):
    def forward(self, x):
        for value in self.parameters():
            value.data.clamp_(-0.2, 0.2)
        return self.last(self.hidden(x))


@awkward
class ReversesItsGradient(Net):
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, gradient: -gradient)

    def hidden(self, x):
        return self.Reverse.apply(self.first(x))


# Weights that are computed, tied, frozen or unused


@awkward
def weight_norm():
    return around(nn.utils.weight_norm(nn.Linear(8, 8)))


@awkward
def spectral_norm():
    return around(nn.utils.spectral_norm(nn.Linear(8, 8)))


@awkward
def parametrised():
    return around(
        parametrizations.spectral_norm(nn.Linear(8, 8)), parametrizations.orthogonal(nn.Linear(8, 8))
    )


@awkward
class CachesAParametrisation(Net):
    def extend(self):
        self.middle = parametrizations.weight_norm(nn.Linear(8, 8))

    def hidden(self, x):
        with parametrize.cached():
            return self.middle(self.middle(self.first(x)).tanh())


@awkward
def pruned():
    return around(prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5))


@awkward
def tied():
    one, other = nn.Linear(8, 8), nn.Linear(8, 8)
    other.weight = one.weight
    return around(one, nn.ReLU(), other, nn.ReLU(), one)


@awkward
class UnusedLayer(Net):
    def extend(self):
        self.spare = nn.Linear(8, 3)


@awkward
class LayerUsedByFullBatches(Net):
    def extend(self):
        self.expert = nn.Linear(16, 8)

    def hidden(self, x):
        return self.first(x) + (self.expert(x) if len(x) == 10 else 0)


@awkward
class EmbeddingWithMaxNorm(Net):
    def extend(self):
        self.table = nn.Embedding(16, 8, max_norm=1.0)

    def hidden(self, x):
        return self.first(x) + self.table(x.argmax(1))


@awkward
class FrozenTeacher(Net):
    def extend(self):
        self.teacher = copy.deepcopy(self.first).requires_grad_(False)

    def hidden(self, x):
        if self.training:
            self.teacher.weight.data.lerp_(self.first.weight.data, 0.5)
        return self.first(x) + self.teacher(x)


@awkward
class AdapterMergedForTesting(Net):
    def extend(self):
        self.first.requires_grad_(False)
        self.change, self.is_merged = nn.Parameter(torch.zeros(8, 16)), False

    def train(self, mode=True):
        super().train(mode)
        if self.is_merged == mode:
            self.first.weight.data += self.change.data * (-1 if mode else 1)
            self.is_merged = not mode

    def hidden(self, x):
        return self.first(x) + (0 if self.is_merged else x @ self.change.T)


@no_lone_sample
def lazy():
    model = nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(affine=False), nn.LazyLinear(3))
    model.eval()(torch.zeros(2, 16))
    return model.train()


@awkward
class FreezesALayerLater(Net):
    steps = 0

    def hidden(self, x):
        self.steps += self.training
        if self.steps == 4:
            self.first.requires_grad_(False)
        return self.first(x)


@awkward
class FreezesALayerForTesting(Net):
    def train(self, mode=True):
        self.first.requires_grad_(mode)
        return super().train(mode)


# Outputs that depend on the rest of the batch


@awkward
class CutsToTheLongestSequence(Net):
    def hidden(self, x):
        lengths = torch.where(x.mean(1) > 1, 16, 8)
        return functional.linear(x[:, : lengths.max()], self.first.weight[:, : lengths.max()])


@awkward
class ExpertWithFewPlaces(Net):
    def hidden(self, x):
        is_routed = x[:, 3] > 0.5
        return self.first(x) * (1 + (is_routed & (is_routed.cumsum(0) <= 6)))[:, None]


@no_lone_sample
def batch_norm():
    return around(nn.BatchNorm1d(8))


@no_lone_sample
def batch_norm_without_statistics():
    return around(nn.BatchNorm1d(8, track_running_stats=False))


@awkward
class CentresItsBatch(Net):
    def hidden(self, x):
        return self.first(x - x.mean(0))


@awkward
class MixesOnceAGateOpens(Net):
    def extend(self):
        self.gate = nn.Parameter(torch.zeros(()))

    def hidden(self, x):
        return self.first(x + 5 * self.gate * x.mean(0))


@awkward
class RecursOverTheBatch(Net):
    def extend(self):
        self.recurrent = nn.GRU(8, 8)  # without batch_first

    def hidden(self, x):
        return self.recurrent(self.first(x)[:, None])[0][:, 0]


# State


@awkward
class WarmsUp(Net):
    steps = 0

    def hidden(self, x):
        self.steps += self.training
        return self.first(x) * (1 + self.steps / 4)


@awkward
class CarriesAHiddenState(Net):
    def extend(self):
        self.register_buffer("carried", torch.zeros(8), persistent=False)

    def hidden(self, x):
        hidden = self.first(x) + self.carried
        self.carried = hidden.detach().mean(0)
        return hidden


@awkward
class ExtraState(Net):
    def get_extra_state(self):
        return {"version": 2}

    def set_extra_state(self, state):
        pass


@awkward
class RunningScaleAsExtraState(Net):
    def extend(self):
        self.scale = torch.ones(8)

    def get_extra_state(self):
        return self.scale

    def set_extra_state(self, state):
        self.scale = state

    def hidden(self, x):
        hidden = self.first(x)
        if self.training:
            self.scale.lerp_(hidden.detach().abs().mean(0), 0.3)
        return hidden / self.scale.clone()


@awkward
class AttentionWithAMaskBuffer(Net):
    def extend(self):
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))

    def hidden(self, x):
        return self.first(self.attention(x.view(-1, 4, 4), self.mask).flatten(1))


@awkward
class CountsInItsArguments(Net):
    def extend(self):
        self.args = argparse.Namespace(steps=0)

    def hidden(self, x):
        self.args.steps += self.training
        return self.first(x) * (0.2 if self.args.steps > 4 else 1)


@awkward
class ComplexBuffer(Net):
    def extend(self):
        self.register_buffer("turns", torch.polar(torch.ones(8), torch.arange(8.0)))

    def hidden(self, x):
        return self.first(torch.view_as_real(torch.view_as_complex(x.view(-1, 8, 2)) * self.turns).flatten(1))


@awkward
class SparseBuffer(Net):
    def extend(self):
        self.register_buffer("neighbours", torch.eye(16).roll(1, 0).to_sparse())

    def hidden(self, x):
        return self.first(torch.sparse.mm(self.neighbours, x.T).T)


@awkward
class RangeThatStartsInfinite(Net):
    def extend(self):
        self.register_buffer("lowest", torch.tensor(torch.inf))

    def hidden(self, x):
        if self.training:
            self.lowest = self.lowest.minimum(x.min())
        return self.first(x + self.lowest.nan_to_num(posinf=0))


@awkward
class EncoderWithPadding(Net):
    def extend(self):
        layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def hidden(self, x):
        is_padding = torch.arange(4) >= torch.where(x[:, :1] > 1, 4, 2)
        return self.first(self.encoder(x.view(-1, 4, 4), src_key_padding_mask=is_padding).flatten(1))


@awkward
class ExtraStateThatChangesLate(RunningScaleAsExtraState):
    steps = 0

    def hidden(self, x):
        self.steps += self.training
        if self.training and self.steps == 4:
            self.scale.mul_(1.5)
        return self.first(x) / self.scale.clone()


# Draws


@awkward
class DrawsFromNumpyNowAndThen(Net):
    def hidden(self, x):
        return self.first(x * np.random.beta(2, 2) if len(x) == 10 and self.training else x)


@awkward
def dropout():
    return around(nn.Dropout(0.3))


@awkward
class DrawsFromNumpyAndPython(Net):
    def hidden(self, x):
        return self.first(x * (np.random.beta(2, 2) + random.random()) if self.training else x)


@awkward
class OwnGenerator(Net):
    def extend(self):
        self.draws = torch.Generator().manual_seed(3)

    def hidden(self, x):
        return self.first(x + self.training * torch.randn(x.shape, generator=self.draws))


@awkward
def noise_on_a_gradient():
    model = around()
    model[0].weight.register_hook(lambda gradient: gradient + 0.1 * torch.randn_like(gradient))
    return model


@awkward
class ReentrantCheckpoint(Net):
    def extend(self):
        self.middle = nn.Linear(8, 8)

    def hidden(self, x):
        return checkpoint(self.middle, self.first(x), use_reentrant=True)


@awkward
class CheckpointWithDropout(Net):
    def hidden(self, x):
        return checkpoint(
            lambda x: functional.dropout(self.first(x), 0.3, self.training), x, use_reentrant=False
        )


# Types and shapes


@awkward
class Autocast(Net):
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return super().forward(x)


@awkward
class DoubleOutputs(Net):
    def forward(self, x):
        return super().forward(x).double()


@awkward
class SqueezesALoneSample(Net):
    def hidden(self, x):
        return self.first(x)[:, :, None].squeeze()


@awkward
class WritesToItsInputs(Net):
    def hidden(self, x):
        return self.first(x.div_(2))


@awkward
def traced():
    return torch.fx.symbolic_trace(around())


@awkward
def compiled():
    return torch.compile(around(), backend="eager")


class LargeKernels(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.last = nn.Conv2d(1, 32, 1, bias=False), nn.Linear(32, 3)
        self.filters = nn.Conv2d(32, 32, 7, padding=3, bias=False)

    def filtered(self, x):
        return self.filters(self.widen(functional.pad(x.view(-1, 1, 4, 4), (0, 8, 0, 8))))


@awkward
class SmoothConvolution(LargeKernels):
    def forward(self, x):
        return self.last(self.filtered(x).tanh().mean((2, 3)))


@awkward
class SignOfAConvolution(LargeKernels):
    def forward(self, x):
        hidden = self.filtered(x)  # exactly 0 far from the corner
        return self.last((hidden + (hidden == 0)).mean((2, 3)))


# Losses


@awkward(loss=nn.CrossEntropyLoss(weight=torch.tensor([1.0, 9.0, 3.0])), test=(6000, 4000, 3000))
def class_weights():
    return around()


@awkward(loss=nn.CrossEntropyLoss(ignore_index=2), train=(26, 18, 10), test=(6000, 4000, 3000))
def ignored_label():
    return around()


@awkward(
    loss=lambda outputs, targets: functional.mse_loss(outputs, targets).sqrt(),
    targets=lambda x, y: x[:, :3] ** 3,
    test=(6000, 4000, 3000),
)
def root_of_a_mean():
    return around()


@awkward(loss=functional.cross_entropy, targets=lambda x, y: torch.stack([y, (y + 1) % 3], 1))
def label_for_each_step():
    return nn.Sequential(nn.Linear(16, 6), nn.Unflatten(1, (3, 2)))


@awkward(
    loss=lambda outputs, y: functional.cross_entropy(outputs, y) + SHARED["model"][0].weight.abs().mean()
)
def penalty_on_the_newest_model():
    SHARED["model"] = around()
    return SHARED["model"]
