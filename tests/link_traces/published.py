"""Figures of the published data sets, each on a grid of seconds, computed without fedrig."""

from typing import NamedTuple


class Figures(NamedTuple):
    seconds: int
    p5: float
    median: float
    p95: float
    mean: float
    zero_percent: float
    longest_zero_s: int
    correlation_time_s: float  # the median over the files of at least 100 s


# By the files' pattern, and the direction to ask for.
FIGURES = {
    ("mahimahi/*.down", None): Figures(1322, 0.01, 0.53, 6.37, 1.36, 3.3, 10, 6),
    ("mahimahi/*.up", None): Figures(1324, 0.09, 0.98, 6.01, 1.48, 2.6, 11, 4),
    ("mahimahi/Verizon-EVDO-driving.up", None): Figures(1064, 0.07, 0.96, 1.26, 0.84, 2.8, 11, 6),
    ("norway_3g/*.log", None): Figures(13583, 0.00, 0.43, 2.61, 0.78, 0.0, 0, 57),
    ("ghent_4g/*.log", None): Figures(3081, 5.43, 30.14, 55.04, 29.48, 0.4, 2, 10),
    ("fcc_cooked/trace_*", None): Figures(12385, 0.20, 0.90, 2.22, 1.09, 0.1, 5, 5),
    ("ucc_5g/Driving/*.csv", None): Figures(3957, 0.00, 6.70, 150.04, 24.99, 2.4, 6, 7),
    ("ucc_5g/Static/*.csv", None): Figures(3385, 0.00, 41.73, 226.79, 79.62, 3.7, 8, 11.5),
    ("nyu_mets/*.csv", None): Figures(19025, 0.41, 4.19, 17.40, 6.21, 1.3, 12, 28),
    ("lumos_wifi/*.csv", None): Figures(2362, 4.59, 23.19, 60.21, 29.27, 0.0, 0, 6.5),
    ("starlink_autobahn/*.csv", "downlink"): Figures(4860, 45.36, 218.31, 394.99, 217.66, 0.9, 14, 10),
    ("starlink_autobahn/*.csv", "uplink"): Figures(4860, 0.00, 14.94, 32.74, 15.62, 6.0, 60, 12),
}
