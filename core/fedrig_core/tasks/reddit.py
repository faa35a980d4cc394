"""Defines LEAF's Reddit task: to predict each next word of a comment. Each author is a device.

A sample is a comment, in pieces of ten tokens. Inputs and targets are padded in the same places, and the
model gives a row of logits for each place that is not padding.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedrig_core.learning.objective import Objective, top_class_is_right
from fedrig_core.tasks.benchmark import Benchmark, Census, log_normal
from fedrig_core.tasks.lstm import HIDDEN, stacked_lstm

VOCABULARY, PIECE, MAX_TOKENS = 10_000, 10, 1000
RESERVED = ("<PAD>", "<UNK>")  # the vocabulary's first two words
UNKNOWN, PADDING = 1, -1  # work is counted on a sample of zeros, which must not be skipped as padding
_CENSUS = Census("authors", 813, 16_362, 50, log_normal(mean=20.03, sd=36.07))


class Lstm(nn.Module):
    """Predicts each next word with a two-layer LSTM. The model has 6,180,624 parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, HIDDEN)
        self.lstm = stacked_lstm(HIDDEN, forget_bias=0)
        self.output = nn.Linear(HIDDEN, VOCABULARY)
        for name, value in self.named_parameters():
            if not name.startswith("lstm.bias"):
                nn.init.uniform_(value, -0.1, 0.1)

    def forward(self, comments: Tensor) -> Tensor:
        pieces = comments.reshape(-1, PIECE)
        pieces = pieces[(pieces != PADDING).any(1)]
        states, _ = self.lstm(self.embedding(pieces.clamp(min=0)))  # each piece from a zero state
        logits: Tensor = self.output(states[pieces != PADDING])
        return logits


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(logits, targets[targets != PADDING].long())


def _correct(logits: Tensor, targets: Tensor) -> Tensor:
    """Counts each comment's right predictions. Predicting the unknown word never counts as right."""
    counted = targets != PADDING
    words = targets[counted]
    is_right = top_class_is_right(logits, words) & (words != UNKNOWN)
    return torch.zeros_like(counted).masked_scatter(counted, is_right).sum(1)


REDDIT = Benchmark(
    name="reddit",
    models={"lstm": Lstm},
    sample_shape=(PIECE,),  # one piece a sample, as in the steps that the phones were timed on
    sample_dtype=torch.int64,
    to_inputs=Tensor.long,
    folder_name=lambda devices: "reddit",
    train_counts=_CENSUS.train_counts,
    census=_CENSUS,
    objective=Objective(_loss, _correct, lambda targets: (targets != PADDING).sum(1), test_batch=20),
)
