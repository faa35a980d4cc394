"""Writes tables as LaTeX that needs no package. The files are ASCII, so any engine and encoding read them."""

import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrig_core.durable import replace_file

_HEADING_WIDTH = 12
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
_IN_MATHS = {
    **{chr(ord("α") + at): f"\\{name}" for at, name in enumerate(_GREEK.split()) if name != "-"},
    **{"±": r"\pm", "×": r"\times", "÷": r"\div", "†": r"\dagger", "‡": r"\ddagger", "−": "-", "µ": r"\mu"},
    **{"≤": r"\leq", "≥": r"\geq", "Δ": r"\Delta", "$": r"\$", "<": "<", ">": ">", "|": "|"},
}
_COMMANDS = {
    **{mark: f"\\{mark}" for mark in "#%&_{}"},
    **{mark: f"${command}$" for mark, command in _IN_MATHS.items()},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--{}"},
    **{'"': r"\texttt{\char34}", "`": r"\texttt{\char18}", "ß": r"\ss{}", "ø": r"\o{}", "ł": r"\l{}"},
    # A row's end would take the first two for its own, and hyphens would join into a dash.
    **{"[": "{[}", "*": "{*}", "-": "-{}"},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


@dataclass(frozen=True)
class TextTable:
    """Holds a table as plain text. Its first `text_columns` hold words, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int
    notes: Sequence[str] = ()  # what a reader needs when the table stands alone, a line each


def write_latex(path: Path, table: TextTable) -> Path:
    """Writes a `tabular` for `\\input`, which leaves the float and its caption to the paper."""
    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    cells = map(_heading, table.header, columns), *(map(escaped, row) for row in table.rows)
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    lines += [
        rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {escaped(each)}}} \\" for each in table.notes
    ]
    replace_file(path, "\n".join([*lines, r"\end{tabular}", ""]).encode("ascii"))
    return path


def _heading(text: str, alignment: str) -> str:
    """Breaks a long heading into lines, so that the table fits a page."""
    lines = textwrap.wrap(text, _HEADING_WIDTH, break_long_words=False)
    stacked = r" \\ ".join(map(escaped, lines))
    return (
        stacked
        if len(lines) < 2
        else rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}"
    )


def escaped(text: str) -> str:
    """Returns LaTeX that prints `text`. A character that plain LaTeX lacks is shown as its code point."""
    return "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"
