"""Recognises missing values, as R, pandas, spreadsheets and databases spell them.

Among numbers or dates, every spelling is a missing value. Among names, some may be meant as they stand:
`None` is a fine category, and `NA` a fine device. Whoever keeps such a name tells the user so.
"""

import re

ERROR_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]")  # of a spreadsheet

_NEVER_A_NAME = re.compile(
    r"|NULL|null|NaN|nan|NaT|\\N|[?\-–—]|0000-00-00(?: 00:00:00(?:\.0+)?)?"  # the last is MySQL's date
    r"|(?i:n/a|[+-]nan|[<(\[](?:na|null)[>)\]]|-?1\.#(?:ind|qnan)0*"
    r"|#(?:na|n/a|n/a n/a|nv|n/[bdv])|#[¡¿]?(?:[^\W\d_]|[/0])+[!?])"  # Excel translates its errors
)
_SELDOM_A_NAME = ("na", "nan", "null")
_OFTEN_A_NAME = ("none", "nil", "nat", "missing", "undefined", "n.a.", ".", "--")


def is_missing(cell: str) -> bool:
    """Returns whether the cell is a missing value in a column of numbers or dates."""
    return is_missing_category(cell) or cell.lower() in _OFTEN_A_NAME


def is_missing_category(cell: str) -> bool:
    """Returns whether the cell is a missing value in a column of categories or labels."""
    return is_missing_device(cell) or cell.lower() in _SELDOM_A_NAME


def is_missing_device(cell: str) -> bool:
    """Returns whether the cell is a missing value in a column of devices' names."""
    return bool(_NEVER_A_NAME.fullmatch(cell))
