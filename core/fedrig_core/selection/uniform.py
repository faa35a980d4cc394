"""Selects devices at random, which is the default."""

from collections.abc import Sequence

import numpy as np

from fedrig_core import seeds
from fedrig_core.selection.selector import SelectionContext, Selector


class Uniform(Selector):
    """Gives every online device the same chance."""

    def select(self, online: Sequence[int], count: int, context: SelectionContext) -> list[int]:
        return seeds.lowest_draws(context.seed, "selection", context.round, np.asarray(online), count)
