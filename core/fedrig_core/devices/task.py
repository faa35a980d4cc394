"""Describes a task, which is one device's part in one round: what it is meant to take, and how it went."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from fedrig_core.devices.outages import NO_OUTAGES, Outages
from fedrig_core.devices.profiles import Link
from fedrig_core.devices.route import Route
from fedrig_core.learning.training import Job
from fedrig_core.links.delivery import Delivery
from fedrig_core.record.events import PHASES, CpuUse, LinkCheck, PhaseName, Phases, StageName


@dataclass(frozen=True, slots=True)
class Payload:
    """The bytes of arrays that a task moves."""

    download_bytes: int
    upload_bytes: int

    @property
    def in_order(self) -> tuple[int, int]:
        return self.download_bytes, self.upload_bytes


class Transfers(NamedTuple):
    """How the network model has a task's transfers go, to their ends even if the task is stopped."""

    download: Delivery
    upload: Delivery
    unshared: Phases | None = None  # what the task would take without the bottlenecks, if there are any
    bottleneck: str | None = None  # the one that held it back longest

    def outages_met(self, outages: Outages) -> Outages:
        """Lists the outages for twice the task's length, since it may take longer on a worker."""
        return outages.listed_until(2 * self.upload.end_s)

    def phases(self, training_s: float, outages: Outages) -> Phases:
        """Returns the task's online times."""
        outages = outages.listed_until(self.upload.end_s)
        upload_s = outages.online_s(self.upload.end_s) - outages.online_s(self.upload.start_s)
        return Phases(outages.online_s(self.download.end_s), training_s, upload_s)


class Origin(NamedTuple):
    """The round, the time and the version of the model from which a task starts."""

    round_number: int
    start_s: float
    model_version: int


class Stage(NamedTuple):
    """The stage of secure aggregation that some tasks belong to."""

    name: StageName
    number: int  # within its round, from 1
    deadline_s: float | None
    work_s: float  # the device time that its cryptography takes
    cpu_s: float  # what that should cost a worker

    @property
    def trains(self) -> bool:
        return self.name == "masked_update"


# Only the planner changes a task, and nothing changes a report. Freezing them would slow the simulator.
@dataclass(slots=True)
class Task:
    """One device's download, training and upload, with the times that they are meant to take."""

    id: str
    job: Job
    model_version: int  # the number of successful rounds behind the model it starts from
    start_s: float
    full_steps: int
    work_steps: float  # its steps, and what comes before them counted as steps
    payload: Payload
    link: Link
    downlink_bytes_per_s: float
    uplink_bytes_per_s: float
    intended: Phases  # online time
    stop_s: float  # from its start, when it is given up: the deadline, a dropping outage, or infinity
    drops: bool = False  # whether an outage is what stops it
    outages: Outages = NO_OUTAGES
    straggler: bool = False
    attempt: int = 1
    is_real: bool = False  # a board's, of which no time is intended
    route: Route | None = None  # unless its link is its own, keeps the drawn rates, and has no delay
    transfers: Transfers | None = None  # with a route, once they are known
    stage: Stage | None = None

    @property
    def trains(self) -> bool:
        return self.stage is None or self.stage.trains

    @property
    def origin(self) -> Origin:
        return Origin(self.job.round_number, self.start_s, self.model_version)

    @property
    def online_budget_s(self) -> float:
        return self.outages.online_s(self.stop_s)

    @property
    def meant_to_arrive(self) -> bool:
        # Work that is planned to end at the deadline can add up to a rounding error more.
        return self.intended.total_s <= self.online_budget_s * (1 + 1e-12)


class Ending(Enum):
    """The ways in which a task can end."""

    ARRIVED = auto()
    STOPPED = auto()  # at `Task.stop_s`
    CUT_OFF = auto()  # at `Report.cut_s`, when the server had no more use for it
    WORKER_LOST = auto()
    OUT_OF_MEMORY = auto()  # under its class's limit


@dataclass(slots=True)
class Report:
    """How a task really went, as its fleet measured or computed it."""

    task: Task
    ending: Ending
    phase_ends_s: tuple[float, ...]  # in online time; the last is how far it got, if it did not arrive
    downloaded_bytes: int
    uploaded_bytes: int
    speed: float | None = None
    worker: int | None = None
    cpu: CpuUse | None = None
    cut_s: float | None = None
    deliveries: tuple[Delivery, ...] = ()  # of the transfers that began, if the task has a route
    is_timed_by_tcp: bool = False  # real packets met delay, loss or a shared queue
    link_check: LinkCheck | None = None
    clock_jumped: bool = False  # while it ran, so its times are not the device's

    @property
    def elapsed_s(self) -> float:
        """Device time from the task's start to its end, outages included."""
        if self.cut_s is not None:
            return self.cut_s
        if self.ending is Ending.STOPPED:
            return self.task.stop_s
        return self.task.outages.finish_s(0.0, self.phase_ends_s[-1])

    @property
    def ends_s(self) -> float:
        return self.task.start_s + self.elapsed_s

    @property
    def stopped_in(self) -> PhaseName | None:
        return None if self.ending is Ending.ARRIVED else PHASES[len(self.phase_ends_s) - 1]

    @property
    def measured(self) -> Phases:
        ends_s = self.phase_ends_s
        download_s, training_s, upload_s = ends_s if len(ends_s) == 3 else (*ends_s, *[ends_s[-1]] * 2)[:3]
        return Phases(download_s, training_s - download_s, upload_s - training_s)

    def cut_off(self, elapsed_s: float) -> "Report":
        """The task as it stood after `elapsed_s`. Without a route, a transfer moved at an even rate."""
        ends_s = self.phase_ends_s
        reached_s = min(self.task.outages.online_s(elapsed_s), ends_s[-1])

        def moved(size: int, start_s: float, end_s: float) -> int:
            if reached_s >= end_s:
                return size
            start_s += self.task.link.setup_s
            return int(size * (reached_s - start_s) / (end_s - start_s)) if reached_s > start_s else 0

        so_far_s = (*(end_s for end_s in ends_s[:-1] if end_s <= reached_s), reached_s)
        is_uploading = len(so_far_s) == 3
        deliveries = deliveries_until(self.deliveries, elapsed_s)
        down, up = arrived_bytes(deliveries)
        if not self.deliveries:
            down = moved(self.downloaded_bytes, 0.0, ends_s[0])
            up = moved(self.uploaded_bytes, *ends_s[1:]) if is_uploading else 0
        return replace(
            self,
            ending=Ending.CUT_OFF,
            cut_s=elapsed_s,
            phase_ends_s=so_far_s,
            downloaded_bytes=down,
            uploaded_bytes=up,
            deliveries=deliveries,
            cpu=self.cpu if is_uploading else None,  # its counters cover more training than is left
        )


def deliveries_until(deliveries: Iterable[Delivery], elapsed_s: float) -> tuple[Delivery, ...]:
    return tuple(so_far for each in deliveries if (so_far := each.until(elapsed_s)))


def arrived_bytes(deliveries: Sequence[Delivery]) -> tuple[int, int]:
    """Returns the bytes that were downloaded and uploaded."""
    down, up, *_ = *(int(each.moved_bytes[-1]) for each in deliveries), 0, 0
    return down, up
