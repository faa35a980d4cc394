"""Works out how many cores the workers have between them, when they may lie on several machines."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction

from fedrig_core.machine import allowed_cpus, machine_id
from fedrig_core.net.rig_pb2 import Hello


class Machines:
    """Groups workers by the processors that they share. Any task may land on the most crowded ones."""

    def __init__(self, workers: Sequence[Hello], server_cores: int) -> None:
        self._places = [(each.machine, tuple(each.cpus) or (0,)) for each in workers]
        self._server_cores = server_cores

    @property
    def count(self) -> int:
        return len({machine for machine, _ in self._places})

    def cores(self) -> float:
        """Returns the number of workers times the share of a core that the most crowded worker gets."""
        workers_on: dict[tuple[str, int], Fraction] = defaultdict(Fraction)
        for (machine, cpus), count in Counter(self._places).items():
            for cpu in cpus:
                workers_on[machine, cpu] += Fraction(count, len(cpus))
        crowding = max(workers_on.values())
        if self._server_cores < len(allowed_cpus()):  # by a quota, which workers beside it may share
            ours = machine_id()
            neighbours = sum(machine == ours for machine, _ in self._places)
            crowding = max(crowding, Fraction(neighbours, self._server_cores))
        return float(len(self._places) / crowding)

    def slowest_median(self, cpu_s: Iterable[float]) -> float:
        """Takes a CPU time for each worker, and returns the median on the machine where that is highest."""
        by_machine: dict[str, list[float]] = defaultdict(list)
        for (machine, _), each in zip(self._places, cpu_s, strict=True):
            by_machine[machine].append(each)
        return max(map(statistics.median, by_machine.values()))
