"""Reads the published step times of Raspberry Pis, and fits the shipped classes to them.

steps.csv has a row for each model, with all its weights trained or only its head. The seconds are others'
measurements, as device_profiles/raspberry_pi.toml credits them. The counts are written by `recount.py`.
"""

import csv
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from fedrig.boards.cost_fit import Fit, fit_cost_ns, operator_costs
from fedrig_core.devices.operators.costs import OperatorCosts, total_s
from fedrig_core.devices.operators.trials import Timing
from fedrig_core.devices.operators.work import KINDS, Work

STORED = Path(__file__).with_name("steps.csv")
SMALL_CNN = "femnist_cnn"
# Large models cannot show what calling an operator costs. But on these boards each group of a convolution
# has a cost of its own, as if it were a call, so the two share one.
_CALLS = "groups", "operators"
_TIED = [_CALLS, *((kind,) for kind in KINDS if kind not in _CALLS)]


def read_rows() -> list[dict[str, str]]:
    with STORED.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def timings_of(board: str) -> list[Timing]:
    def work(row: dict[str, str]) -> Work:
        return Work(int(row["batch_size"]), {kind: float(row[kind]) for kind in KINDS})

    return [
        Timing(f"{row['model']} {row['trained']}", work(row), float(step_s))
        for row in read_rows()
        if (step_s := row[f"{board}_s"])
    ]


def model_of(name: str) -> str:
    return name.split()[0]


def family_of(name: str) -> str:
    """Returns `resnet` for `resnet18`, and so on. DeiT is a ViT that was trained in another way."""
    return re.split("[^a-z]", name.replace("deit", "vit"))[0]


def fit_pi4(timings: Sequence[Timing]) -> dict[str, float]:
    return fit_cost_ns(timings, _TIED)


def fit_pi5(timings: Sequence[Timing]) -> dict[str, float]:
    """Returns the Pi 4's costs times one factor, since 13 models are too few to tell the kinds apart.

    A model that is left out of `timings` is left out of the Pi 4's fit too, with all its family.
    """
    absent = {each.model for each in timings_of("pi5")} - {each.model for each in timings}
    families = set(map(family_of, absent))
    cost_ns = fit_pi4([each for each in timings_of("pi4") if family_of(each.model) not in families])
    factor = statistics.median(each.step_s / total_s(cost_ns, each.work) for each in timings)
    return {kind: factor * each for kind, each in cost_ns.items()}


FITS: dict[str, Fit] = {"pi4": fit_pi4, "pi5": fit_pi5}


def fitted_class(board: str) -> OperatorCosts:
    """Returns a class's figures. Its errors are those on an unseen family, as a user's model may well be."""
    return operator_costs(timings_of(board), FITS[board], family_of)
