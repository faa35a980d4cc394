"""Keys whose value is one of fedrig's own names, or else the path of a user's file."""

from typing import Annotated

from pydantic import AfterValidator


def names_a_file(name: str) -> bool:
    """Returns whether `name` is a path. A bare word is one of fedrig's own names."""
    return any(mark in name for mark in "./\\")


# fedrig's own names may be written in any letter case.
Choice = Annotated[str, AfterValidator(lambda name: name if names_a_file(name) else name.lower())]
