"""Lets a user's hook write `weights.parameters += noise`, although the dataclass is frozen."""

from dataclasses import FrozenInstanceError
from typing import TypeVar

T = TypeVar("T", bound=type)


def allows_in_place(frozen: T) -> T:
    """Python ends `+=` by assigning the changed tensor to its own field, which this decorator permits."""

    def assign(self: object, name: str, value: object) -> None:
        if name not in vars(self) or vars(self)[name] is not value:
            raise FrozenInstanceError(
                f"cannot assign to {name}. Change a tensor in place, or make a new {frozen.__name__}"
            )

    frozen.__setattr__ = assign  # type: ignore[assignment, method-assign]
    return frozen
