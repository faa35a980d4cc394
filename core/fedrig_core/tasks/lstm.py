"""Builds TensorFlow's stacked LSTM, which has one bias vector in a layer where PyTorch's has two."""

import torch
from torch import nn

HIDDEN = 256


def stacked_lstm(inputs: int, forget_bias: float) -> nn.LSTM:
    """Builds two layers. Each one's second bias holds the forget gate's constant, and is frozen."""
    lstm = nn.LSTM(inputs, HIDDEN, num_layers=2, batch_first=True)
    with torch.no_grad():
        for layer, width in enumerate((inputs, HIDDEN)):
            bound = (6 / (width + HIDDEN + 4 * HIDDEN)) ** 0.5  # Glorot's, for the two matrices as one
            for name in ("weight_ih", "weight_hh"):
                lstm.get_parameter(f"{name}_l{layer}").uniform_(-bound, bound)
            lstm.get_parameter(f"bias_ih_l{layer}").zero_()
            constant = lstm.get_parameter(f"bias_hh_l{layer}").requires_grad_(False).zero_()
            constant[HIDDEN : 2 * HIDDEN] = forget_bias
    return lstm
