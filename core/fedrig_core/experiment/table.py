"""Defines the keys of an experiment's `[table]`. `docs/tables.md` explains them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedrig_core.experiment.ranges import WORD_IS_LIST
from fedrig_core.userfiles import Table


def _number_is_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Heading = Annotated[str, Field(min_length=1), BeforeValidator(_number_is_text)]
Headings = Annotated[list[Heading], Field(min_length=1), WORD_IS_LIST]


class TableSettings(Table):
    """Holds `[table]`, which says how to read a user's CSV table as a task."""

    device_column: Heading | None = None
    target_column: Heading | None = None
    features: Headings | None = None
    categories: Headings | None = None
    problem: Literal["classification", "regression"] | None = None
    decimal: Literal[".", ","] | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
