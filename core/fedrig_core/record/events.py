"""Defines the events of a run, from which its summary, metrics and terminal lines are all computed.

This is a stored format: add events and fields with defaults, and never change or remove one.
Times are device seconds unless their names say otherwise. The manual's reference shows these docstrings.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1

Status = Literal["finished", "interrupted", "failed"]
FleetKind = Literal["live", "pooled", "simulated"]
Outcome = Literal["accepted", "late", "offline", "rejected", "discarded", "lost"]
PhaseName = Literal["download", "training", "upload"]
Progress = Literal[PhaseName, "arrived", "stopped"]
RoundFailure = Literal["too_few_online", "too_few_updates", "state_reset", "too_few_shares"]
StageName = Literal["setup", "share_keys", "masked_update", "unmask"]  # of secure aggregation
SetAsideCause = Literal["fell_behind", "clock_jumped"]
PHASES: tuple[PhaseName, ...] = ("download", "training", "upload")
STAGES: tuple[StageName, ...] = ("setup", "share_keys", "masked_update", "unmask")
SCORES = ("accuracy", "weighted_accuracy", "jain", "loss")  # that every evaluation has
# Of discarded tasks that the server stopped while they ran, or between two stages of secure aggregation.
CUT_OFF_CAUSES = ("round_closed", "run_ended", "round_halted")


@dataclass(slots=True, unsafe_hash=True)  # only the planner changes one, and frozen is slow to build
class Phases:
    """Holds the durations of a task's download, training and upload, without the time offline."""

    download_s: float
    """The time of the download."""
    training_s: float
    """The time of local training."""
    upload_s: float
    """The time of the upload."""

    @property
    def in_order(self) -> tuple[float, float, float]:
        return self.download_s, self.training_s, self.upload_s

    @property
    def total_s(self) -> float:
        return self.download_s + self.training_s + self.upload_s


@dataclass(frozen=True, slots=True)
class CpuUse:
    """Says how much of a training phase's wall time was spent computing, throttled or paced."""

    quota_percent: float | None
    """The worker's share of one CPU, as it read it from its cgroup."""
    used_wall_s: float
    """The CPU time that training used."""
    throttled_wall_s: float
    """The time for which the cgroup held the worker back, by the kernel's counters."""
    paced_wall_s: float
    """The time for which the worker slept to keep to its device's step time."""


@dataclass(frozen=True, slots=True)
class Enforcement:
    """Says by which means a fleet slows the devices' processors and links."""

    cpu: Literal["cgroup", "pacing", "none"]
    """How training is slowed: by a `cgroup` quota, by `pacing` (sleeping), or `none` in the simulator."""
    link: Literal["tc", "pacing", "none"]
    """How transfers are slowed: by the kernel's `tc`, by `pacing`, or `none` in the simulator."""


@dataclass(frozen=True, slots=True)
class NetworkMeans:
    """Says by which means a run's links are shared and delayed. What a run lacks is null."""

    sharing: Literal["queue", "computed"] | None = None
    """`queue` if real flows take turns on one link, or `computed` for max-min fair shares."""
    delay: Literal["netem", "delay_line", "computed"] | None = None
    """What gives latency and loss: `netem`, fedrig's `delay_line`, or `computed` for the TCP model."""
    congestion_control: str | None = None
    """The congestion control of the real connections under tc, or else that of the TCP model."""


@dataclass(frozen=True, slots=True)
class Traffic:
    """Gives the bytes that one transfer delivered in each step of device time, while it lasted.

    Steps lie on a grid from device time 0, which all of a run's transfers in one direction share. Only a very
    long transfer has a longer step, by a power of two.
    """

    step_s: float
    """The length of a step."""
    first_step: int
    """The transfer's first step begins at `first_step * step_s`."""
    moved_bytes: list[int]
    """The bytes that arrived in each step."""


@dataclass(frozen=True, slots=True)
class LinkCheck:
    """Sets what a real link delivered during one task beside what it was meant to deliver."""

    intended_bytes: float
    """The bytes that were due in the steps in which the link's rate, and not TCP, was meant to be the limit.
    """
    delivered_bytes: float
    """The bytes that arrived in those steps."""
    intended_round_trip_s: float
    """The round-trip time that the link was meant to have."""
    round_trip_s: float | None
    """The round-trip time that TCP measured."""
    intended_loss: float
    """The share of packets that the link was meant to lose."""
    sent_packets: int
    """The packets with data, in both directions."""
    lost_packets: int
    """How many of those TCP counted as lost."""


@dataclass(frozen=True, slots=True)
class NetworkUse:
    """Says how a task's transfers went, where its link varies, is shared, or has latency or loss."""

    download: Traffic | None
    """The download's bytes over time, or null if it never began."""
    upload: Traffic | None
    """The upload's bytes over time, or null if it never began."""
    payload_bytes: tuple[int, int] = (0, 0)
    """The bytes that the task had to download, and those that it had to upload."""
    unshared: Phases | None = None
    """What the task's `intended` times would be without the bottlenecks, if the run has any."""
    bottleneck: str | None = None
    """The name of the bottleneck that held the task back longest."""
    check: LinkCheck | None = None
    """What the link delivered, if real TCP decided the transfers' times."""


@dataclass(frozen=True, slots=True)
class Board:
    """Describes a real board, as it registered."""

    name: str
    """The board's name."""
    device: int
    """The number of the device that it plays."""
    train_samples: int
    """How many training samples it has."""
    keeps_own_data: bool
    """Whether its data stays on the board, and does not come from the server."""


@dataclass(frozen=True, slots=True)
class StepEstimate:
    """Gives a class's step time as estimated by operator, and the relative error to expect of it."""

    step_s: float
    """The estimated time of one training step."""
    batch_size: int
    """The batch size of that step."""
    median_error: float
    """The median error on models that were left out of the fit."""
    p90_error: float
    """The error within which nine in ten of those models came."""
    unlike_measured: list[str]
    """How this model differs from all that were timed. If it has entries, the error may be far larger."""


@dataclass(slots=True, kw_only=True)
class Stamped:
    """Gives every event the wall time at which it was recorded."""

    wall_s: float = 0.0
    """The wall seconds since the log was opened."""


@dataclass(slots=True, kw_only=True)
class RunCreated(Stamped):
    """Opens the log with the experiment, its devices and its software."""

    event: Literal["run_created"] = "run_created"
    format: int = FORMAT
    """The version of the log's format."""
    fedrig_version: str
    """The version of fedrig that began the run."""
    created_at: str
    """The date and time at which the run began."""
    experiment: dict[str, Any]
    """Every key of the experiment, with the defaults filled in."""
    algorithm_label: str
    """The algorithm's name, as reports show it."""
    model_bytes: int
    """The size of the model as it is sent."""
    class_counts: dict[str, int]
    """The number of devices in each class."""
    trace_assignment: Literal["by_name", "drawn"] | None
    """`by_name` if devices take the availability trace's rows that have their names, `drawn` if the rows are
    drawn, or null without a trace.
    """
    step_time_is_estimate: bool
    """True unless each class's profile has a measured step time for this very workload."""
    input_sha256: dict[str, str] = field(default_factory=dict)
    """A digest of each file that the experiment names."""
    replay_of: str | None = None
    """The run whose round starts and cohorts this one takes, if it is a replay."""
    device_names: list[str] = field(default_factory=list)
    """The devices' names. It is empty if the data gives them none."""
    corrupt_devices: list[int] = field(default_factory=list)
    """The devices that `[corruption]` makes send spoilt updates."""
    class_samples: dict[str, int] = field(default_factory=dict)
    """The samples that a round would use if every device took part, by class. Bias is measured against them.
    """
    label_samples: dict[str, float] = field(default_factory=dict)
    """The same samples by label. It is empty if there are no labels to count."""
    environment: dict[str, str] = field(default_factory=dict)
    """The server's versions, processor and TCP settings."""
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of the other packages that your own code uses."""
    data_sha256: str | None = None
    """A digest of the samples in use, for a built-in data set that is prepared from files."""
    step_time_estimates: dict[str, StepEstimate] = field(default_factory=dict)
    """The estimate for each class whose step time is estimated by operator."""


@dataclass(slots=True, kw_only=True)
class RunStarted(Stamped):
    """The fleet is ready, and the first round starts."""

    event: Literal["run_started"] = "run_started"
    fleet: FleetKind
    """`simulated`, `live` if each device has a worker of its own, or `pooled` if devices take turns on
    workers.
    """
    workers: int
    """The number of workers, without boards."""
    enforcement: Enforcement
    """How processors and links are slowed."""
    speed: float | None
    """Device seconds per wall second for a typical task at the start. Each task also records its own."""
    sustainable_speed: float | None = None
    """A speed that this machine is expected to keep up for nearly every task."""
    expected_wall_s: float | None = None
    """How long the run is expected to take."""
    expected_disk_bytes: int = 0
    """How much disk space its working files are expected to take."""
    calibration: dict[str, float] = field(default_factory=dict)
    """The CPU costs that were measured on this machine to choose the speed."""
    boards: list[Board] = field(default_factory=list)
    """The real boards that take part."""
    class_samples: dict[str, int] = field(default_factory=dict)
    """In a run with boards, this replaces the field of `run_created`, which leaves out the boards' own data.
    """
    label_samples: list[float] = field(default_factory=list)
    """In a run with boards, this replaces the values of `run_created`'s field, in the same order."""
    worker_environments: list[dict[str, str]] = field(default_factory=list)
    """For each kind of worker or board, the values in which its environment differs from the server's."""
    buffer_size: int | None = None
    """Under a buffer, the number of updates that close a round."""
    keeps_late_updates: bool = False
    """Whether tasks run on after their round's deadline."""
    network: NetworkMeans = NetworkMeans()
    """How the links are shared and delayed."""


@dataclass(slots=True, kw_only=True)
class RunResumed(Stamped):
    """The run carries on from its checkpoint. Another `run_started` follows when the fleet is ready again."""

    event: Literal["run_resumed"] = "run_resumed"
    fedrig_version: str
    """The version of fedrig that resumes the run."""
    after_round: int
    """The last round that the checkpoint holds."""
    environment: dict[str, str] = field(default_factory=dict)
    """The server's versions, processor and TCP settings from now on."""


@dataclass(slots=True, kw_only=True)
class Notice(Stamped):
    """Carries a note or a warning for the user."""

    event: Literal["notice"] = "notice"
    level: Literal["info", "warning"]
    """`info` or `warning`."""
    text: str
    """The message, as the terminal showed it."""


@dataclass(slots=True, kw_only=True)
class CohortSelected(Stamped):
    """The selection window has ended, and these devices were chosen for the round.

    Under a buffer it is recorded when the round closes, and lists the devices whose tasks the round judged.
    """

    event: Literal["cohort_selected"] = "cohort_selected"
    round: int
    """The round's number, from 1."""
    time_s: float
    """When the devices were chosen."""
    online: int
    """How many devices were online then."""
    devices: list[int]
    """The numbers of the chosen devices, which count from 0."""
    deadline_s: float | None
    """The round's deadline, or null if it has none."""
    update_fraction: float | None = None
    """The share of updates that this round needs to succeed."""
    missing_workers: int = 0
    """In the live fleet, how many devices have lost their worker."""
    min_select: int | None = None
    """How many devices had to be online for this round to start."""
    closes_on: int | None = None
    """Under over-selection, the number of updates that close the round. The update fraction is then a share
    of it.
    """
    assigned_steps: list[int] = field(default_factory=list)
    """The training steps given to each of `devices`. It is empty if all do their full work."""


@dataclass(slots=True, kw_only=True)
class TaskProgressed(Stamped):
    """A worker's task entered a phase, or left its last one. Its outcome follows in `task_ended`."""

    event: Literal["task_progressed"] = "task_progressed"
    round: int
    """The round in which the task began."""
    device: int
    """The device's number."""
    device_class: str
    """The device's class."""
    phase: Progress
    """`download`, `training` or `upload`, and in the end `arrived` or `stopped`."""
    elapsed_s: float
    """The time since the task began, with its outages."""
    speed: float
    """Device seconds per wall second for this task."""
    outages: tuple[tuple[float, float], ...] = ()
    """The times at which the device will leave and return. They are given with the first phase."""
    stage: StageName | None = None
    """The stage of secure aggregation. A device has a task in each stage."""
    stage_start_s: float | None = None
    """When that stage began."""
    stage_deadline_s: float | None = None
    """That stage's deadline, counted from its start."""


@dataclass(slots=True)  # `task_ended` gives the required fields by position, which is quicker
class TaskEnded(Stamped):
    """A task's outcome is final. It is recorded when the round that judges the task closes.

    Under secure aggregation a device still has one such event for each round. Its outcome is the update's,
    its times are those of the stage `masked_update`, and its bytes and energy are the sums over `stages`. If
    the device never trained, its steps and phases are zero, and its other times are those of its last stage.
    Its cause is then `setup` or `share_keys` if a deadline stopped it, or `round_halted` if the round failed
    first.
    """

    event: Literal["task_ended"] = field(default="task_ended", kw_only=True)
    round: int
    """The round that judged the task."""
    task_id: str
    """A name that identifies the task within the run."""
    attempt: int
    """1, or more if the task ran again after an attempt was set aside."""
    model_version: int
    """The version of the model that the task started from."""
    device: int
    """The device's number, from 0."""
    device_class: str
    """The device's class."""
    link: str
    """The name of the device's link."""
    samples: int
    """The samples that the device uses in an epoch."""
    steps: int
    """The training steps that the task was to take. With partial or fitted work, they are fewer than
    `full_steps`.
    """
    full_steps: int
    """The steps of the full work."""
    straggler: bool
    """Whether `population.stragglers` slowed this task."""
    outcome: Outcome
    """`accepted`, `late`, `offline`, `rejected`, `discarded` or `lost`."""
    cause: str | None
    """Why the update was not accepted, such as the phase in which the deadline came."""
    start_s: float
    """When the task began."""
    elapsed_s: float
    """How long it ran, with its outages."""
    outages: tuple[tuple[float, float], ...]
    """The times at which the device left and returned, counted from the task's start."""
    intended: Phases
    """What each whole phase was meant to take."""
    measured: Phases
    """What each phase took, as far as the task got. The simulator computes these times."""
    stopped_in: PhaseName | None
    """The phase in which the task was stopped, or null if its update arrived."""
    meant_to_arrive: bool
    """Whether the update would have arrived if the task had kept to its intended times."""
    downloaded_bytes: int
    """The bytes of arrays that the device received."""
    uploaded_bytes: int
    """The bytes of arrays that the server received. A compressed update counts as it was sent."""
    transfers_are_modelled: bool = True
    """False if real TCP decided the transfers' times. `intended` is then the simulator's prediction."""
    speed: float | None = None
    """Device seconds per wall second for this task. A simulated task has none."""
    worker: int | None = None
    """The worker that played the task. A simulated task has none."""
    cpu: CpuUse | None = None
    """How the worker spent the training phase."""
    energy_j: float | None = None
    """An estimate of the task's energy in joules, if its class has watts."""
    is_real: bool = False
    """Whether a real board did the task. `intended` is then all zeros."""
    loss_rms: float | None = None
    """The root mean square of the losses of the samples trained on, if the selector reads losses."""
    started_round: int | None = None
    """The round in which the task began, under a buffer or with late updates kept."""
    missed_round: bool = False
    """Whether that round closed without the task, which then ran on."""
    network: NetworkUse | None = None
    """How the transfers went. It is null on an unshared link with a constant rate and no latency or loss."""
    stages: tuple["StageTask", ...] = ()
    """Under secure aggregation, all the device's tasks in the round."""

    @property
    def origin_round(self) -> int:
        """The round in which the task began, which may be before the one that logged it."""
        return self.started_round or self.round

    @property
    def timed_tasks(self) -> list["TaskEnded"]:
        """The tasks that really ran, each with its own times and bytes."""
        return [each.task for each in self.stages] if self.stages else [self]

    @property
    def deciding_task(self) -> "TaskEnded":
        """The one of `timed_tasks` whose end decided whether the update arrived."""
        return next((each.task for each in reversed(self.stages) if each.stage != "unmask"), self)

    @property
    def lost_in(self) -> StageName | None:
        """The stage in which the device dropped out. If that is `unmask`, its update still counts."""
        return next((each.stage for each in self.stages if each.task.outcome != "accepted"), None)

    @property
    def accepted_late(self) -> bool:
        return self.missed_round and self.outcome == "accepted"


@dataclass(frozen=True, slots=True)
class StageTask:
    """Gives a device's task in one stage of secure aggregation. It is "accepted" if its answer was sound."""

    stage: StageName
    """`setup`, `share_keys`, `masked_update` or `unmask`."""
    task: TaskEnded
    """The task in that stage."""


@dataclass(frozen=True, slots=True)
class StageSpan:
    """Sums up one stage of a round's secure aggregation. A set-up that starts again adds further ones."""

    stage: StageName
    """`setup`, `share_keys`, `masked_update` or `unmask`."""
    start_s: float
    """When the stage began."""
    end_s: float
    """When it ended."""
    deadline_s: float | None
    """Its deadline, counted from its start."""
    devices: int
    """How many devices had a task in it."""
    dropouts: int
    """How many of them gave no sound answer, including any that over-selection cut off."""
    downloaded_bytes: int
    """The bytes that they downloaded."""
    uploaded_bytes: int
    """The bytes that they uploaded."""


@dataclass(slots=True, kw_only=True)
class AttemptSetAside(Stamped):
    """The host has spoilt the times of these tasks, so they run again. Nothing of this attempt counts."""

    event: Literal["attempt_set_aside"] = "attempt_set_aside"
    round: int
    """The round that the tasks belong to."""
    cause: SetAsideCause
    """`fell_behind` if the host was too slow, or `clock_jumped`, as when a laptop sleeps."""
    tasks: list[TaskEnded]
    """A live fleet's whole cohort, or one task of a pool. An update that arrived is `discarded` with the
    cause `set_aside`.
    """


@dataclass(slots=True, kw_only=True)
class RoundEnded(Stamped):
    """A round has closed, with a new model or with a failure."""

    event: Literal["round_ended"] = "round_ended"
    round: int
    """The round's number, from 1."""
    start_s: float
    """When its selection window began."""
    end_s: float
    """When it closed."""
    failure: RoundFailure | None
    """Null if the round succeeded. Otherwise it is `too_few_online`, `too_few_updates`, `too_few_shares`
    under secure aggregation, or `state_reset` if a device lost its state and the algorithm had to reset all
    state.
    """
    model_version: int
    """The number of rounds that have succeeded so far."""
    diagnostics: dict[str, float] = field(default_factory=dict)
    """Figures that the algorithm and its parts logged, such as `mean_staleness` or `clipped_share`."""
    label_samples: list[float] = field(default_factory=list)
    """The samples behind the accepted updates, for each label in the order of `run_created`."""
    settled_s: float = 0.0
    """Every task that began before this time has now been recorded."""
    clock_jumped: bool = False
    """Whether the clock jumped during one of its tasks that could not be run again."""
    stages: tuple[StageSpan, ...] = ()
    """The stages of secure aggregation that the round ran."""


@dataclass(slots=True, kw_only=True)
class Evaluated(Stamped):
    """The model was scored on the test data."""

    event: Literal["evaluated"] = "evaluated"
    round: int
    """The round after which it was scored."""
    time_s: float
    """When that round closed."""
    accuracy: float | None
    """The mean of the devices' test accuracies, as a fraction."""
    weighted_accuracy: float | None
    """The accuracy over all test samples, so that a device with more of them counts for more."""
    jain: float | None
    """Jain's fairness index of the devices' accuracies. It is 1 if they are all equal."""
    loss: float | None
    """The mean loss over the test samples, or null if that is not finite."""
    evaluated_devices: int
    """How many devices have test data."""
    accuracy_histogram: list[int]
    """The number of devices in each of 20 equal bins of accuracy."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The workload's own metrics, by name, where they are finite."""
    diverged: bool = False
    """Whether the loss is not finite, or is above both 10 and ten times the untrained model's."""


@dataclass(frozen=True, slots=True)
class WorkerHealth:
    """Gives one worker's use of CPU and memory, and a board's temperature and power state."""

    worker: int
    """The worker's number."""
    cpu_share: float
    """Its use of the CPU since the sample before, as a share of one core."""
    resident_bytes: int
    """Its resident memory."""
    board: str | None = None
    """The board's name, if the worker is one."""
    temperature_c: float | None = None
    """The board's temperature. This and the next two are null if its system does not tell."""
    throttled: bool | None = None
    """Whether the board is slowing its own processor."""
    under_voltage: bool | None = None
    """Whether its power supply is too weak."""


@dataclass(slots=True, kw_only=True)
class WorkersSampled(Stamped):
    """The server has measured the health of its workers, as it does every 2 wall seconds."""

    event: Literal["workers_sampled"] = "workers_sampled"
    attached: int
    """How many workers are attached, without boards."""
    workers: list[WorkerHealth]
    """The workers and boards that have been attached long enough to measure."""


@dataclass(slots=True, kw_only=True)
class RunEnded(Stamped):
    """The run has finished, failed or been interrupted."""

    event: Literal["run_ended"] = "run_ended"
    status: Status
    """`finished`, `interrupted` or `failed`."""
    error: str | None
    """Why the run failed."""
    model_sha256: str | None
    """A digest of the saved model's tensors, with their names, in name order."""


Event = (
    RunCreated
    | RunStarted
    | RunResumed
    | Notice
    | CohortSelected
    | TaskProgressed
    | TaskEnded
    | AttemptSetAside
    | RoundEnded
    | Evaluated
    | WorkersSampled
    | RunEnded
)
