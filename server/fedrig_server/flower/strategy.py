"""Any of fedrig's algorithms as a Flower strategy, with commit and rollback of the devices' state."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedrig_core.aggregation.screening import Fault, Screener
from fedrig_core.algorithms import Algorithm
from fedrig_core.algorithms.fedavg import Broadcast, Update
from fedrig_core.compression.replies import compressor_for
from fedrig_core.learning.weights import Layout, Weights
from fedrig_core.net import records

_FLOWER_LOG = logging.getLogger("flwr")


class AlgorithmStrategy(Strategy):
    """Trains every node of the grid it is given. A round that is never aggregated changes nothing."""

    def __init__(
        self,
        algorithm: Algorithm,
        layout: Layout,
        population_weight: float,
        warn: Callable[[str], None] = _FLOWER_LOG.warning,
    ) -> None:
        self.algorithm = algorithm
        self.state_epoch = 0
        self._layout = layout
        self._population_weight = population_weight
        self.last_accepted: dict[int, str] = {}
        self._orders: dict[int, ConfigRecord] = {}
        self._model: Weights | None = None
        self._compressor = compressor_for(algorithm, layout.parameter_count)
        self.broadcast = Broadcast(None)  # the latest round's
        self._screener = Screener(algorithm, warn)
        self._expected: dict[str, records.Forms] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        model = self._model = records.read_model(self._layout, arrays)
        broadcast = self.broadcast = self.algorithm.broadcast(model, server_round)
        shared = records.write_arrays(self._layout, broadcast.model, broadcast.vectors)
        code_bytes = self._compressor.vector_bytes if self._compressor else None
        self._expected = records.update_forms(
            self._layout, arrays, broadcast.wants_model, self.algorithm.reply_vectors, code_bytes
        )
        self._orders = {}
        for node in grid.get_node_ids():
            order = records.Order(uuid.uuid4().hex, server_round, self.last_accepted.get(node, ""), None)
            self._orders[node] = ConfigRecord({**config, **records.write_order(order, broadcast.wants_model)})
        return [
            Message(RecordDict({**shared, "config": order}), node, MessageType.TRAIN)
            for node, order in self._orders.items()
        ]

    def update_in(
        self, reply: Message, samples: int | None = None, base: Weights | None = None
    ) -> Update | str:
        """The update, or else why the reply cannot be used.

        `samples` is what its device is known to train on. `base` is the model that the device downloaded,
        if that was not the latest round's.
        """
        if reply.has_error() and reply.error.code == records.WRONG_REPLY_CODE:
            return self._screener.reject(Fault("wrong_shape", reply.error.reason or ""))
        if reply.has_error():
            return "state_missing" if reply.error.code == records.STATE_MISSING_CODE else "error"
        if self._expected.keys() - {"vectors"} and not any(reply.content.array_records.values()):
            return "empty"
        forms = {name: records.forms(record) for name, record in reply.content.array_records.items()}
        if forms != self._expected:
            return "wrong_shape"
        base = base or self.broadcast.model
        decode = partial(self._compressor.decode, base=base) if self._compressor else None
        try:
            update = records.read_update(self._layout, reply.content, decode)
        except (KeyError, TypeError, ValueError, EOFError):
            return "malformed"
        return self._screener.screen(update, samples)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """`replies` is read once, so a generator keeps only one of them in memory."""
        assert self._model is not None
        accepted: dict[int, str] = {}

        def usable() -> Iterator[Update]:
            for reply in replies:
                node = reply.metadata.src_node_id
                is_awaited = node in self._orders and node not in accepted
                if is_awaited and isinstance(update := self.update_in(reply), Update):
                    accepted[node] = str(self._orders[node]["task-id"])
                    yield update

        updates = usable()
        if (first := next(updates, None)) is None:
            return None, None
        model = self.algorithm.aggregate(self._model, chain([first], updates), self._population_weight)
        for _ in updates:  # a round without an exchange reads none, yet commits them all
            pass
        self.last_accepted |= accepted
        return records.to_record(self._layout.named(model)), MetricRecord({**self.algorithm.diagnostics})

    def reset_state(self) -> None:
        """A device lost its state, so the server's no longer describes the population. Start both anew."""
        self.state_epoch += 1
        self.last_accepted.clear()
        self.algorithm.reset_state()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # the fleet evaluates, outside device time

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        log(
            logging.INFO, "\t└──> %s, weighted by %s", self.algorithm.label, self.algorithm.settings.weighting
        )
