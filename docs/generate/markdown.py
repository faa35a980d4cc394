"""Builds the Markdown that the generated pages share."""

import re
from collections.abc import Iterable, Sequence


def document(title: str, source: str, *blocks: str) -> str:
    """Returns a page: its title, a line that says what it is generated from, and its blocks."""
    notice = f"*This page is generated from {source}.*"
    return "\n\n".join(block.strip() for block in (f"# {title}", notice, *blocks) if block.strip()) + "\n"


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table. A cell may hold line breaks and vertical bars."""
    return "\n".join([_row(headings), "|---" * len(headings) + "|", *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + " |"


def with_code_font(text: str, *names: str) -> str:
    """Puts the keys, flags, tables and paths of a message or a help text in code font, and the `names`."""
    text = re.sub(r"""(['"])((?:fedrig|flwr|/[\w/]+) [\w -]+)\1""", r"`\2`", text)
    kinds = (
        r"--set [\w.]+=\w+|--on \w+|--[\w-]+",
        r"[\w/-]+\.(?:md|toml)\b|\[[\w.]+\]|\$\w+|(?:\w+/)+\w*",
        r"""\b[a-z]\w+\.[a-z_]+(?: = (?:"\w+"|'\w+'|\w+(?:\.\w+)?))?""",
        r'"\w+"|\w+_\w+',
        *(rf"\b{re.escape(name)}\b" for name in names),
    )
    return re.sub(rf"`[^`]+`|{'|'.join(kinds)}", lambda found: f"`{found[0].strip('`')}`", text)


def either(choices: Sequence[str]) -> str:
    """Joins choices as in "a, b or c"."""
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))
