"""Tells the user how far to trust a step time that was estimated by operator."""

from collections.abc import Iterator, Mapping

from fedrig_core.record.events import Notice, StepEstimate


def estimate_notices(estimates: Mapping[str, StepEstimate]) -> Iterator[Notice]:
    """Yields each class's estimate with its expected error, as a warning if that error may not hold."""
    for name, each in estimates.items():
        estimate = (
            f"On {name}, a step at batch size {each.batch_size:,} takes an estimated {each.step_s:.3g} s."
        )
        error = (
            f"On models left out of its fit, the error was {each.median_error:.0%} at the median, and within "
            f"{each.p90_error:.0%} for nine in ten."
        )
        if not each.unlike_measured:
            yield Notice(level="info", text=f"{estimate} {error}")
            continue
        yield Notice(
            level="warning",
            text=f"{estimate} {error} But this model is unlike any that was measured, so its error may be "
            f"far larger: {'; '.join(each.unlike_measured)}. Time it with 'fedrig profile'.",
        )
