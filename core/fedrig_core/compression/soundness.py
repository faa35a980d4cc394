"""Refusing compression that would save nothing, or would quietly break the algorithm."""

from fedrig_core.algorithms.fedavg import Broadcast, FedAvg
from fedrig_core.compression.replies import Compressor
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.choices import names_a_file
from fedrig_core.learning.weights import Weights
from fedrig_core.user_code.lookup import find_algorithm


def check_compression(algorithm: FedAvg, compressor: Compressor, model: Weights) -> None:
    settings, label = algorithm.experiment.compression, algorithm.label
    if compressor.vector_bytes >= model.parameters.nbytes:
        key = "bits" if settings.kind == "quantised" else "share"
        raise ExperimentError(
            f"compression.{key} = {getattr(settings, key):g} saves nothing: this model's "
            f"{model.parameters.nbytes:,} bytes of parameters would take {compressor.vector_bytes:,}. "
            'Lower it, or set compression.kind = "none".'
        )
    if algorithm.state_vectors and not _follows_what_is_sent(find_algorithm(algorithm.experiment)):
        is_own = names_a_file(algorithm.settings.name)
        raise ExperimentError(
            f"the devices of {label} keep state that assumes their updates arrive exactly. "
            f"{'Give the class a state_as_sent method' if is_own else 'Use fedpd'}, "
            'or set compression.kind = "none".'
        )
    # The state's error is coded again with the next update. That leaves up to 2 / (2**bits − 1) of it.
    if algorithm.state_vectors and settings.kind == "quantised" and settings.bits == 1:
        raise ExperimentError(
            f"with compression.bits = 1, rounding errors grow from round to round in the state of {label}. "
            "Use 2 bits or more."
        )


def check_has_base(algorithm: FedAvg, broadcast: Broadcast) -> None:
    if broadcast.wants_model and broadcast.model is None:
        raise ExperimentError(
            f"a compressed update is a difference from the downloaded model, and {algorithm.label} "
            'broadcasts none. Broadcast the model, or set compression.kind = "none".'
        )


def _follows_what_is_sent(kind: type[FedAvg]) -> bool:
    """An inherited `state_as_sent` knows nothing of the state that a newer `reply` keeps."""
    newest = next(each for each in kind.__mro__ if {"reply", "state_as_sent"} & vars(each).keys())
    return "state_as_sent" in vars(newest)
