"""Notices a selector that had nothing to choose, so that its run says nothing about it."""

from dataclasses import dataclass

from fedrig_core.experiment.schema import Experiment
from fedrig_core.plurals import counted

PREFIX = "The selector had a choice in "  # of the warning, by which a study finds it
_LEAST_SHARE = 0.1  # of the rounds


@dataclass
class ChoiceCount:
    """Counts the closed rounds in which a selector was asked, and those in which it had a choice."""

    asked_rounds: int = 0
    choice_rounds: int = 0

    def add_round(self, had_choice: bool) -> None:
        self.asked_rounds += 1
        self.choice_rounds += had_choice

    def warning(self, experiment: Experiment) -> str | None:
        """Returns a warning if it hardly ever had a choice. A replay asks no selector, and gets none."""
        if self.choice_rounds >= _LEAST_SHARE * self.asked_rounds:
            return None
        rounds = counted(self.asked_rounds, "round")
        count = f"{self.choice_rounds:,} of the {rounds} in which it was asked"
        only, which = ("only ", "the others") if self.choice_rounds else ("", "each")
        mend = "Lower round.select, or use more devices"
        if experiment.population.follows_trace:
            mend += " or scenario DH, in which all are online"
        return (
            f"{PREFIX}{only}{count}. In {which} there was room for every device that was online and free, so "
            f"this run does not test round.selection. {mend}."
        )
