"""Puts a count before its noun in a message."""


def counted(count: int, noun: str) -> str:
    """Returns "1 run" or "1,200 runs". The noun's plural must end in a plain s."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
