"""Times small models that each stress some kinds of work, so that a machine's costs can be fitted.

On a board, `python -m fedrig_core.devices.operators.trials SECONDS` prints the timings.
"""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from fedrig_core.devices.operators.counting import count_work
from fedrig_core.devices.operators.work import Work
from fedrig_core.draws import seeded
from fedrig_core.experiment.schema import Training
from fedrig_core.learning.convolution import fast_convolutions
from fedrig_core.learning.cores import one_thread
from fedrig_core.learning.descent import Descent
from fedrig_core.learning.forward import Forward
from fedrig_core.learning.training import take_gradients

_TURNS, _CLASSES = 3, 10
_TRAINING = Training(learning_rate=1e-4)  # low enough that nothing diverges


@dataclass(frozen=True)
class Timing:
    """Holds the work of a model's step, and the time that it took."""

    model: str
    work: Work
    step_s: float


TIMINGS = TypeAdapter(list[Timing])


def _dense(width: int, depth: int) -> list[nn.Module]:
    return [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())]


def _convolutions(channels: int, kernel: int, depth: int, groups: int = 1) -> list[nn.Module]:
    def block() -> tuple[nn.Module, ...]:
        return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=groups), nn.ReLU()

    return [layer for _ in range(depth) for layer in block()]


def _normalised(channels: int, depth: int) -> list[nn.Module]:
    def block() -> tuple[nn.Module, ...]:
        return nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.ReLU()

    return [layer for _ in range(depth) for layer in block()]


def _inverted_bottleneck(channels: int) -> list[nn.Module]:
    wide = 4 * channels
    return [
        nn.Conv2d(channels, wide, 1), nn.BatchNorm2d(wide), nn.ReLU6(),
        nn.Conv2d(wide, wide, 3, padding=1, groups=wide), nn.BatchNorm2d(wide), nn.ReLU6(),
        nn.Conv2d(wide, channels, 1), nn.BatchNorm2d(channels),
    ]  # fmt: skip


def _encoder(width: int) -> list[nn.Module]:
    return [nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, activation="gelu", batch_first=True)]


def _frozen(layers: list[nn.Module]) -> list[nn.Module]:
    return [layer.requires_grad_(False) for layer in layers]


# Each trial's batch shape, and layers that keep that shape.
TRIALS: dict[str, tuple[tuple[int, ...], Callable[[], list[nn.Module]]]] = {
    "tiny dense": ((4, 32), lambda: _dense(32, 2)),
    "deep dense": ((16, 64), lambda: _dense(64, 16)),
    "wide dense, small batch": ((8, 1024), lambda: _dense(1024, 3)),
    "wide dense": ((32, 768), lambda: _dense(768, 2)),
    "dense, large batch": ((256, 512), lambda: _dense(512, 3)),
    "wide convolutions": ((8, 128, 14, 14), lambda: _convolutions(128, 3, 2)),
    "narrow convolutions": ((8, 8, 64, 64), lambda: _convolutions(8, 3, 3)),
    "pointwise convolutions": ((8, 64, 28, 28), lambda: _convolutions(64, 1, 3)),
    "5x5 convolutions": ((10, 32, 14, 14), lambda: _convolutions(32, 5, 2)),
    "normalised convolutions": ((16, 32, 32, 32), lambda: _normalised(32, 2)),
    "frozen convolutions": ((8, 64, 28, 28), lambda: _frozen(_normalised(64, 3))),
    "convolutions of small pictures": ((32, 256, 2, 2), lambda: _normalised(256, 4)),
    "deep convolutions": ((16, 64, 32, 32), lambda: _normalised(64, 4)),
    "1-D convolutions": ((32, 32, 128), lambda: [nn.Conv1d(32, 32, 5, padding=2) for _ in range(2)]),
    "depthwise, few groups": ((8, 16, 56, 56), lambda: _convolutions(16, 3, 2, groups=16)),
    "depthwise, many groups": ((8, 384, 7, 7), lambda: _convolutions(384, 3, 2, groups=384)),
    "depthwise, small batch": ((4, 512, 4, 4), lambda: _convolutions(512, 3, 3, groups=512)),
    "depthwise 5x5": ((8, 64, 28, 28), lambda: _convolutions(64, 5, 1, groups=64)),
    "depthwise 7x7": ((8, 96, 14, 14), lambda: _convolutions(96, 7, 1, groups=96)),
    "inverted bottleneck": ((8, 24, 28, 28), lambda: _inverted_bottleneck(24)),
    "large bottleneck": ((16, 24, 56, 56), lambda: _inverted_bottleneck(24)),
    "frozen bottleneck": ((8, 32, 28, 28), lambda: _frozen(_inverted_bottleneck(32))),
    "encoder": ((8, 64, 128), lambda: _encoder(128)),
    "frozen encoder": ((8, 128, 192), lambda: _frozen(_encoder(192))),
    "norms": ((16, 128, 256), lambda: [nn.LayerNorm(256), nn.GELU(), nn.LayerNorm(256), nn.ReLU()]),
}


Batched = tuple[nn.Module, Tensor]  # a classifier, and a batch of its inputs


def _build(name: str) -> Batched:
    batch_shape, layers = TRIALS[name]
    pooling = [nn.Flatten(2), nn.AdaptiveAvgPool1d(1), nn.Flatten()] if batch_shape[2:] else []
    with seeded(0):
        return nn.Sequential(*layers(), *pooling, nn.Linear(batch_shape[1], _CLASSES)), torch.randn(
            batch_shape
        )


def _prepare(module: nn.Module, inputs: Tensor) -> tuple[Work, Callable[[], None]]:
    """Returns a step's work, and a function that takes the step as a worker would."""
    work = count_work(module, _TRAINING, inputs.shape[1:], inputs.dtype).step.at(len(inputs))
    parameters: list[Tensor] = [value for value in module.parameters() if value.requires_grad]
    forward = Forward(module, fast_convolutions(module))
    descent = Descent(_TRAINING, parameters, 0.0, [], [], [])
    with torch.no_grad():
        labels = module(inputs).argmin(1)

    def take_step() -> None:
        nn.functional.cross_entropy(forward(module, inputs, None), labels).backward()
        descent.step(take_gradients(parameters))

    take_step()  # the first loads and tunes its kernels
    return work, take_step


def time_trials(seconds: float, now_s: Callable[[], float] = time.perf_counter) -> list[Timing]:
    return time_steps({name: _build(name) for name in TRIALS}, seconds, now_s)


@one_thread()  # as in a worker
def time_steps(models: Mapping[str, Batched], seconds: float, now_s: Callable[[], float]) -> list[Timing]:
    """Times each model's step, for about `seconds` in all. They take turns, so that heat slows all alike."""
    prepared = {name: _prepare(*each) for name, each in models.items()}
    span_s = seconds / _TURNS / len(prepared)

    def reading_s(take_step: Callable[[], None]) -> float:
        began_s, steps = now_s(), 0
        while not steps or now_s() - began_s < span_s:
            take_step()
            steps += 1
        return (now_s() - began_s) / steps

    turns = [{name: reading_s(take_step) for name, (_, take_step) in prepared.items()} for _ in range(_TURNS)]
    return [
        Timing(name, work, statistics.median(turn[name] for turn in turns))
        for name, (work, _) in prepared.items()
    ]


if __name__ == "__main__":
    print(f"fedrig:trials={TIMINGS.dump_json(time_trials(float(sys.argv[1]))).decode()}")
