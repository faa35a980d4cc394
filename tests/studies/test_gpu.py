"""A sweep's simulations stay on the CPU unless the study asks for a GPU."""

import pytest
import torch

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig_core.loading.files import load_experiment


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_run_looks_for_a_gpu_only_if_asked(tmp_path, monkeypatch, is_asked):
    def open_the_gpu():
        opened.append(True)
        raise RuntimeError("this machine has none")

    opened = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", open_the_gpu)
    (tmp_path / "study.toml").write_text('experiments = "demo"\nscenarios = ["U"]')
    keys = ["model=logistic", "rounds=1", *["fleet.gpu=true"] * is_asked]
    (spec,) = lay_out(load_study(str(tmp_path / "study.toml")), keys).specs.values()
    result = execute_run(spec, tmp_path, keep=True)
    assert bool(opened) == is_asked
    assert load_experiment(str(tmp_path / spec.run_id / "experiment.toml")).fleet.gpu == is_asked
    assert is_asked or result.status == "finished"
