"""Finds out whether a model's forward pass could let one sample affect another now and then.

Evaluation checks a few samples of each batch, which shows a model that always mixes them. One that cuts a
batch to its longest sequence, or gives each expert a few places, mixes only some. Its functions give it away.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# These keep the batch's axis, and may still rank or count along it.
_RANKING = "sort", "topk", "unique"
_COUNTING = "cum", "nonzero", "argwhere", "masked_", "scatter", "index_"
_HARMLESS_ON_THE_BATCH = {"masked_fill", "masked_fill_", "index_select"}
_ASKING_FOR_SIZE = {"__len__", "size", "dim", "numel"}
_ASKING_FOR_FORM = {*_ASKING_FOR_SIZE, "__get__", "stride", "is_contiguous", "is_floating_point"}


class _Call(NamedTuple):
    name: str
    given_sizes: list[int]
    result_sizes: list[int]
    picks_by_value: bool


def treats_samples_apart(forward: Callable[[slice], object]) -> bool:
    """Returns whether every tensor that the model computes from its inputs grows in step with the batch."""
    try:
        with torch.no_grad():
            with _Calls() as of_two:
                forward(slice(2))
            with _Calls() as of_three:
                forward(slice(3))
    except Exception:  # it needs a larger batch
        return False
    return len(of_two.calls) == len(of_three.calls) and all(map(_keeps_apart, of_two.calls, of_three.calls))


def _keeps_apart(two: _Call, three: _Call) -> bool:
    if two.name != three.name:
        return False
    if two.given_sizes == three.given_sizes or two.name in _ASKING_FOR_FORM:
        return True
    grows_in_step = [3 * size for size in two.result_sizes] == [2 * size for size in three.result_sizes]
    return grows_in_step and bool(two.result_sizes) and not two.picks_by_value


class _Calls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        given = [*_tensors_in([args, [*(kwargs or {}).values()]])]
        picks_by_value = (
            (name not in _HARMLESS_ON_THE_BATCH and any(part in name for part in _RANKING + _COUNTING))
            or (name == "__getitem__" and any(each.dtype == torch.bool for each in given[1:]))
            or (name == "where" and len(args) == 1)
        )
        result_sizes = [each.numel() for each in _tensors_in(result)]
        self.calls.append(_Call(name, [each.numel() for each in given], result_sizes, picks_by_value))
        return result


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
