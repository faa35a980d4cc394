"""Writes tables as LaTeX that fits a page. The files are ASCII, so any engine and encoding read them."""

import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrig_core.durable import replace_file

_HEADING_WIDTH, _TEXT_WIDTH, _NOTE_WIDTH = 12, 30, 80  # in characters
_PAGE_LINES = 40  # an article's page holds 45, and a caption needs some
# A paper without graphicx still compiles, and LaTeX then warns of a table that is too wide.
_FIT = (
    "% With \\usepackage{graphicx}, this table shrinks if it is wider than the line.\n"
    "\\noindent{\\providecommand{\\resizebox}[3]{#3}\\setlength{\\tabcolsep}{4pt}%\n"
    "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%"
)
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
    notes: Sequence[str] = ()  # what a reader needs when the table stands alone


def write_latex(path: Path, table: TextTable) -> Path:
    """Writes a `tabular` for `\\input`, which leaves the float and its caption to the paper.

    It shrinks if it is wider than the line. One that is longer than a page is written in several parts.
    """
    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    headings = [_wrapped(text, _HEADING_WIDTH) for text in table.header]
    header = _row(headings, columns, "b")
    notes = [
        rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {escaped(line)}}} \\"
        for each in table.notes
        for line in _wrapped(each, _NOTE_WIDTH)
    ]
    parts: list[list[str]] = [[]]
    room = most_lines = _PAGE_LINES - max(map(len, headings)) - len(notes)
    for row in table.rows:
        cells = [_wrapped(text, _TEXT_WIDTH) for text in row[: table.text_columns]]
        cells += [[text] for text in row[table.text_columns :]]
        if (height := max(map(len, cells))) > room and parts[-1]:
            parts.append([])
            room = most_lines
        parts[-1].append(_row(cells, columns, "t"))
        room -= height
    tabulars = (
        [_FIT, rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", *notes]
        for rows in parts
    )
    text = "\\par\\medskip\n".join("\n".join([*lines, r"\end{tabular}}}%", ""]) for lines in tabulars)
    replace_file(path, text.encode("ascii"))
    return path


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False) or [""]


def _row(cells: Sequence[Sequence[str]], columns: str, position: str) -> str:
    """Joins cells that are each a list of lines. `position` aligns them by their top or bottom line."""

    def cell(lines: Sequence[str], alignment: str) -> str:
        stacked = r" \\ ".join(map(escaped, lines))
        if len(lines) == 1:
            return stacked
        return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}"

    return " & ".join(map(cell, cells, columns)) + r" \\"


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
