"""`initial_weights` for a model whose layers share a weight."""

import pytest
import safetensors.torch
import torch
from torch import nn

from fedrig import InputError

MODEL = """
def model():
    layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))
    layers[1].weight = {tie}
    return layers.requires_grad_(False).append(nn.Linear(2, 2))
"""
TASK = "task = fedrig.Task(model=model, data=lambda: (X, LABELS), initial_weights={name!r})"
SAME, TRANSPOSED, UNTIED = "layers[0].weight", "nn.Parameter(layers[0].weight.t())", "layers[1].weight"


def built(tie):
    names = {"nn": nn}
    exec(MODEL.format(tie=tie), names)
    return names["model"]()


def save_whole(model, path):
    torch.save(model.state_dict(), path)


def save_without_the_second(model, path):
    torch.save({key: value for key, value in model.state_dict().items() if key != "1.weight"}, path)


@pytest.mark.parametrize(
    ("tie", "name", "save"),
    [
        (SAME, "w.safetensors", safetensors.torch.save_model),
        (SAME, "w.pt", save_whole),
        (TRANSPOSED, "w.pt", save_without_the_second),
    ],
)
def test_a_shared_weight_may_be_saved_once_or_under_each_name(simulate, tmp_path, tie, name, save):
    start = built(tie)
    save(start, str(tmp_path / name))
    folder = simulate(MODEL.format(tie=tie) + TASK.format(name=name))
    found = safetensors.torch.load_file(folder / "model.safetensors")
    for key in ("0.weight", "1.weight", "1.bias"):
        assert torch.equal(found[key], start.state_dict()[key])


def test_a_missing_weight_that_is_not_tied_is_still_refused(simulate, tmp_path):
    safetensors.torch.save_model(built(SAME), str(tmp_path / "w.safetensors"))
    with pytest.raises(InputError, match=r'(?s)Missing key.*"1\.weight"'):
        simulate(MODEL.format(tie=UNTIED) + TASK.format(name="w.safetensors"))
