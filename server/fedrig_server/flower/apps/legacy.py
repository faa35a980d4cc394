"""Adapts the older strategies of `flwr.server.strategy`, which `server_fn` apps use, to the current API."""

from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.common import GetParametersIns, Parameters, bytes_to_ndarray
from flwr.server import SimpleClientManager
from flwr.server.strategy import Strategy as OlderStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedrig_core.net.flower_internals import RUN_ID, TooFewNodesError, legacy_parts
from fedrig_core.net.wire import NUMPY_ENCODING
from fedrig_server.flower.apps.scores import numbers

_records, _Proxy = legacy_parts()


class _Clients(SimpleClientManager):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        for node in grid.get_node_ids():
            self.register(_Proxy(node, grid, RUN_ID))

    def wait_for(self, num_clients: int, timeout: int = 0) -> bool:
        if len(self) < num_clients:
            raise TooFewNodesError
        return True


class LegacyStrategy(Strategy):
    """Wraps an older strategy, and translates between its `Parameters` and the current API's messages."""

    def __init__(self, strategy: OlderStrategy) -> None:
        self.strategy = strategy
        self._proxies: dict[int, Any] = {}

    def initial_arrays(self, grid: Grid, timeout_s: float) -> ArrayRecord:
        clients = _Clients(grid)
        parameters = self.strategy.initialize_parameters(clients)
        if parameters is None:
            first = next(iter(clients.all().values()))
            parameters = first.get_parameters(GetParametersIns({}), timeout_s, 0).parameters
        return _to_arrays(parameters)

    def evaluate_centrally(self, server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
        found = self.strategy.evaluate(server_round, _to_parameters(arrays))
        return None if found is None else _to_metrics({**found[1], "loss": found[0]})

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        orders = self.strategy.configure_fit(server_round, _to_parameters(arrays), _Clients(grid))
        return self._messages(orders, _records.fitins_to_recorddict, MessageType.TRAIN, server_round)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        results = self._results(replies, lambda content: _records.recorddict_to_fitres(content, False))
        parameters, metrics = self.strategy.aggregate_fit(server_round, *results)
        return None if parameters is None else _to_arrays(parameters), _to_metrics(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        orders = self.strategy.configure_evaluate(server_round, _to_parameters(arrays), _Clients(grid))
        return self._messages(orders, _records.evaluateins_to_recorddict, MessageType.EVALUATE, server_round)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        results = self._results(replies, _records.recorddict_to_evaluateres)
        loss, metrics = self.strategy.aggregate_evaluate(server_round, *results)
        return _to_metrics({**metrics, "loss": loss})

    def summary(self) -> None:
        pass

    def _messages(
        self, orders: Any, write: Callable[..., Any], kind: str, server_round: int
    ) -> list[Message]:
        self._proxies = {proxy.node_id: proxy for proxy, _ in orders}
        return [
            Message(write(order, True), proxy.node_id, kind, group_id=str(server_round))
            for proxy, order in orders
        ]

    def _results(self, replies: Iterable[Message], read: Callable[..., Any]) -> tuple[list[Any], list[Any]]:
        results: list[Any] = []
        failures: list[Any] = []
        for reply in replies:
            if reply.has_error():
                failures.append(RuntimeError(reply.error.reason))
            else:
                pair = self._proxies[reply.metadata.src_node_id], read(reply.content)
                (failures if pair[1].status.code.value else results).append(pair)
        return results, failures


def _to_arrays(parameters: Parameters) -> ArrayRecord:
    if parameters.tensor_type == NUMPY_ENCODING:
        return ArrayRecord([bytes_to_ndarray(each) for each in parameters.tensors])
    kind = parameters.tensor_type
    return ArrayRecord(
        {str(place): Array("", (), kind, each) for place, each in enumerate(parameters.tensors)}
    )


def _to_parameters(arrays: ArrayRecord) -> Parameters:
    parameters: Parameters = _records.arrayrecord_to_parameters(arrays, True)
    return parameters


def _to_metrics(values: dict[str, Any]) -> MetricRecord:
    plain = {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}
    return MetricRecord({**numbers(plain)})
