"""Describes a trial, which is one download and one upload, and what was measured of it."""

from dataclasses import dataclass

from fedrig_core.links.rates import RateStep
from fedrig_core.links.tcp import CongestionControl

TRIALS_FILE, TIMINGS_FILE = "trials.json", "timings.json"
CONTROL_PORT = 8781


@dataclass(frozen=True)
class Trial:
    """Gives the sizes of a download and an upload, and the link that they cross."""

    download_bytes: int
    upload_bytes: int
    downlink: tuple[RateStep, ...]  # from the trial's start
    uplink: tuple[RateStep, ...]
    load: float  # the loads of trials that run at once add up to 1 at most, so that the CPU is no limit
    round_trip_s: float = 0.0
    loss: float = 0.0
    congestion_control: CongestionControl = "cubic"


@dataclass(frozen=True)
class Timing:
    """Holds how long a trial's transfers took by the server's clock, and what TCP counted."""

    download_s: float
    upload_start_s: float
    upload_s: float
    round_trip_s: float | None
    sent_packets: int
    lost_packets: int
