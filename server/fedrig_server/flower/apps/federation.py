"""Sets up the devices of a Flower app's run, whose model, data and training are known only once it runs."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedrig_core.algorithms import Algorithm
from fedrig_core.devices.planner import Planner
from fedrig_core.devices.population import Population
from fedrig_core.devices.profiles import Normal, load_profiles
from fedrig_core.devices.step_time import REFERENCE_ROW, StepTimes, reference_step_ms
from fedrig_core.devices.task import Payload
from fedrig_core.errors import ExperimentError, suggest
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.weights import Layout, Weights
from fedrig_core.tasks.base import LearningTask
from fedrig_core.user_code.flower_app import app_files
from fedrig_server.federation import Federation
from fedrig_server.flower.stock import check_strategy

REFERENCE_STEP_MS = 20.0  # what the step of the reference row is taken to cost on the workers' cores
_WORK_SPREAD = 100  # how much more than the trial's devices one may have to do, and still meet its outages


class Slowdowns(StepTimes):
    """Treats a task as one step, which lasts the ClientApp's CPU time multiplied by its class's slowdown."""

    def __init__(self, experiment: Experiment, population: Population, typical_cpu_s: float) -> None:
        given, known = experiment.flower.slowdown, load_profiles(experiment.population.profiles).classes
        if unknown := [name for name in given if name not in known]:
            raise ExperimentError(
                f"flower.slowdown.{unknown[0]} is not a device class. {suggest(unknown[0], known)}"
            )
        self.is_estimate, self.estimates = True, {}
        self.typical_cpu_s = typical_cpu_s
        self.factors: dict[str, Normal] = {}
        for name, device_class in population.classes.items():
            if name in given:
                self.factors[name] = Normal(mean=given[name])
            elif row := reference_step_ms(device_class):
                self.factors[name] = Normal(mean=row.mean / REFERENCE_STEP_MS, sd=row.sd / REFERENCE_STEP_MS)
            else:
                raise ExperimentError(
                    f"the device class '{name}' has no step_ms.{REFERENCE_ROW} of the CNN, so it is not "
                    f"known how slowly it runs a Flower app. Set flower.slowdown.{name}."
                )

    def mean_and_sd_s(self, device_class: str, samples_held: int) -> tuple[float, float]:
        factor = self.factors[device_class]
        return factor.mean * self.typical_cpu_s, factor.sd * self.typical_cpu_s


@dataclass(frozen=True)
class AppFederation(Federation):
    """Holds an app's devices, with an empty task, model and algorithm. Its plans are only forecasts."""

    trial_payload: Payload = field(default=Payload(0, 0))
    stated_samples: dict[int, int] = field(default_factory=dict)  # in each device's latest reply

    def samples_used(self, device: int) -> int:
        return self.stated_samples.get(device, 0)

    def class_samples(self) -> dict[str, int]:
        return {}

    def first_payload(self) -> Payload:
        return self.trial_payload

    def _usual_payload(self) -> Payload:
        return self.trial_payload

    def disk_bytes(self, updates: int, versions: int = 0) -> int:
        return 2 * updates * self.trial_payload.upload_bytes

    def after_trial(self, payload: Payload, typical_cpu_s: float) -> "AppFederation":
        slowdowns = Slowdowns(self.experiment, self.population, typical_cpu_s)
        planner = Planner(
            self.experiment, self.population, slowdowns, measures_loss=False, work_spread=_WORK_SPREAD
        )
        return replace(self, trial_payload=payload, step_times=slowdowns, planner=planner)


def assemble_app(experiment: Experiment) -> AppFederation:
    """Runs none of the app's code."""
    app_files(Path(experiment.task))
    if experiment.flower.strategy:
        check_strategy(experiment)
    counts = np.ones(experiment.data.devices, dtype=np.int64)
    population, module = Population(experiment, counts), nn.Identity()
    task = LearningTask("app", {}, (), torch.from_numpy, str, lambda _: counts)
    slowdowns = Slowdowns(experiment, population, typical_cpu_s=1.0)
    planner = Planner(experiment, population, slowdowns, measures_loss=False)
    nothing, algorithm = Weights(torch.empty(0)), Algorithm(experiment)
    return AppFederation(
        experiment, task, module, Layout(module), nothing, None, algorithm, population, slowdowns, planner
    )
