"""Fits the cost of each kind of work to timed steps, and finds the error to expect on other models."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import nnls

from fedrig_core.devices.operators.costs import OperatorCosts, shares, total_s
from fedrig_core.devices.operators.trials import Timing
from fedrig_core.devices.operators.work import KINDS, ByKind

Fit = Callable[[Sequence[Timing]], ByKind]
_EACH_ALONE = tuple((kind,) for kind in KINDS)


def fit_cost_ns(timings: Sequence[Timing], tied: Sequence[Sequence[str]] = _EACH_ALONE) -> dict[str, float]:
    """Returns the non-negative costs with the least squared relative error.

    The kinds in each entry of `tied` share one cost, and a kind in none is free of cost.
    """
    rates = np.array(
        [[sum(each.work.counts[kind] for kind in kinds) / each.step_s for kinds in tied] for each in timings]
    )
    scales = np.maximum(rates.max(axis=0), 1)  # the counts span ten orders of magnitude
    costs_ns = nnls(rates / scales, np.ones(len(timings)))[0] / scales * 1e9
    fitted = {kind: float(cost_ns) for kinds, cost_ns in zip(tied, costs_ns, strict=True) for kind in kinds}
    return {kind: fitted.get(kind, 0.0) for kind in KINDS}


def held_out_errors(
    timings: Sequence[Timing], fit: Fit = fit_cost_ns, group_of: Callable[[str], str] = str
) -> list[float]:
    """Returns each timing's relative error, under a fit that saw no model of its group."""
    fits = {
        group: fit([each for each in timings if group_of(each.model) != group])
        for group in {group_of(each.model) for each in timings}
    }
    return [total_s(fits[group_of(each.model)], each.work) / each.step_s - 1 for each in timings]


def operator_costs(
    timings: Sequence[Timing], fit: Fit = fit_cost_ns, group_of: Callable[[str], str] = str
) -> OperatorCosts:
    """Returns the figures of a class that took `timings`."""
    cost_ns, errors = fit(timings), np.abs(held_out_errors(timings, fit, group_of))
    timed_shares = [shares(cost_ns, each.work) for each in timings]
    return OperatorCosts(
        median_error=float(np.median(errors)),
        p90_error=float(np.percentile(errors, 90)),
        shortest_step_s=min(each.step_s for each in timings),
        longest_step_s=max(each.step_s for each in timings),
        smallest_batch=round(min(each.work.batch_size for each in timings)),
        largest_batch=round(max(each.work.batch_size for each in timings)),
        unusual_operators=sorted({name for each in timings for name in each.work.unusual_operators}),
        cost_ns=dict(cost_ns),
        largest_share={kind: max(each[kind] for each in timed_shares) for kind in KINDS},
    )
