"""Reads and checks a study file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from fedrig.studies.records import SCENARIOS, Design
from fedrig_core.errors import InputError
from fedrig_core.experiment.ranges import Count, Words
from fedrig_core.loading.files import locate
from fedrig_core.userfiles import Format, Table, read_toml, validate

MOST_FACTORS = 1000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _each_once(values: list[Any]) -> list[Any]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"it names {repeated[0]} twice")
    return values


def _known_scenarios(names: list[str]) -> list[str]:
    if unknown := [name for name in names if name.upper() not in SCENARIOS]:
        raise ValueError(f"'{unknown[0]}' is not a scenario. Choose from: {', '.join(SCENARIOS)}")
    return _each_once([name.upper() for name in names])


def _seeds(value: Any) -> Any:
    if not isinstance(value, list) or any(isinstance(each, bool) for each in value):
        raise ValueError("it should list the seeds, such as [1, 2, 3]")
    return value


Names = Annotated[Words, Field(min_length=1), AfterValidator(_each_once)]
Scenarios = Annotated[Words, Field(min_length=1), AfterValidator(_known_scenarios)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Seeds = Annotated[list[Seed], BeforeValidator(_seeds), Field(min_length=1), AfterValidator(_each_once)]


class Factor(Table):
    """Describes what a study varies: the values of one key, or named levels that each set several keys."""

    key: str | None = None
    """The experiment key that this factor varies. The default is the factor's name."""
    values: Annotated[list[Any], BeforeValidator(_listed), Field(min_length=1)] | None = None
    """The values to give that key. `{ times = 1.5 }` is that multiple of the experiment's own value, and
    `{ times = 0.5, of = "round.select" }` is a multiple of another key's. A multiple starts from the
    experiment with `set` and `--set` applied, and never from another factor's level. Whole numbers stay
    whole, rounded half up, and those that round alike are one level."""
    levels: Annotated[dict[str, dict[str, Any]], Field(min_length=1)] | None = None
    """Named levels, in place of `key` and `values`. Each level sets any experiment keys, and may have a
    `tune` table, which adds keys to the shared grid or replaces their values. A mix or a deadline schedule is
    replaced whole. Setting one entry of `algorithm.options` or of a `[flower]` table keeps the other
    entries."""
    set: dict[str, Any] = Field(default={})
    """Experiment keys that go with each of this factor's levels, such as the algorithm that `algorithm.mu` is
    for."""
    scenarios: Scenarios | None = None
    """Under the design `one_at_a_time`, the only scenarios in which this factor varies."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if (self.values is None) == (self.levels is None) or (self.levels and self.key):
            raise ValueError("give it either a key and its values, or named levels")
        return self


def _named_factors(written: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each factor under its dotted name. TOML reads `round.select = [10, 50]` as a table `round`."""
    for name, value in written.items():
        if not isinstance(value, dict):
            yield prefix + name, {"values": value}
        elif value and not {key.lower() for key in value} & set(Factor.model_fields):
            yield from _named_factors(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


class QuickForm(Table):
    """Holds the `[quick]` table, whose keys replace the study's own under `--quick`."""

    experiments: Names | None = None
    """Replaces the study's `experiments`."""
    seeds: Seeds | None = None
    """Replaces the study's `seeds`."""
    samples: Count | None = None
    """Replaces the study's `samples`."""
    set: dict[str, Any] = Field(default={})
    """More experiment keys for every run, on top of the study's `set`."""


class Tune(Table):
    """Holds the `[tune]` table: its seeds, and all its other keys as the grid that every arm shares."""

    seeds: Seeds
    """The seeds of the tuning runs. None of them may be one of the study's own seeds."""
    grid: dict[str, Any]
    """Every other key in `[tune]` is an experiment key with the values to try, such as
    `training.learning_rate = [0.01, 0.1]`. A multiple such as `{ times = 3 }` starts from the arm's own
    value. A key that a level sets is not tuned for that arm, unless the level's own `tune` table has it. A
    key that has no effect on an arm is left out of its grid, with a warning. The seed, the scenario, `rounds`
    and `max_device_time_s` cannot be tuned."""


class Study(Table):
    """Holds the keys of a study file, and checks that they suit its design."""

    format: Format = 1
    """The version of this file format."""
    title: str | None = None
    """The report's title. The default is the file's name."""
    experiments: Names
    """Presets or experiment files. Each gets the whole design. A path starts from the study file's folder."""
    design: Design = "one_at_a_time"
    """Which combinations of the factors' levels are run. `one_at_a_time` runs each level alone, `grid` runs
    every combination, and `random` draws `samples` combinations."""
    samples: Count | None = None
    """How many combinations a random design draws. They are all different, and a larger number begins with
    the same ones."""
    seeds: Seeds | None = None
    """Each combination runs with each of these seeds. The default is the experiment's own seed."""
    scenarios: Scenarios | None = None
    """Each combination runs under each of these scenarios: U (uniform), DH (device heterogeneity), BH
    (behaviour heterogeneity) or H (both). The default is the experiment's own scenario."""
    target_accuracy: Annotated[float, Field(gt=0, le=1)] | None = None
    """The report gives the time that each arm takes to reach this accuracy. The default is 90% of the
    mean accuracy under scenario U with no factor changed, whichever scenario the arm is in."""
    last_rounds: Count = 1
    """A run's score is the mean of its evaluations in this many last rounds."""
    set: dict[str, Any] = Field(default={})
    """Experiment keys for every run. `--set` overrides these, and a factor's level overrides both, with a
    warning. The value `"none"` unsets a key."""
    factors: dict[str, Factor] = Field(default={})
    """What the study varies. `KEY = [VALUES]` under `[factors]` is short for a table with just those
    `values`. No factor can set the seed or the scenario. In a grid or a random design, no two factors can
    give one key different values. An unknown key in a factor or in a tuning grid is refused at once."""
    tune: Tune | None = None
    """Tunes each arm, the baseline too, before it runs with the study's seeds. Settings are scored as
    `last_rounds` says, or over fewer rounds in a short first run. Of equal ones the first in the grid wins.
    If every setting that remains diverges or fails, those that were dropped as hopeless are tried after all.
    """
    quick: QuickForm | None = None
    """What `fedrig sweep --quick` changes."""

    @field_validator("tune", mode="before")
    @classmethod
    def _gather_grid(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        grid = {key: value for key, value in written.items() if key.lower() != "seeds"}
        if len(grid) == len(written):
            raise ValueError("it needs seeds that are none of the study's own, such as seeds = [101, 102]")
        return {"grid": grid} | {key.lower(): value for key, value in written.items() if key not in grid}

    @field_validator("factors", mode="before")
    @classmethod
    def _expand_short_forms(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        factors = list(_named_factors(written))
        if len(factors) > MOST_FACTORS:
            raise ValueError(f"it has {len(factors):,} factors, and the limit is {MOST_FACTORS:,}")
        _each_once([name for name, _ in factors])
        return dict(factors)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        is_random = self.design == "random"
        if is_random and (self.samples is None or not self.factors):
            raise ValueError('design = "random" needs [factors], and samples: how many combinations to draw')
        if not is_random and (self.samples or (self.quick and self.quick.samples)):
            raise ValueError('samples is for design = "random"')
        for name, factor in self.factors.items():
            if factor.scenarios and self.design != "one_at_a_time":
                raise ValueError(f'factors.{name}.scenarios is for design = "one_at_a_time"')
            if factor.scenarios and not set(factor.scenarios) <= set(self.scenarios or ()):
                raise ValueError(f"factors.{name}.scenarios names one that the study's scenarios lack")
        return self


@dataclass(frozen=True)
class StudyFile:
    """Holds a loaded study, with its name and the place that it came from."""

    study: Study
    name: str
    folder: Path  # where its relative paths start
    origin: str  # how messages name it
    quick_set: dict[str, Any]


def load_study(source: str, quick: bool = False, only: tuple[str, ...] = ()) -> StudyFile:
    """Loads a study from a preset's name or a path. `only` picks among its experiments."""
    path, origin = locate(source, "experiments/studies", "a study file")
    values = read_toml(path, Study)
    if "task" in values and "experiments" not in values:
        raise InputError(f'{origin} is an experiment. A study names it, as in experiments = ["{path.name}"].')
    study = validate(Study, values, lambda key: origin)
    changes: dict[str, Any] = {}
    if quick:
        if study.quick is None:
            raise InputError(f"{origin} has no quick form. Add a [quick] table, or leave --quick out.")
        changes = study.quick.model_dump(exclude={"set"}, exclude_none=True)
        changes["title"] = study.title and f"{study.title}, in its quick form"
    if unknown := [name for name in only if name not in study.experiments]:
        raise InputError(f"--only {unknown[0]}: {origin} has {', '.join(study.experiments)}.")
    if only:
        changes["experiments"] = list(dict.fromkeys(only))
    quick_set = study.quick.set if quick and study.quick else {}
    name = f"{path.stem}-quick" if quick else path.stem
    return StudyFile(study.model_copy(update=changes), name, path.parent, origin, quick_set)
