"""Evaluates a model when some boards hold test data or personal layers that the server never sees."""

import math
import uuid
from collections.abc import Callable
from functools import cache

from flwr.app import ArrayRecord, Message, MessageType, MetricRecord, RecordDict

from fedrig_core.learning.evaluation import Scores
from fedrig_core.learning.weights import Weights
from fedrig_core.net import records
from fedrig_core.net.wire import MalformedMessageError
from fedrig_core.record.warn_once import WarnOnce
from fedrig_core.user_code.lookup import data_manifest_of
from fedrig_server.boards.roster import OFF_THE_CLOCK, Roster
from fedrig_server.boards.scores import Part, join, one_device
from fedrig_server.federation import Federation
from fedrig_server.network.grid import GrpcGrid, take_reply
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.submodels.personal_store import PersonalStore
from fedrig_server.submodels.scoring import score_model
from fedrig_server.waiting import result_of

_TABLE_POWERS = {"rmse": 2, "mae": 1}


class Scorer:
    """Has each board score the model on its own test data, and joins those scores with the server's."""

    def __init__(
        self, federation: Federation, grid: GrpcGrid, roster: Roster, warn: Callable[[str], None]
    ) -> None:
        self._federation = federation
        self._grid = grid
        self._roster = roster
        self._warn_once = WarnOnce(warn)
        is_table = (
            federation.experiment.has_own_task and data_manifest_of(federation.experiment).feature_names
        )
        self._powers = _TABLE_POWERS if is_table else {}

    def __call__(self, model: Weights, personal: PersonalStore) -> Scores:
        """Scores the model. Device time stands still meanwhile, so no trace or link limit applies."""
        federation, asked = self._federation, []

        @cache
        def arrays_at(width: float) -> ArrayRecord:
            layout = federation.at_width(width).layout
            return records.to_record(layout.named(federation.slice_of(model, width)))

        for name, device in self._roster.places.items():
            if samples := self._roster.holdings[name].test_samples:
                width, last = federation.scored_width(device), personal.last_task(device)
                order = records.Order("scores", 0, "", None, width=width, last_personal=last)
                content = RecordDict(
                    {"arrays": arrays_at(width), "config": records.write_order(order, False)}
                )
                message = Message(content, device, MessageType.EVALUATE)
                answer = self._grid.submit(uuid.uuid4().hex, message, OFF_THE_CLOCK, keep_state=False)
                asked.append((name, samples, message, answer))
        seen = score_model(federation, model, personal)
        assert seen is not None and federation.seen_test is not None
        parts = [Part("server", int(federation.seen_test.offsets[-1]), seen)]
        for name, samples, message, answer in asked:
            if scores := self._read(message, result_of(answer)):
                parts.append(Part(name, samples, scores))
            else:
                self._warn_once(
                    f"The board '{name}' gave no scores when it was asked. Such evaluations leave it out, "
                    "as their evaluated_devices shows."
                )
        return join(parts, self._powers)

    def _read(self, message: Message, result: TurnResult) -> Scores | None:
        try:
            reply = take_reply(message, result)
        except MalformedMessageError:
            return None
        if reply.has_error() or set(reply.content.metric_records) != {"scores", "metrics"}:
            return None
        usual, own = (_finite(reply.content.metric_records[name]) for name in ("scores", "metrics"))
        objective, accuracy = self._federation.task.objective, usual.get("accuracy")
        if (accuracy is None) != (objective.correct is None) or not 0 <= (accuracy or 0) <= 1:
            return None
        return one_device(
            accuracy, usual.get("loss"), {name: own[name] for name in objective.metrics if name in own}
        )


def _finite(record: MetricRecord) -> dict[str, float]:
    return {name: each for name, each in record.items() if isinstance(each, float) and math.isfinite(each)}
