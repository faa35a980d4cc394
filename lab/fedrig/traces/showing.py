"""Shows the statistics of traces side by side, in the terminal or in a picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.table import Table

from fedrig.terminal import duration, plain_console, printable
from fedrig.traces.stats import Stats, session_lengths_s
from fedrig.traces.writing import replacing
from fedrig_core.traces.trace import Trace

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_BAR_WIDTH = 20
_TICKS_S = {"1 s": 1, "10 s": 10, "1 min": 60, "10 min": 600, "1 h": 3600, "6 h": 21600, "1 day": 86400}


def summary(stats: Stats) -> str:
    return (
        f"{stats.devices:,} devices, {stats.online_share:.1%} online, in {stats.sessions:,} sessions "
        f"(median {duration(stats.session_s['p50'])}, 90th percentile {duration(stats.session_s['p90'])})"
    )


def print_stats(names: Sequence[str], figures: Sequence[Stats]) -> None:
    peak = max(share or 0 for stats in figures for share in stats.online_share_by_hour)
    columns = [_cells(stats, peak) for stats in figures]
    table = Table("", box=None, pad_edge=False)
    for name in names:
        table.add_column(printable(name), overflow="fold")
    for label in columns[0]:
        if any(column[label] for column in columns):
            table.add_row(label, *(column[label] for column in columns))
    plain_console().print(table)


def _cells(stats: Stats, peak: float) -> dict[str, str]:
    periods = dict.fromkeys(map(duration, (stats.shortest_period_s, stats.longest_period_s)))
    cells = {
        "Devices": f"{stats.devices:,}",
        "Never online": f"{stats.never_online_share:.1%}",
        "Share online": f"{stats.online_share:.1%}",
        "Online 30 min later": f"{stats.persistence_30min:.1%} of those online",
        "Loops after": " to ".join(periods),
        "Sessions": f"{stats.sessions:,}",
    }
    cells |= {f"  length, {rank}": duration(length_s) for rank, length_s in stats.session_s.items()}
    for hour, share in enumerate(stats.online_share_by_hour):
        bar = "" if share is None else f"{share:6.1%} {'#' * round(_BAR_WIDTH * share / (peak or 1))}"
        cells[f"Online from {hour:02}:00"] = bar
    return cells


def plot_stats(names: Sequence[str], traces: Sequence[Trace], figures: Sequence[Stats], out: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(10, 4), layout="constrained")
    hours, sessions = figure.subplots(1, 2)
    ranks = np.linspace(0, 1, 501)
    lines = []
    for trace, stats in zip(traces, figures, strict=True):
        shares = np.array(stats.online_share_by_hour, dtype=float)
        lines += hours.plot(np.arange(24) + 0.5, shares, marker="o", markersize=4)
        sessions.plot(np.quantile(session_lengths_s(trace), ranks), ranks)
    hours.set(title="Share online", xlabel="Hour of the day", xticks=range(0, 25, 3), xlim=(0, 24))
    hours.set_ylim(0, 1.1 * hours.dataLim.y1)
    sessions.set(title="Sessions of at most this length", xlabel="Length", xscale="log", ylim=(0, 1.02))
    shortest_s, longest_s = sessions.get_xlim()
    sessions.set_xticks(list(_TICKS_S.values()), list(_TICKS_S))
    sessions.set_xlim(np.clip(shortest_s, 0.5, 10), max(longest_s, 60))
    sessions.minorticks_off()
    for axes in (hours, sessions):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    labels = [
        f"{printable(name)}: {stats.online_share:.1%} online"
        for name, stats in zip(names, figures, strict=True)
    ]
    for text in figure.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False).get_texts():
        text.set_parse_math(False)
    with replacing(out) as draft:
        figure.savefig(draft, dpi=130)
