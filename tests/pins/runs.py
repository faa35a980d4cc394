"""The experiments whose results are pinned, and the files that they read."""

import contextlib
import hashlib
import io
import platform

import numpy as np
import torch
from torch import nn

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from tests.runs import interrupt_after, simulate_with

STOP_ROUND = 3
_STEADY = "data.devices=12", "rounds=6", "evaluate_every=2", "round.select=6", "round.min_select=1"
_STEADY += "population.scenario=U", "training.max_samples=40", "fleet.gpu=false"
# Devices of all classes come and go, and some miss the deadline.
_CHURN = *_STEADY, "data.devices=40", "population.scenario=H", "population.trace=lively", "round.deadline_s=7"
_CHURN += "round.update_fraction=0.3", "training.max_samples=100"
_BUFFERED = *_CHURN, "algorithm.name=fedbuff", "algorithm.buffer=3", "round.deadline_s=30"
_OWN = "rounds=5", "fleet.gpu=false"
_SYNTHETIC = {
    "fedavg": _CHURN,
    "fedprox": (*_CHURN, "algorithm.name=fedprox", "round.partial_work=accept", "training.epochs=2"),
    "qfedavg": (*_CHURN, "algorithm.name=qfedavg"),
    "scaffold": (*_STEADY, "algorithm.name=scaffold", "training.optimizer=momentum"),
    "fedpd": (*_STEADY, "algorithm.name=fedpd"),
    "fedpd_faithful": (
        *_STEADY, "algorithm.name=fedpd_faithful", "round.select=none", "algorithm.skip_probability=0.5",
    ),
    "fedmed": (*_STEADY, "algorithm.name=fedmed", "corruption.share=0.25"),
    "oort": (*_CHURN, "round.selection=oort"),
    "remedies": (
        *_CHURN, "round.over_select=1.5", "round.fit_work=true", "round.adapt_min_select=true",
        "round.min_select=4",
    ),
    "stragglers": (*_STEADY, "population.stragglers=0.5", "training.epochs=3", "round.partial_work=accept"),
    "quantised": (*_STEADY, "compression.kind=quantised"),
    "sparse": (*_STEADY, "compression.kind=sparse", "algorithm.name=scaffold"),
    "not_finite": (*_STEADY, "corruption.share=0.25", "corruption.kind=not_finite"),
    "clipped": (*_STEADY, "training.max_gradient_norm=1", "training.weight_decay=0.01"),
    "fedbuff": _BUFFERED,
    "fedbuff_sparse": (*_BUFFERED, "compression.kind=sparse", "algorithm.max_staleness=1"),
    "timing_only": (*_CHURN, "fleet.timing_only=true"),
}  # fmt: skip
EXPERIMENTS = {name: ("synthetic", overrides) for name, overrides in _SYNTHETIC.items()} | {
    "own_task": ("files/own_task/experiment.toml", (*_OWN, "training.max_samples=40")),
    "own_algorithm": ("synthetic", (*_STEADY, "algorithm.name=files/own_algorithm/fedavgm.py:FedAvgM")),
    "table": ("files/table/experiment.toml", (*_OWN, "training.optimizer=adam")),
    "pictures": ("files/pictures/experiment.toml", _OWN),
    "own_trace": ("synthetic", (*_CHURN, "population.trace=files/trace.csv")),
    "own_profile": (
        "synthetic",
        (*_STEADY, "population.profiles=files/profile.toml", "population.uniform_class=local"),
    ),
}
REPLAYED = "fedavg", "fedbuff"
# Workers keep devices' state in files, where the simulator keeps it in the checkpoint.
ON_WORKERS = *_SYNTHETIC["scaffold"], "fleet.workers=1", "fleet.speed=20", "round.window_s=1"

# It has buffers and draws of its own. Its pictures are too small for the spectral convolution to pay.
PICTURES = """import torch
from torch import nn

import fedrig


def model():
    filters = nn.Conv2d(1, 16, 5, padding=2), nn.BatchNorm2d(16), nn.Tanh(), nn.Conv2d(16, 16, 5, padding=2)
    return nn.Sequential(*filters, nn.AvgPool2d(4), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 4))


def data():
    pictures = torch.randint(8, (4, 26, 1, 8, 8)) / 4 - 1
    return {name: (own, own[:, 0, 0, :4].argmax(1)) for name, own in zip("abcd", pictures)}


task = fedrig.Task(model=model, data=data)
"""


def play(request, stop_round=None):
    """Simulates quietly, and returns the exit status. At `stop_round` it is as if Ctrl-C were pressed."""
    with contextlib.redirect_stdout(io.StringIO()):
        return simulate_with(request, [interrupt_after(stop_round)])


def replay(original, out):
    with contextlib.redirect_stdout(io.StringIO()):
        return run_simulated(Request(str(original / "experiment.toml"), out=out), original, port=None)


def arithmetic():
    """Names how this machine rounds. Two machines that give the same name should give the same bits."""
    draws = torch.Generator().manual_seed(0)
    pictures, kernels = torch.randn(10, 16, 8, 8, generator=draws), torch.randn(16, 16, 3, 3, generator=draws)
    rows = pictures.flatten(1)
    results = (
        nn.functional.conv2d(pictures, kernels),
        rows @ rows.T,
        rows.tanh(),
        rows.softmax(1),
        rows.sum(1),
    )
    digest = hashlib.sha256(b"".join(each.numpy().tobytes() for each in results))
    digest.update(np.exp(np.linspace(-5, 5, 999)).tobytes())
    versions = f"torch {torch.__version__}, numpy {np.__version__}"
    processor = f"{platform.system()} {platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return f"{versions}, {processor}, {digest.hexdigest()[:12]}"
