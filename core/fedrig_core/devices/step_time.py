"""Works out how long one training step takes on each class of device."""

from torch import nn

from fedrig_core.devices.population import BOARD_CLASS, Population
from fedrig_core.devices.profiles import Normal, Timed
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.work import MIN_RELATIVE_WORK, REFERENCE_STEP_FLOPS, flops_per_sample
from fedrig_core.tasks.base import LearningTask

REFERENCE_ROW = "femnist"


class StepTimes:
    """Gives each class's step time: as measured for this task, or else FEMNIST's, scaled by the work."""

    def __init__(
        self, experiment: Experiment, task: LearningTask, module: nn.Module, population: Population
    ) -> None:
        self._training = experiment.training
        self._rows: dict[str, tuple[Normal, bool]] = {}
        self._timed: dict[str, Timed] = {}
        self.is_estimate = False
        for name, device_class in population.classes.items():
            rows = device_class.step_ms
            if name == BOARD_CLASS and not rows:  # real ones, of which no time is intended
                continue
            row = next((row for row in (task.name, task.timed_as, REFERENCE_ROW) if row in rows), None)
            if row is None:
                raise ExperimentError(
                    f"the device class '{name}' has no step time for this task. "
                    f"Give it step_ms.{task.name} or step_ms.{REFERENCE_ROW} in its profile."
                )
            self._rows[name] = rows[row], row not in (task.name, task.timed_as)
            self.is_estimate |= row != task.name
            if row == task.name and (timed := device_class.timed.get(row)):
                if timed.model != (model := experiment.model or next(iter(task.models))):
                    raise ExperimentError(
                        f"the device class '{name}' was timed on the model {timed.model}, not {model}. "
                        "Run 'fedrig profile' on this experiment."
                    )
                self._timed[name] = timed
                self.is_estimate |= timed.batch_size != self._training.batch_size
        is_counted = any(counted for _, counted in self._rows.values())
        self._flops_per_sample = (
            flops_per_sample(module, task.sample_shape, task.sample_dtype) if is_counted else 0.0
        )

    def mean_and_sd_s(self, device_class: str, samples_held: int) -> tuple[float, float]:
        row, counted = self._rows[device_class]
        scale = 1e-3
        if not counted and device_class not in self._timed:
            return row.mean * scale, row.sd * scale
        # The mean batch, so that an epoch's short last batch is not charged as a full one.
        steps = self._training.steps_per_epoch(samples_held)
        batch = self._training.samples_used(samples_held) / steps
        if timed := self._timed.get(device_class):
            step_ms = timed.step_fixed_ms + (row.mean - timed.step_fixed_ms) * batch / timed.batch_size
            scale *= (step_ms + timed.task_fixed_ms / (self._training.epochs * steps)) / row.mean
        else:
            scale *= max(MIN_RELATIVE_WORK, self._flops_per_sample * batch / REFERENCE_STEP_FLOPS)
        return row.mean * scale, row.sd * scale
