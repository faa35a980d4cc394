"""Builds HTML, and escapes every text that was not itself built here."""

from collections.abc import Iterable, Sequence
from html import escape

from fedrig.terminal import printable


class Html(str):
    """Marks a string as HTML, so that `tag` does not escape it."""


def tag(name: str, *children: str, css: str = "", **attributes: str) -> Html:
    named = ({"class": css} if css else {}) | attributes
    opening = "".join([name, *(f' {key}="{escape(printable(value))}"' for key, value in named.items())])
    inside = "".join(each if isinstance(each, Html) else escape(printable(each)) for each in children)
    return Html(f"<{opening}>" if name == "img" else f"<{opening}>{inside}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Html:
    """Builds a table whose first `text_columns` hold words, and whose other columns hold numbers."""

    def row(kind: str, cells: Sequence[str]) -> Html:
        tags = (tag(kind, cell, css="words" * (at < text_columns)) for at, cell in enumerate(cells))
        return tag("tr", *tags)

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div", tag("table", tag("thead", row("th", header)), body), css="scrolls")


def note(text: str) -> Html:
    return tag("p", text, css="note")
