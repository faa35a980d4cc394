"""Scores each device with the model that it holds: its own slice, and its own personal layers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedrig_core.data.federated import Split
from fedrig_core.data.partition import Indices
from fedrig_core.learning.evaluation import Scores, scores_of
from fedrig_core.learning.prediction import Predictions, Predictor
from fedrig_core.learning.weights import Weights
from fedrig_core.submodels.personal import Personal, SharedLayout
from fedrig_server.federation import Federation
from fedrig_server.submodels.personal_store import PersonalStore


def score_model(federation: Federation, model: Weights, personal: PersonalStore) -> Scores | None:
    """Returns the scores on the test data that the server holds. An untrained device has the first layers."""
    test = federation.seen_test
    if test is None or not test.offsets[-1] or not federation.scores_slices:
        return federation.evaluate(model)
    seed, objective, samples = federation.experiment.seed, federation.task.objective, int(test.offsets[-1])
    found, summed_loss = Predictions(np.zeros(samples), np.zeros(samples, dtype=np.int64)), 0.0
    slices = {width: federation.slice_of(model, width) for width in (1.0, *federation.submodels)}
    for devices, layers in _alike(federation, test, personal):
        view = federation.at_width(width := federation.scored_width(devices[0]))
        if isinstance(view.layout, SharedLayout):
            view.layout.write(view.module, slices[width], layers)
        else:
            view.layout.write(view.module, slices[width])
        part, places = _only(test, devices)
        own = Predictor([view.module, *view.spare_modules], part, view.threads, seed, objective).run()
        found.correct[places], found.counts[places] = own.correct, own.counts
        found.batches += own.batches
        summed_loss += own.loss * int(own.counts.sum())
    found.loss = summed_loss / max(1, int(found.counts.sum()))
    return scores_of(found, test, objective)


def _alike(
    federation: Federation, test: Split, personal: PersonalStore
) -> Iterator[tuple[list[int], Personal]]:
    """Yields the devices that have test data, in groups that hold the same model."""
    trained, untrained = set(personal.devices()), dict[float, list[int]]()
    for device in np.flatnonzero(test.counts).tolist():
        if device in trained:
            yield [device], personal.layers_of(device)
        else:
            untrained.setdefault(federation.scored_width(device), []).append(device)
    for devices in untrained.values():
        yield devices, {}


def _only(test: Split, devices: list[int]) -> tuple[Split, Indices]:
    """Returns a split in which only these devices hold their samples, and where `test` has those."""
    firsts, ends = test.offsets[devices], test.offsets[np.add(devices, 1)]
    places = np.concatenate([*map(np.arange, firsts, ends)])
    counts = np.zeros(devices[-1] + 2, dtype=np.int64)
    counts[np.add(devices, 1)] = ends - firsts
    return replace(test, offsets=counts.cumsum(), rows=test.rows_at(places)), places
