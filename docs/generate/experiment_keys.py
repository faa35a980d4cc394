"""Writes the reference of an experiment's keys."""

from docs.generate.keys import KeyReference
from docs.generate.markdown import document, table
from fedrig_core.experiment.built_in import ALGORITHM_TRAITS, TASK_MODELS
from fedrig_core.experiment.choices import PART_WORDS
from fedrig_core.experiment.schema import Experiment

_OPENING = """
An experiment is one TOML file, in which only `task` is required. A key such as `round.select` is written as
`select` under `[round]`, or as `--set round.select=10` on the command line.
[A guide](../guides/experiments.md) introduces the file, and [Compatibility](compatibility.md)
lists the keys that cannot go together.

A key that ends in `_s` is in seconds of device time. A path starts from the experiment file's folder.
"""
_GUIDES = {
    "data": "[Data](../guides/data.md)",
    "table": "[Your own CSV file](../guides/csv.md)",
    "algorithm": "[Algorithms](../concepts/algorithms.md) and [Submodels](../guides/submodels.md)",
    "round": "[Rounds](../concepts/rounds.md) and [Remedies](../concepts/remedies.md)",
    "population": "[Devices](../guides/devices.md) and [Availability traces](../guides/traces.md)",
    "bottlenecks": "[Networks](../guides/networks.md)",
    "compression": "[Remedies](../concepts/remedies.md)",
    "base": "[Train part of a model](../guides/submodels.md#count-the-download-of-a-frozen-base)",
    "privacy": "[Privacy](../guides/privacy.md)",
    "fleet": "[Fleets](../concepts/fleets.md)",
    "flower": "[Flower apps](../guides/flower-app.md)",
}


def page() -> str:
    parts = {"algorithm.name": tuple(ALGORITHM_TRAITS), **PART_WORDS}
    models = [(f"`{task}`", ", ".join(f"`{each}`" for each in names)) for task, names in TASK_MODELS.items()]
    reference = KeyReference(
        choices={key: (*words, "FILE.py:Name") for key, words in parts.items()},
        additions={key: f"See also {links}." for key, links in _GUIDES.items()}
        | {"model": table(("Built-in workload", "Its models"), models)},
    )
    source = "the schemas in `core/fedrig_core/experiment/`"
    return document("Experiment keys", source, _OPENING, "## Top level", *reference.blocks(Experiment, 3))
