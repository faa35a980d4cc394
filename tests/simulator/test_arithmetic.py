"""The short cuts in the shared training code, against PyTorch's own ways."""

import numpy as np
import pytest
import torch
from torch import nn

from fedrig_core.learning import convolution
from fedrig_core.learning.training import Job, sample_order, sample_orders
from tests.algorithms.harness import make_experiment


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-13)])
@pytest.mark.parametrize(
    ("size", "kernel", "padding"), [(14, 5, 2), (9, 5, 0), (12, 7, 3), (8, 6, 5), (5, 5, 1)]
)
def test_spectra_give_the_convolution_and_its_gradients(size, kernel, padding, dtype, tolerance):
    torch.manual_seed(0)
    exact = [
        torch.randn(shape).double().requires_grad_()
        for shape in ((3, 4, size, size), (5, 4, kernel, kernel), 5)
    ]
    given = [each.detach().to(dtype).requires_grad_() for each in exact]

    def outcome(result, arguments):
        return result, *torch.autograd.grad(result.square().sum(), arguments)

    found = outcome(convolution.convolve(*given, padding), given)
    for ours, direct in zip(found, outcome(torch.conv2d(*exact, padding=padding), exact), strict=True):
        assert (ours - direct).norm() <= tolerance * direct.norm()


@pytest.mark.parametrize(
    ("options", "is_spectral"),
    [
        ({}, True),
        ({"stride": 2}, False),
        ({"dilation": 2}, False),
        ({"groups": 2}, False),
        ({"padding": (2, 1)}, False),
        ({"padding": "same"}, False),
    ],
)
def test_only_plain_convolutions_take_the_short_cut(options, is_spectral, monkeypatch):
    calls, convolve = [], convolution.convolve
    monkeypatch.setattr(convolution, "convolve", lambda *args: calls.append(args) or convolve(*args))
    layer, images = nn.Conv2d(32, 64, 5, **{"padding": 2, **options}), torch.randn(50, 32, 14, 14)
    with convolution.fast_convolutions(layer):
        result = layer(images)
    torch.testing.assert_close(result, layer(images), rtol=0, atol=2e-5)
    assert bool(calls) == is_spectral


def test_a_device_has_the_same_order_in_any_cohort_and_every_order_is_as_likely():
    experiment = make_experiment(training={"batch_size": 2, "max_samples": 3})
    jobs = [Job(device, 1, 4) for device in range(6000)]
    orders = np.array(sample_orders(experiment, jobs, [4] * len(jobs)))
    assert orders[17].tolist() == sample_order(experiment, jobs[17], 4).ravel().tolist()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 * 6
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 200  # χ² with 143 degrees of freedom
