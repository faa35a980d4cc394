"""How much arithmetic a model's training takes: counted, so that it is the same on every machine."""

import copy

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

# One training step of the FEMNIST CNN at batch size 10, which is the step that the phones were timed on.
REFERENCE_STEP_FLOPS = 1_020_170_240
MIN_RELATIVE_WORK = 0.01


def flops_per_sample(module: nn.Module, sample_shape: tuple[int, ...]) -> float:
    """Forward and backward."""
    module = copy.deepcopy(module).train()
    samples = 2  # BatchNorm refuses a single one
    # oneDNN's fused LSTM is invisible to the counter.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        module(torch.zeros(samples, *sample_shape)).sum().backward()
    return counter.get_total_flops() / samples
