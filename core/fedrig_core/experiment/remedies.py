"""Which remedies go with what. `docs/remedies.md` has the same as a table."""

from typing import TYPE_CHECKING

from fedrig_core.experiment.rules import LEAST_ADAPTED_MIN_SELECT

if TYPE_CHECKING:
    from fedrig_core.experiment.schema import Experiment


def check_remedies(experiment: "Experiment", knows_devices: bool) -> None:
    """Raises ValueError, as a validator does."""
    rules = experiment.round
    if rules.over_select > 1 and knows_devices and experiment.select == experiment.data.devices:
        raise ValueError(
            f"round.over_select has nobody more to invite, as a round selects all {experiment.select} "
            "devices. Lower round.select"
        )
    if rules.fit_work and rules.partial_work == "wait":
        raise ValueError(
            'round.fit_work fits work to a deadline, and round.partial_work = "wait" has none. Remove one'
        )
    if rules.fit_work and experiment.has_flower_app:
        raise ValueError(
            "round.fit_work sets each device's steps, which a Flower app keeps to itself. Remove it"
        )
    if experiment.compression.kind != "none" and experiment.has_flower_app:
        raise ValueError(
            "[compression] is done by fedrig's own client. Have your app compress its updates itself"
        )
    if rules.adapt_min_select and rules.min_select <= LEAST_ADAPTED_MIN_SELECT:
        raise ValueError(
            f"round.adapt_min_select lowers round.min_select as far as {LEAST_ADAPTED_MIN_SELECT}, and that "
            f"is {rules.min_select} already. Raise it, or remove round.adapt_min_select"
        )
    if rules.selection == "oort" and (experiment.has_flower_app or experiment.fleet.timing_only):
        lacking = "a Flower app reports" if experiment.has_flower_app else "fleet.timing_only computes"
        raise ValueError(
            f'round.selection = "oort" goes by the losses of single samples, and {lacking} none. '
            'Use "uniform"'
        )
