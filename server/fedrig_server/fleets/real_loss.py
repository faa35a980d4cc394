"""Holds the rule that a run which really loses packets must go at speed 1."""

from fedrig_core.errors import ExperimentError
from fedrig_server.federation import Federation


def check_speed_under_loss(federation: Federation) -> None:
    """Refuses a speed other than 1 for a run that really loses packets."""
    for name, link in federation.population.links.items():
        if link.loss and federation.experiment.fleet.speed not in ("auto", 1):
            raise ExperimentError(
                f"the link '{name}' loses packets, and TCP's timers do not scale. Set fleet.speed = 1."
            )
