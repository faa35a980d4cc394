"""Builds each published model, counts its work as a run would, and writes the counts into steps.csv.

It installs the models' libraries into a temporary folder: python -m benchmarks.step_times.recount
"""

import csv
import subprocess
import sys
import tempfile

import uv
from torch import nn

from benchmarks.step_times.published import SMALL_CNN, STORED, read_rows
from fedrig_core.devices.operators.counting import count_work
from fedrig_core.experiment.schema import Training

LIBRARIES = "timm==1.0.32", "torchvision==0.29.2", "fastervit==1.0.0", "einops==0.8.2"


def build(model: str) -> tuple[nn.Module, nn.Module, tuple[int, ...]]:
    """Returns the model, its head, and the shape of a sample."""
    if model == SMALL_CNN:  # LEAF's, without its padding
        layers = nn.Sequential(
            nn.Conv2d(1, 32, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2),
            nn.Flatten(), nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 62),
        )  # fmt: skip
        return layers, layers[-1], (1, 28, 28)
    if model.startswith("faster_vit"):
        import fastervit

        module = fastervit.create_model(model)
        return module, module.head, (3, 224, 224)
    import timm

    module = timm.create_model(model)
    head = module.get_classifier()
    return module, nn.ModuleList(head) if isinstance(head, tuple) else head, (3, 224, 224)


def counts_of(row: dict[str, str]) -> dict[str, str]:
    module, head, sample_shape = build(row["model"])
    if row["trained"] == "head":
        module.requires_grad_(False)
        head.requires_grad_(True)
    work = count_work(module, Training(), sample_shape).step.at(int(row["batch_size"]))
    assert not work.unusual_operators, f"{row['model']} has {work.unusual_operators}, which is not stored"
    return {kind: str(round(count)) for kind, count in work.counts.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = "--quiet", "--no-deps", "--python", sys.executable, "--target", folder
        subprocess.run([uv.find_uv_bin(), "pip", "install", *options, *LIBRARIES], check=True)
        sys.path.append(folder)
        rows = []
        for row in read_rows():
            print(row["model"], row["trained"], flush=True)
            rows.append(row | counts_of(row))
    with STORED.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
