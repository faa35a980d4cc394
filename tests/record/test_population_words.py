"""The sentences that spell out a run's scenario and classes."""

from typing import get_args

import pytest

from fedrig_core.experiment.schema import PopulationSettings
from fedrig_core.record.population_words import describe_population, describe_scenario


def test_every_scenario_has_its_own_words():
    names = get_args(PopulationSettings.model_fields["scenario"].annotation)
    assert len({describe_scenario(name).partition(",")[2] for name in names}) == len(names) == 4


@pytest.mark.parametrize(
    ("profiles", "classes", "are_phones"),
    [([], ["m"], True), ([], ["pi4"], False), (["own.toml"], ["m"], False)],
)
def test_only_the_shipped_phones_are_called_phones(profiles, classes, are_phones):
    sentences = describe_population({"scenario": "U", "profiles": profiles}, classes)
    assert ("phones" in " ".join(sentences)) == are_phones
