"""Which remedies go with what. `docs/remedies.md` has the same as a table."""

from typing import TYPE_CHECKING

from fedrig_core.experiment.rules import LEAST_ADAPTED_MIN_SELECT

if TYPE_CHECKING:
    from fedrig_core.experiment.schema import Experiment


def check_remedies(experiment: "Experiment", knows_devices: bool) -> None:
    """Raises ValueError, as a validator does."""
    rules = experiment.round
    if experiment.is_asynchronous:
        _check_fedbuff(experiment, knows_devices)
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


def _check_fedbuff(experiment: "Experiment", knows_devices: bool) -> None:
    rules, buffer, devices = experiment.round, experiment.algorithm.buffer, experiment.data.devices
    if experiment.has_flower_app or experiment.flower.strategy:
        raise ValueError(
            "fedbuff is asynchronous, and a Flower app's or a stock strategy works in whole rounds. "
            "Remove one"
        )
    if experiment.fleet.boards:
        raise ValueError(
            "fedbuff evaluates while devices train, and fleet.boards do one thing at a time. Remove one"
        )
    for key, is_set in {
        "over_select": rules.over_select > 1,
        "fit_work": rules.fit_work,
        "adapt_min_select": rules.adapt_min_select,
        "selection": rules.selection != "uniform",
    }.items():
        if is_set:
            raise ValueError(
                f"round.{key} is for rounds that have a cohort, and fedbuff's have none. Remove it"
            )
    if knows_devices and buffer > devices:
        raise ValueError(
            f"algorithm.buffer = {buffer} takes one update from each of {buffer} devices, and there are "
            f"{devices}. Lower it, or raise data.devices"
        )
