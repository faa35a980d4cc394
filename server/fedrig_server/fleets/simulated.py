"""Computes how each task ends, without any worker."""

from collections.abc import Sequence
from itertools import accumulate

from fedrig_core.devices.task import Ending, Report, Task
from fedrig_server.fleets.queue_fleet import QueueFleet


class SimulatedFleet(QueueFleet):
    """Lets every task take exactly its planned time."""

    def dispatch(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self.enqueue(intended_report(task))


def intended_report(task: Task) -> Report:
    payload, ends_s = task.payload, tuple(accumulate(task.intended.in_order))
    if task.meant_to_arrive:
        return Report(task, Ending.ARRIVED, ends_s, payload.download_bytes, payload.upload_bytes)
    reached_s = task.online_budget_s

    def moved(start_s: float, bytes_per_s: float, size: int) -> int:
        return int(min(size, max(0.0, reached_s - start_s - task.link.setup_s) * bytes_per_s))

    return Report(
        task,
        Ending.STOPPED,
        (*(end_s for end_s in ends_s[:2] if end_s <= reached_s), reached_s),
        moved(0.0, task.downlink_bytes_per_s, payload.download_bytes),
        moved(ends_s[1], task.uplink_bytes_per_s, payload.upload_bytes),
    )
