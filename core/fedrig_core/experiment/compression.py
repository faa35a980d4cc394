"""Defines the keys of an experiment's `[compression]`."""

from typing import Annotated, Literal

from pydantic import Field

from fedrig_core.userfiles import Table


class CompressionSettings(Table):
    """Holds `[compression]`, which says how devices shrink their uploads."""

    kind: Literal["none", "quantised", "sparse"] = "none"
    bits: Annotated[int, Field(ge=1, le=16)] = 8
    share: Annotated[float, Field(gt=0, le=1)] = 0.1
