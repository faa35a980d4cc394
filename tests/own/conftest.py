import textwrap
import uuid

import pytest

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from tests.own import three_devices
from tests.runs import summary_of

HEAD = """\
import numpy as np
import torch
from torch import nn
import fedrig

X = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
LABELS, VALUES = (X[:, 0] > 0).long(), 3 * X[:, 0] + 1
"""


@pytest.fixture
def simulate(tmp_path):
    """Runs tmp_path's experiment.toml, which by default names the task that `code` defines."""

    def run(code=None, *overrides, experiment='task = "mine.py"'):
        if code is not None:
            (tmp_path / "mine.py").write_text(HEAD + textwrap.dedent(code), encoding="utf-8")
        (tmp_path / "experiment.toml").write_text(experiment, encoding="utf-8")
        out = tmp_path / "runs" / uuid.uuid4().hex
        settings = "rounds=2", "training.learning_rate=0.1", *overrides
        request = Request(str(tmp_path / "experiment.toml"), settings, out)
        with request.blamed():
            assert run_simulated(request) == 0
        return out

    return run


@pytest.fixture
def run(tmp_path):
    """Runs the task of `three_devices` with `model` written into it, and returns the summary."""

    def run(model, *overrides, fleet=three_devices.simulate):
        (tmp_path / "task.py").write_text(three_devices.TASK.format(model))
        (tmp_path / "experiment.toml").write_text(three_devices.EXPERIMENT)
        assert fleet(Request(str(tmp_path / "experiment.toml"), overrides, tmp_path / "run")) == 0
        return summary_of(tmp_path / "run")

    return run
