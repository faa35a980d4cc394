"""Times fedrig's gRPC transfers under netem, between network namespaces."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.lanes.launch import measure
from benchmarks.report import Check, percentiles
from benchmarks.tcp import REPEATS, delivered_loss, errors_of_medians, round_trips
from benchmarks.tcp_settings import Setting, trial_of

# The emulated processor is slow, and so are these links.
LOSSLESS = [Setting(size, 5, ms) for size in (50_000, 1_000_000) for ms in (20, 100, 300)]
# A median of ten lossy transfers is off by a sixth by chance alone, so one setting would not do.
LOSSY = [
    Setting(size, 5, ms, loss) for size in (100_000, 500_000) for ms in (50, 150) for loss in (0.005, 0.02)
] * REPEATS


def check_links() -> Iterator[Check]:
    has_tun = Path("/dev/net/tun").exists()
    yield Check("a delay line could stand in for netem", str(has_tun), "False", not has_tun)
    settings, timings = [*LOSSLESS, *LOSSY], defaultdict(list)
    for setting, timing in zip(
        settings, measure([trial_of(each, load=1) for each in settings], 1), strict=True
    ):
        timings[setting].append(timing)
    lossless, lossy = ({each: timings[each] for each in kind} for kind in (LOSSLESS, LOSSY))
    yield round_trips(timings)
    yield from percentiles(
        "the simulator's error, no loss", errors_of_medians(lossless), {50: 0.05, 90: 0.15}
    )
    yield from percentiles("its error of medians of ten, with loss", errors_of_medians(lossy), {50: 0.2})
    loss = delivered_loss(lossy)
    yield dataclasses.replace(loss, target_text="0.75 to 1.25", holds=abs(loss.value - 1) <= 0.25)
