"""Expands a study file into its plan, and into a `RunSpec` for each run."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

from fedrig.studies import settings, tuning_grids
from fedrig.studies.definition import Study, StudyFile
from fedrig.studies.execution import RunSpec
from fedrig.studies.ignored import IgnoredInStudy
from fedrig.studies.inputs import Inputs, refused_id, run_id, runs_users_code
from fedrig.studies.own_copy import save_study
from fedrig.studies.records import Plan, Trial, Tuning, level_names
from fedrig.studies.settings import Settings
from fedrig.studies.studied_experiment import StudiedExperiment
from fedrig.studies.tuning import Arm
from fedrig.studies.tuning_warnings import unequal_tuning_warnings
from fedrig_core import seeds
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import Experiment, UncheckedExperiment
from fedrig_core.loading.features import Platform
from fedrig_core.loading.files import lies_in, overlap, without_folders
from fedrig_core.loading.ignored_keys import why_ignored
from fedrig_core.loading.resolve import resolve
from fedrig_core.loading.run_setup import RunSetup
from fedrig_core.userfiles import validate

MOST_TRIALS = 200_000
Levels = Mapping[str, Mapping[str, Settings]]  # by factor, then by label
Choices = Mapping[tuple[object, ...], Settings]  # the tuned settings, by `_arm_key`


@dataclass
class PlannedStudy:
    """Holds a study's plan, the runs that it needs, those that were refused, and notes for the user."""

    plan: Plan
    specs: dict[str, RunSpec] = field(default_factory=dict)  # by run id
    refusals: dict[str, str] = field(default_factory=dict)  # why a run's keys contradict each other
    warnings: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    arms: list[Arm] = field(default_factory=list)  # that are still to be tuned
    with_choices: Callable[[list[Tuning]], "PlannedStudy"] = field(init=False)  # plans the tuned runs
    save_copy: Callable[[Path], None] = field(init=False)  # into the study's folder


def lay_out(file: StudyFile, overrides: Sequence[str] = (), on: str = "sim") -> PlannedStudy:
    """Plans a study. It checks all that can be checked before a run starts, and prepares the data."""
    study, inputs = file.study, Inputs()
    planners, trials = [], 0
    for name in study.experiments:
        planners.append(_ExperimentPlanner(file, name, overrides, inputs, on))
        if (trials := trials + planners[-1].count_trials()) > MOST_TRIALS:
            raise InputError(
                f"{file.origin}: the design has at least {min(trials, 10**18):,} runs, and the limit is "
                f'{MOST_TRIALS:,}. Use fewer levels or seeds, or design = "random".'
            )

    def planned(tuning: list[Tuning]) -> PlannedStudy:
        plan = Plan(
            title=study.title or file.name,
            design=study.design,
            on=on,
            target_accuracy=study.target_accuracy,
            last_rounds=study.last_rounds,
            factors={},
            settings={},
            trials=[],
            tuning=tuning,
        )
        work = PlannedStudy(plan)
        choices = {_arm_key(each): each.chosen or {} for each in tuning}
        for planner in planners:
            planner.add_to(work, choices)
        return work

    arms = [arm for planner in planners for arm in planner.arms()]
    # Until tuning ends, each arm's first setting stands in, so that the runs can be checked and counted.
    work = planned([replace(arm.record, chosen=arm.candidates[0]) for arm in arms])
    if arms:
        # No stored result may pass for that of a run whose settings are still open.
        pending = [replace(trial, run_id=f"untuned-{trial.run_id}") for trial in work.plan.trials]
        work.plan = replace(work.plan, trials=pending, tuning=[arm.record for arm in arms])
        work.warnings |= {*unequal_tuning_warnings(work.plan.tuning)}
    work.arms, work.with_choices = arms, planned
    work.save_copy = partial(save_study, file, overrides, work.specs.values())
    return work


def _arm_key(arm: Tuning | Trial) -> tuple[object, ...]:
    return arm.experiment, arm.scenario, *arm.levels.items()


class _ExperimentPlanner(StudiedExperiment):
    """Plans the trials of one of a study's experiments."""

    def __init__(self, file: StudyFile, name: str, overrides: Sequence[str], inputs: Inputs, on: str) -> None:
        super().__init__(file, name, overrides)
        self._inputs, self._on = inputs, on
        self._devices: dict[str, int] = {}  # by task
        self._scenarios = self._study.scenarios or [self._base.population.scenario]

    def count_trials(self) -> int:
        """Counts the trials without listing them. The baseline of a grid is not counted."""
        study, levels = self._study, self._levels
        if study.design == "one_at_a_time" or not levels:
            places = sum(1 for _ in _places(study, levels, self._scenarios))
        else:
            places = _count_combinations(study, levels) * len(self._scenarios)
        return places * len(study.seeds or [0])

    def arms(self) -> list[Arm]:
        """Returns what each scenario and set of levels will try in tuning, after checking every setting."""
        if (tune := self._study.tune) is None:
            if self._grids:
                raise InputError(f"{self._where}: a level's grid needs a [tune] table that lists its seeds.")
            return []
        if shared := sorted(set(tune.seeds) & set(self._study.seeds or [self._base.seed])):
            raise InputError(
                f"{self._where}: tune.seeds has {shared[0]}, which is also a seed of the study. Settings "
                "would then be scored on the runs that chose them. Give [tune] seeds of its own."
            )
        if not (grid := tuning_grids.read_grid(tune.grid, self._where)) and not self._grids:
            raise InputError(f"{self._where}: [tune] has no key to tune, such as training.learning_rate.")
        self._warnings |= {
            f"--set {flag} is only a starting point wherever {key} is tuned."
            for flag, key in product(
                self._flag_keys, {key for each in (grid, *self._grids.values()) for key in each}
            )
            if lies_in(flag, key)
        }
        found = (
            self._arm(*place, tune.seeds, grid)
            for place in _places(self._study, self._levels, self._scenarios)
        )
        return [arm for arm in found if arm]

    def _arm(
        self, scenario: str, levels: dict[str, str], seeds: list[int], shared: tuning_grids.Grid
    ) -> Arm | None:
        """Returns None for an arm whose own keys contradict each other. Its trials are refused later."""
        record = Tuning(
            experiment=self._name, scenario=scenario, levels=levels, seeds=seeds, grid={}, idle={}
        )
        where, fixed = f"{self._where}, tuning {record.name}", self._changes(scenario, seeds[0], levels)

        def experiment_with(tried: Settings, kind: type[Experiment] = Experiment) -> Experiment:
            values = settings.changed(self._values, fixed | tried, self._file.folder, where)
            return validate(kind, values, lambda key: "")

        def spec(tried: Settings, seed: int, share: float) -> RunSpec:
            experiment = experiment_with(tried := tried | {"seed": seed})
            if share < 1:
                rounds, budget_s = resolve(experiment).rounds, experiment.max_device_time_s
                length = {
                    "rounds": math.ceil(rounds * share),
                    "max_device_time_s": budget_s and budget_s * share,
                }
                experiment = experiment_with(tried | length)
            return self._spec(experiment)

        def refusal(tried: Settings) -> str | None:
            try:
                spec(tried, seeds[0], 1)
            except InputError as error:
                return str(error).removeprefix(": ")
            return None

        try:
            untuned = experiment_with({}, UncheckedExperiment)
        except InputError:
            return None
        own = [self._grids[level] for level in levels.items() if level in self._grids]
        grid = tuning_grids.grid_of_arm(shared, own, fixed, untuned, where)
        candidates = tuning_grids.combinations_of(grid)
        for tried in candidates:
            if reason := refusal(tried):
                if reason == refusal({}):
                    return None
                raise InputError(
                    f"{where}, with {settings.label(tried)}: {reason} A key that suits only some arms "
                    "belongs in those levels' own grids."
                )
        if untuned.fleet.timing_only:
            raise InputError(f"{where}: a run with fleet.timing_only has no score to tune.")
        setups = [self._setup(experiment_with(tried)) for tried in candidates]
        idle = tuning_grids.idle_keys(grid, [partial(why_ignored, setup) for setup in setups])
        grid = {key: values for key, values in grid.items() if key not in idle}
        return Arm(replace(record, grid=grid, idle=idle), tuning_grids.combinations_of(grid), spec)

    def _changes(self, scenario: str, seed: int, levels: Mapping[str, str]) -> Settings:
        changes: Settings = {"seed": seed, "population.scenario": scenario}
        for factor, label in levels.items():
            changes |= self._levels[factor][label]
        return changes

    def _setup(self, experiment: Experiment) -> RunSetup:
        platform: Platform = "simulator" if self._on == "sim" else "network"
        return RunSetup(self._with_devices(experiment), platform)

    def _spec(self, experiment: Experiment) -> RunSpec:
        digest = self._inputs.digest(experiment)
        written = experiment.model_dump(exclude_unset=True, exclude_none=True)
        return RunSpec(
            run_id(experiment, digest, self._on), written, digest, self._on, runs_users_code(experiment)
        )

    def add_to(self, work: PlannedStudy, choices: Choices) -> None:
        study, plan = self._study, work.plan
        if study.design != "one_at_a_time":
            self._check_no_factor_undoes_another()
        plan.factors[self._name] = {factor: list(levels) for factor, levels in self._levels.items()}
        places = list(_places(study, self._levels, self._scenarios))
        first, ignored = len(plan.trials), IgnoredInStudy(self._levels, self._preset_values)
        # Seed by seed, so that a study that is cut short still covers the whole design.
        for seed, (scenario, levels) in product(study.seeds or [self._base.seed], places):
            trial = Trial("", self._name, scenario, seed, levels)
            changes = self._changes(scenario, seed, levels) | choices.get(_arm_key(trial), {})
            values = settings.changed(self._values, changes, self._file.folder, self._where)
            identity, experiment = self._add_run(work, values)
            plan.trials.append(replace(trial, run_id=identity))
            if experiment is not None:
                ignored.add(self._setup(experiment), levels)
        self._check_each_level_can_run(plan.trials[first:], work.refusals)
        whole = resolve(self._base).model_dump(mode="json", exclude_none=True)
        plan.settings[self._name] = without_folders(whole)
        work.warnings |= {*self._warnings, *ignored.warnings(self._name)}
        work.remarks += ignored.remarks(self._name)

    def _with_devices(self, experiment: Experiment) -> Experiment:
        """Fills in `data.devices` from the user's own data, where the experiment does not set it."""
        if experiment.knows_devices:
            return experiment
        if experiment.task not in self._devices:
            self._devices[experiment.task] = resolve(experiment).data.devices
        data = experiment.data.model_copy(update={"devices": self._devices[experiment.task]})
        return experiment.model_copy(update={"data": data})

    def _add_run(self, work: PlannedStudy, values: dict[str, Any]) -> tuple[str, Experiment | None]:
        """Returns the run's id, and its experiment unless that is refused."""
        try:
            experiment = validate(Experiment, values, lambda key: "")
            spec = self._spec(experiment)
        except InputError as error:
            if not work.plan.trials or work.plan.trials[-1].experiment != self._name:  # the baseline
                raise InputError(f"{self._where}: {str(error).removeprefix(': ')}") from error
            work.refusals[refused_id(values)] = str(error).removeprefix(": ")
            return refused_id(values), None
        work.specs.setdefault(spec.run_id, spec)
        return spec.run_id, experiment

    def _check_each_level_can_run(self, trials: Sequence[Trial], refusals: Mapping[str, str]) -> None:
        """Refuses a level that no trial can run. A level may clash with only some of the others."""

        def marks(trial: Trial) -> list[str]:
            return [*level_names(trial.levels), f"{trial.scenario}"]

        possible = {mark for trial in trials if trial.run_id not in refusals for mark in marks(trial)}
        for trial in trials:
            if never := [mark for mark in marks(trial) if mark not in possible]:
                raise InputError(f"{self._where}, with {never[0]}: {refusals[trial.run_id]}")

    def _check_no_factor_undoes_another(self) -> None:
        """Refuses two factors that set one key, as a run would be labelled with a level that it lacks."""
        pairs = {factor: _two_values_a_key(levels) for factor, levels in self._levels.items()}
        for one, other in combinations(pairs, 2):
            for first, second in product(pairs[one], pairs[other]):
                if first != second and overlap(first[0], second[0]):
                    raise InputError(
                        f"{self._where}: the factors {one} and {other} both set {first[0]}, so one would "
                        "undo the other. Leave it to one of them, or make them one factor with named levels."
                    )


def _two_values_a_key(levels: Mapping[str, Settings]) -> list[tuple[str, Any]]:
    """Returns the keys that a factor sets, each with up to two values, which is enough to find a clash."""
    found: dict[str, list[Any]] = {}
    for key, value in (pair for changes in levels.values() for pair in changes.items()):
        if len(values := found.setdefault(key, [])) < 2 and value not in values:
            values.append(value)
    return [(key, value) for key, values in found.items() for value in values]


def _places(study: Study, levels: Levels, scenarios: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each point of the design as a scenario and a level for each factor. The baseline comes first."""
    yield "U", {}
    if study.design == "one_at_a_time" or not levels:
        yield from ((scenario, {}) for scenario in scenarios if scenario != "U")
        for factor, labels in levels.items():
            for label, scenario in product(labels, study.factors[factor].scenarios or scenarios):
                yield scenario, {factor: label}
        return
    count = _count_combinations(study, levels)
    is_whole = count == math.prod(map(len, levels.values()))
    for combination in product(*levels.values()) if is_whole else _drawn(levels, count):
        for scenario in scenarios:
            yield scenario, dict(zip(levels, combination, strict=True))


def _count_combinations(study: Study, levels: Levels) -> int:
    whole = math.prod(map(len, levels.values()))
    return min(whole, study.samples or whole)


def _drawn(levels: Levels, count: int) -> list[tuple[str, ...]]:
    """Draws `count` different combinations. A larger count begins with the same ones, so a study can grow."""
    found: dict[tuple[str, ...], None] = {}
    draw, listed = 0, {factor: list(labels) for factor, labels in levels.items()}
    while len(found) < count:
        draw += 1
        bits = {factor: seeds.draw_bits(0, f"level of {factor}", draw) for factor in levels}
        found[tuple(labels[bits[factor] % len(labels)] for factor, labels in listed.items())] = None
    return list(found)
