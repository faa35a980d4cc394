"""Reads device classes and links from the files in `device_profiles/`, and from the user's own."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from fedrig_core.devices.operators.costs import OperatorCosts
from fedrig_core.errors import InputError, suggest
from fedrig_core.experiment.choices import Choice, names_a_file
from fedrig_core.experiment.ranges import Count, NonNegative, Positive, ProperShare, Words
from fedrig_core.links.generator import GENERATED
from fedrig_core.record.events import PHASES, Phases
from fedrig_core.resources import shipped
from fedrig_core.userfiles import Format, Table, anchored, read_toml, validate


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
    """Describes a kind of device: its step times or operators' costs, and its links, memory and power."""

    step_ms: dict[str, Varying] = Field(default={})
    timed: dict[str, Timed] = Field(default={})
    operators: OperatorCosts | None = None
    links: Words = Field(default=[])
    memory_mb: Positive | None = None
    watts: Annotated[Watts | None, BeforeValidator(_number_is_every_phase)] = None

    @model_validator(mode="after")
    def _has_a_speed(self) -> Self:
        if "step_ms" not in self.model_fields_set and self.operators is None:
            raise ValueError("it has no speed. Add a line `step_ms.TASK = ...`, or a table `operators`")
        return self

    @model_validator(mode="after")
    def _timed_fits_its_row(self) -> Self:
        for row, timed in self.timed.items():
            if row not in self.step_ms or timed.step_fixed_ms > self.step_ms[row].mean:
                raise ValueError(f"timed.{row} needs a step_ms.{row} of at least its step_fixed_ms")
        return self


def _is_shipped_or_a_path(name: str) -> str:
    if not names_a_file(name) and name not in GENERATED:
        raise ValueError(
            f"no shipped trace has that name. {suggest(name, GENERATED)} "
            "For a file of your own, give its path, such as ./mine.csv"
        )
    return name


TraceName = Annotated[Choice, AfterValidator(_is_shipped_or_a_path)]


class Link(Table):
    """Describes a network link by its rates, set-up time, latency and loss."""

    downlink_mbps: Varying | None = None
    uplink_mbps: Varying | None = None
    downlink_trace: TraceName | None = None  # `read_profiles` makes a file's path absolute
    uplink_trace: TraceName | None = None
    trace_start_s: NonNegative | None = None
    setup_s: NonNegative = 0.0
    latency_ms: NonNegative = 0.0
    loss: ProperShare = 0.0

    @property
    def has_latency_or_loss(self) -> bool:
        return self.latency_ms > 0 or self.loss > 0

    @property
    def trace_files(self) -> dict[str, str]:
        """The path in each key that names a trace file, and not a shipped trace."""
        named = {"downlink_trace": self.downlink_trace, "uplink_trace": self.uplink_trace}
        return {key: name for key, name in named.items() if name and names_a_file(name)}

    @model_validator(mode="after")
    def _has_a_rate_or_a_trace(self) -> Self:
        for direction, rate, trace in (
            ("downlink", self.downlink_mbps, self.downlink_trace),
            ("uplink", self.uplink_mbps, self.uplink_trace),
        ):
            if rate and trace:
                raise ValueError(f"it has both {direction}_mbps and {direction}_trace. Remove one")
            if not rate and not trace:
                raise ValueError(
                    f"it has no {direction}. Add a line `{direction}_mbps = ...` or `{direction}_trace = ...`"
                )
        if self.trace_start_s is not None and not (self.downlink_trace or self.uplink_trace):
            raise ValueError("trace_start_s is a place in a trace, and this link follows none. Remove it")
        return self

    @property
    def is_plain(self) -> bool:
        """Whether a transfer that has the link to itself takes `setup_s` and its bytes over one rate."""
        return not (self.downlink_trace or self.uplink_trace or self.has_latency_or_loss)

    @property
    def round_trip_s(self) -> float:
        return 2 * self.latency_ms / 1e3


class Profiles(Table):
    """Holds the device classes and the links that profile files define, by name."""

    format: Format = 1
    classes: dict[Name, DeviceClass] = Field(default={})
    links: dict[Name, Link] = Field(default={})


def read_profiles(path: Path) -> Profiles:
    profiles = validate(Profiles, read_toml(path, Profiles), lambda key: str(path))
    if not profiles.classes and not profiles.links:
        raise InputError(f"{path} defines nothing. Add a [classes.NAME] or a [links.NAME] table.")
    links = {name: _with_absolute_paths(link, name, path) for name, link in profiles.links.items()}
    return profiles.model_copy(update={"links": links})


def _with_absolute_paths(link: Link, name: str, profile: Path) -> Link:
    files = {key: anchored(file, profile.parent.absolute()) for key, file in link.trace_files.items()}
    for key, file in files.items():
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            raise InputError(
                f"{profile}: links.{name}.{key} names {file}, and there is no such file. "
                "A trace's path starts from the profile's folder."
            )
    return link.model_copy(update=files) if files else link


def copy_profiles(source: Path, target: Path) -> None:
    """Copies a profile file, and beside it the trace files that it names. A copy's copy is the same."""
    links = read_profiles(source).links
    if not any(link.trace_files for link in links.values()):
        shutil.copyfile(source, target)
        return
    values, copies = read_toml(source, Profiles), dict[str, str]()
    for name, link in links.items():
        for key, file in link.trace_files.items():
            if file not in copies:
                copies[file] = f"{target.stem}-trace-{len(copies) + 1}.csv"
                shutil.copyfile(file, target.with_name(copies[file]))
            values["links"][name][key] = copies[file]
    target.write_bytes(tomli_w.dumps(values).encode())


def load_profiles(own_files: Sequence[str]) -> Profiles:
    """Loads the shipped profiles, and then the user's, which replace any of the same name."""
    files = [read_profiles(path) for path in (*shipped("device_profiles").values(), *map(Path, own_files))]
    return Profiles(
        classes={name: each for file in files for name, each in file.classes.items()},
        links={name: each for file in files for name, each in file.links.items()},
    )


def default_links() -> list[str]:
    return list(read_profiles(shipped("device_profiles")["flash_links"]).links)
