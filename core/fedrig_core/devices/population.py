"""Gives each device of an experiment its class, its link and its availability trace."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from fedrig_core import seeds
from fedrig_core.boards.places import board_devices
from fedrig_core.data.partition import Indices, apportion
from fedrig_core.devices.profiles import DeviceClass, Link, Normal
from fedrig_core.devices.used_profiles import used_profiles
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.traces.catalog import assign_traces, load_trace
from fedrig_core.traces.csv_file import doubtful_name_notes
from fedrig_core.traces.trace import Presence

BOARD_CLASS, REAL_LINK = "board", "real"
_UNLIMITED = Link(downlink_mbps=Normal(mean=1e12), uplink_mbps=Normal(mean=1e12))


class Population:
    """Knows each device's class, link and number of samples, and when it is online."""

    def __init__(self, experiment: Experiment, train_counts: Indices, names: Sequence[str] = ()) -> None:
        settings, seed = experiment.population, experiment.seed
        self.train_counts = train_counts
        self.everyone = np.arange(len(train_counts))

        mix, self.classes, self.links, choices = used_profiles(settings)

        # The shares are met exactly, since free draws would often leave a class out of a small run.
        counts = apportion(np.array([mix[name] for name in self.classes]), len(train_counts))
        ranks = np.argsort(np.argsort(seeds.draw_bits_for(seed, "class", 0, self.everyone)))
        class_names = list(self.classes)
        self.class_of = [class_names[index] for index in np.repeat(np.arange(len(counts)), counts)[ranks]]
        self.class_counts: dict[str, int] = dict(zip(self.classes, counts.tolist(), strict=True))
        link_draws = seeds.draw_bits_for(seed, "link", 0, self.everyone).tolist()
        self.link_of = [
            choices[name][draw % len(choices[name])]
            for name, draw in zip(self.class_of, link_draws, strict=True)
        ]

        self.boards = board_devices(experiment, tuple(names))  # each one's device
        self.real = frozenset(self.boards.values())
        self._untraced = [] if "trace" in experiment.fleet.boards_follow else sorted(self.real)
        if self.boards:
            self._add_boards(follow_links="link" in experiment.fleet.boards_follow)

        self._start_s = settings.start_s
        self._trace = load_trace(settings.trace, seed) if settings.follows_trace else None
        self.notes = doubtful_name_notes(self._trace.names) if self._trace is not None else []
        self.trace_assignment: Literal["by_name", "drawn"] | None = None
        if self._trace is not None:
            names = names or [str(device) for device in range(len(train_counts))]
            self._trace_of, by_name = assign_traces(self._trace, names, seed)
            self.trace_assignment = "by_name" if by_name else "drawn"
            self._presence = Presence(self._trace, np.unique(self._trace_of))
            traced = np.delete(self._trace_of, self._untraced)
            self._devices_of_trace = np.bincount(traced, minlength=len(self._trace.names))

    @property
    def has_latency_or_loss(self) -> bool:
        """Whether any link that devices are drawn from has either."""
        return any(link.has_latency_or_loss for link in self.links.values())

    def online(self, time_s: float) -> Indices:
        if self._trace is None:
            return self.everyone
        is_online = self._presence.at(self._start_s + time_s)[self._trace_of]
        is_online[self._untraced] = True
        return np.flatnonzero(is_online)

    def count_online(self, time_s: float) -> int:
        """Returns `len(online(time_s))`, at a cost that grows with the traces and not the devices."""
        if self._trace is None:
            return len(self.everyone)
        is_online = self._presence.at(self._start_s + time_s)
        return int(self._devices_of_trace[is_online].sum()) + len(self._untraced)

    def unchanged_until_s(self, time_s: float) -> float:
        """Returns a time before which `online` keeps giving what it gives at `time_s`."""
        if self._trace is None:
            return math.inf
        change_s = self._presence.next_change_s(self._start_s + time_s)
        if change_s == math.inf:
            return math.inf
        until_s = change_s - self._start_s - math.ulp(change_s) / 2  # adding `start_s` may round up to it
        return until_s - 2 * math.ulp(until_s)

    def outages(self, device: int, time_s: float) -> Iterator[tuple[float, float]]:
        """Yields the device's offline spans, in seconds from `time_s`, perhaps without end."""
        if self._trace is not None and device not in self._untraced:
            origin_s = self._start_s + time_s
            for leaves_s, returns_s in self._trace.outages(int(self._trace_of[device]), origin_s):
                yield max(0.0, leaves_s - origin_s), returns_s - origin_s

    def surely_stays_online(self, device: int, time_s: float, span_s: float) -> bool:
        """Returns True only if `outages` has none within `span_s`. It is quick, and says False in doubt."""
        if self._trace is None:
            return True
        origin_s = self._start_s + time_s
        return self._presence.known_online_until_s(self._trace_of.item(device), origin_s) - origin_s > span_s

    def is_online(self, device: int, time_s: float) -> bool:
        return next(self.outages(device, time_s), (1.0, 1.0))[0] > 0

    def _add_boards(self, follow_links: bool) -> None:
        """Gives the boards their class and link. It follows the draws, so other devices are unaffected."""
        if BOARD_CLASS in self.classes or REAL_LINK in self.links:
            raise ExperimentError(
                f"with fleet.boards, the class '{BOARD_CLASS}' and the link '{REAL_LINK}' are reserved for "
                "the boards. Rename them in your profile."
            )
        for name, device in self.boards.items():
            self.class_of[device] = BOARD_CLASS
            if not follow_links:
                self.link_of[device] = REAL_LINK
            elif self.links[self.link_of[device]].has_latency_or_loss:
                raise ExperimentError(
                    f"the board '{name}' would follow the link '{self.link_of[device]}', whose latency or "
                    'loss needs tc, and fedrig never touches a board\'s interface. Take "link" out of '
                    "fleet.boards_follow, or let setup_s stand in for them."
                )
        classes = {**self.classes, BOARD_CLASS: DeviceClass(step_ms={})}
        links = {**self.links, REAL_LINK: _UNLIMITED}
        self.classes = {name: each for name, each in classes.items() if name in self.class_of}
        self.links = {name: each for name, each in links.items() if name in self.link_of}
        self.class_counts = {name: self.class_of.count(name) for name in self.classes}
