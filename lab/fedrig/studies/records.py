"""Defines what a study stores: its plan, and a result for each run.

This is a stored format: add fields with defaults, and never change or remove one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1
SCENARIOS = ("U", "DH", "BH", "H")
Design = Literal["one_at_a_time", "grid", "random"]


@dataclass(frozen=True)
class Trial:
    """Names one point of the design and its run. Trials with the same settings share one run."""

    run_id: str
    experiment: str
    scenario: str
    seed: int
    levels: dict[str, str]  # by factor; empty for the experiment as it stands


@dataclass(frozen=True)
class Tried:
    """Holds one point of an arm's grid, and how it did in tuning."""

    settings: dict[str, Any]
    short_score: float | None = None
    scores: list[float] = field(default_factory=list)  # of its runs at full length, seed by seed
    dropped: Literal["hopeless", "diverged", "failed"] | None = None
    error: str | None = None

    @property
    def score(self) -> float | None:
        return sum(self.scores) / len(self.scores) if self.scores else None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Holds the grid of one arm, which is a scenario and a set of levels, and the choice made from it."""

    experiment: str
    scenario: str
    levels: dict[str, str]
    seeds: list[int]
    grid: dict[str, list[Any]]
    idle: dict[str, str]  # the keys that were left out of the grid, with why they have no effect
    measure: str = "accuracy"
    tried: list[Tried] = field(default_factory=list)
    chosen: dict[str, Any] | None = None  # None until tuning ends, and empty if no setting lasted

    @property
    def name(self) -> str:
        levels = ", ".join(level_names(self.levels))
        return f"{levels or 'the baseline'} under {self.scenario}"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Lists a study's trials. Each experiment and seed has a baseline: its trial under U with no levels."""

    format: int = FORMAT
    title: str
    design: Design
    on: str
    target_accuracy: float | None
    last_rounds: int  # a run's score is the mean of its evaluations in this many last rounds
    factors: dict[str, dict[str, list[str]]]  # by experiment, then by factor: its levels, in order
    settings: dict[str, dict[str, Any]]  # by experiment: its keys before any level, seed or scenario
    trials: list[Trial]
    tuning: list[Tuning] = field(default_factory=list)


@dataclass(frozen=True)
class Evaluation:
    """Holds the model's scores after one round."""

    round: int
    time_s: float
    accuracy: float | None
    weighted_accuracy: float | None
    jain: float | None
    loss: float | None
    metrics: dict[str, float] = field(default_factory=dict)  # the workload's own; older results lack them


@dataclass(frozen=True)
class Counts:
    """Holds the number of devices that were online, accepted, discarded and failed in each round."""

    online: list[int] = field(default_factory=list)
    accepted: list[int] = field(default_factory=list)
    discarded: list[int] = field(default_factory=list)  # in a failed round, stale, or cut off
    failed: list[int] = field(default_factory=list)  # late, offline, rejected or lost


@dataclass(frozen=True, kw_only=True)
class Result:
    """Holds what a study keeps of one run: its summary and history, or the error that ended it."""

    format: int = FORMAT
    run_id: str
    status: Literal["finished", "failed"]
    error: str | None = None
    is_cluster_trouble: bool = False  # the run was not at fault, so the sweep stops and stores nothing
    summary: dict[str, Any] = field(default_factory=dict)  # as in summary.json; empty if the run failed
    evaluations: list[Evaluation] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    accepted_labels: dict[str, float] = field(default_factory=dict)  # samples behind all accepted updates
    population_labels: dict[str, float] = field(default_factory=dict)  # those of a round with every device
    cpu_s: float = 0.0  # of the server's process, in the run's last attempt
    true_noise_multiplier: float | None = None  # the lowest of a private run's rounds


def level_names(levels: Mapping[str, str]) -> list[str]:
    """Returns each level as messages name it."""
    return [f"{factor} = {label}" for factor, label in levels.items()]
