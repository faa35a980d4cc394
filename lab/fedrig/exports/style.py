"""Sets the colours, fonts and units of every exported figure, and saves figures."""

import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from fedrig_core.durable import replace_file

# Okabe and Ito's colours. The lists' lengths share no factor, so no two series look alike.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v")
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||", "++++", "oo")
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS")  # each fills in glyphs
_STYLE: dict[str, Any] = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "hatch.linewidth": 0.5,
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 300,
    "savefig.bbox": "tight",  # a long name widens the figure, and is not cut off
    "savefig.pad_inches": 0.04,
}


def styled() -> AbstractContextManager[None]:
    fonts = [name for name in _FONTS if name in get_font_names()]
    return matplotlib.style.context(["default", {**_STYLE, "font.family": fonts}])


def look(number: int, marker_size: float = 3.5) -> dict[str, Any]:
    """Returns the colour, dashes and marker of a figure's series with that number."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number % len(DASHES)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": marker_size,
        "linewidth": 1.1,
    }


def time_unit(typical_s: float) -> tuple[str, float]:
    """Returns the name of the unit that suits such a time, and the seconds in that unit."""
    return ("h", 3600) if typical_s > 10_800 else ("min", 60) if typical_s > 600 else ("s", 1)


def save_figure(figure: Figure, path: Path, **options: Any) -> None:
    """Writes the file whole or not at all, in the format that its suffix names."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:], **options)
    replace_file(path, content.getvalue())
