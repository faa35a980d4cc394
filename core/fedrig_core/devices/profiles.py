"""Reads device classes and links from the files in `device_profiles/`, and from the user's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from fedrig_core.errors import InputError
from fedrig_core.experiment.ranges import Count, NonNegative, Positive, ProperShare, Words
from fedrig_core.record.events import PHASES, Phases
from fedrig_core.resources import shipped
from fedrig_core.userfiles import Format, Table, read_toml, validate


class Normal(Table):
    """Describes a normal distribution by its mean and standard deviation."""

    mean: Positive
    sd: NonNegative = 0.0


def _number_is_constant(value: Any) -> Any:
    return value if isinstance(value, dict | Normal) else {"mean": value}


Varying = Annotated[Normal, BeforeValidator(_number_is_constant)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=64)]


class Watts(Table):
    """Gives a device's power draw in each phase of a task."""

    download: NonNegative
    training: NonNegative
    upload: NonNegative

    def joules(self, phases: Phases) -> float:
        download_s, training_s, upload_s = phases.in_order
        return self.download * download_s + self.training * training_s + self.upload * upload_s


def _number_is_every_phase(value: Any) -> Any:
    return value if isinstance(value, dict | Watts) else dict.fromkeys(PHASES, value)


class Timed(Table):
    """Records how `fedrig profile` measured a step time, which is that of a full batch."""

    model: str
    batch_size: Count
    step_fixed_ms: NonNegative = 0.0  # the part of a step that does not grow with its batch
    task_fixed_ms: NonNegative = 0.0  # decoding the model and encoding the update


class DeviceClass(Table):
    """Describes a kind of device: its step time for each task, and its links, memory and power."""

    step_ms: dict[str, Varying]
    timed: dict[str, Timed] = Field(default={})
    links: Words = Field(default=[])
    memory_mb: Positive | None = None
    watts: Annotated[Watts | None, BeforeValidator(_number_is_every_phase)] = None

    @model_validator(mode="after")
    def _timed_fits_its_row(self) -> Self:
        for row, timed in self.timed.items():
            if row not in self.step_ms or timed.step_fixed_ms > self.step_ms[row].mean:
                raise ValueError(f"timed.{row} needs a step_ms.{row} of at least its step_fixed_ms")
        return self


class Link(Table):
    """Describes a network link by its rates, set-up time, latency and loss."""

    downlink_mbps: Varying | None = None  # each direction has either a rate or a trace
    uplink_mbps: Varying | None = None
    downlink_trace: str | None = None  # a shipped name, or a file's absolute path
    uplink_trace: str | None = None
    trace_start_s: NonNegative | None = None
    setup_s: NonNegative = 0.0
    latency_ms: NonNegative = 0.0
    loss: ProperShare = 0.0

    @property
    def needs_netem(self) -> bool:
        return self.latency_ms > 0 or self.loss > 0


class Profiles(Table):
    """Holds the device classes and the links that profile files define, by name."""

    format: Format = 1
    classes: dict[Name, DeviceClass] = Field(default={})
    links: dict[Name, Link] = Field(default={})


def read_profiles(path: Path) -> Profiles:
    profiles = validate(Profiles, read_toml(path, Profiles), lambda key: str(path))
    if not profiles.classes and not profiles.links:
        raise InputError(f"{path} defines nothing. Add a [classes.NAME] or a [links.NAME] table.")
    return profiles


def load_profiles(own_files: Sequence[str]) -> Profiles:
    """Loads the shipped profiles, and then the user's, which replace any of the same name."""
    files = [read_profiles(path) for path in (*shipped("device_profiles").values(), *map(Path, own_files))]
    return Profiles(
        classes={name: each for file in files for name, each in file.classes.items()},
        links={name: each for file in files for name, each in file.links.items()},
    )


def default_links() -> list[str]:
    return list(read_profiles(shipped("device_profiles")["flash_links"]).links)
