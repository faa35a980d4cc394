"""Times transfers between containers, and fits the TCP model's constants to them.

The times are stored in tcp_fit.csv. To fit to those without measuring: python -m benchmarks.tcp_fit stored

The fit gives the least mean error. Its settings cover 15 kB to 30 MB, 1 to 140 Mbit/s, round trips of 15 to
350 ms and up to 4% loss, on constant links of one device each. The stored transfers ran between network
namespaces, with the containers' qdiscs, delay line and TCP settings.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.report import Check, finish, percentiles
from benchmarks.tcp_settings import Setting, predicted_s, spread, spread_out, time_on_lanes
from fedrig_core.links import tcp

STORED = Path(__file__).with_suffix(".csv")
# None of these is among the settings on which tcp.py tests the model.
LOSSLESS = [
    *(Setting(24_000_000, mbps, ms) for mbps, ms in ((60, 250), (100, 150), (140, 280), (140, 60))),
    *spread_out(36, seed=1, size_bytes=(15e3, 1e6), mbps=(1, 120), round_trip_ms=(15, 350)),
    *spread_out(30, seed=3, size_bytes=(1e6, 30e6), mbps=(4, 120), round_trip_ms=(15, 350)),
]
LOSSY = spread_out(
    24, seed=1, size_bytes=(50e3, 3e6), mbps=(1, 60), round_trip_ms=(15, 350), loss=(1e-3, 0.04)
)
SETTINGS = [*LOSSLESS, *LOSSY * 8, *(each.under_bbr() for each in (*LOSSLESS[::2], *LOSSY[::2] * 4))]
_DRAWS = 101
_STEPS = 1.5, 1.2, 1.08, 1.03

Times = Mapping[Setting, list[float]]  # downloads and uploads together


def measure_and_store() -> None:
    with_timings = time_on_lanes(SETTINGS)
    with STORED.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow((*Setting._fields, "download_s", "upload_s"))
        for setting, timings in with_timings.items():
            rows.writerows((*setting, f"{each.download_s:.4f}", f"{each.upload_s:.4f}") for each in timings)


def read_stored() -> Times:
    times_s = defaultdict(list)
    with STORED.open(newline="", encoding="utf-8") as file:
        for size, mbps, ms, loss, control, *both_s in list(csv.reader(file))[1:]:
            times_s[Setting(int(size), float(mbps), float(ms), float(loss), control)] += map(float, both_s)
    return times_s


def errors(times_s: Times, constants: tcp.Constants) -> list[float]:
    """Returns each setting's error of the median time."""
    return [
        abs(np.median(predicted_s(setting, _DRAWS if setting.loss else 1, constants)) / np.median(real_s) - 1)
        for setting, real_s in times_s.items()
    ]


def fit(times_s: Times) -> tcp.Constants:
    """Moves one constant at a time, in ever smaller steps, while the mean error falls."""
    best, least = tcp.FITTED, np.mean(errors(times_s, tcp.FITTED))
    for step in _STEPS:
        before = None
        while best != before:
            before = best
            for name in tcp.Constants._fields:
                for factor in (step, 1 / step):
                    trial = best._replace(**{name: float(f"{getattr(best, name) * factor:.3g}")})
                    if trial.cut < 1 and (error := np.mean(errors(times_s, trial))) < 0.998 * least:
                        best, least = trial, error
    return best


def main() -> None:
    if sys.argv[1:] != ["stored"]:
        measure_and_store()
    best = fit(times_s := read_stored())
    checks = [
        Check(name, value, f"(now {getattr(tcp.FITTED, name):g})") for name, value in best._asdict().items()
    ]
    kinds = defaultdict(dict)
    for setting, real_s in times_s.items():
        kinds[f"{setting.congestion_control}, {'loss' if setting.loss else 'no loss'}"][setting] = real_s
    for name, some in kinds.items():
        checks += percentiles(f"{name}: error", errors(some, best), {50: None, 90: None})
        if next(iter(some)).loss:
            real = np.mean([spread(real_s) for real_s in some.values()])
            ours = np.mean([spread(predicted_s(setting, _DRAWS, best)) for setting in some])
            checks.append(Check(f"{name}: mean spread, measured and drawn", f"{real:.1%}, {ours:.1%}"))
    finish(checks)


if __name__ == "__main__":
    main()
