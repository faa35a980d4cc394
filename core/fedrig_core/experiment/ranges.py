"""Defines the kinds of values that several of an experiment's keys share."""

from typing import Annotated

from pydantic import BeforeValidator, Field

Count = Annotated[int, Field(ge=1, le=10**9)]
Positive = Annotated[float, Field(gt=0, le=1e12)]
NonNegative = Annotated[float, Field(ge=0, le=1e12)]
Share = Annotated[float, Field(ge=0, le=1)]
ProperShare = Annotated[float, Field(ge=0, lt=1)]

WORD_IS_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Words = Annotated[list[str], WORD_IS_LIST]
