"""Which of an app's replies are rejected for their shapes."""

import pytest
from flwr.server import strategy as older
from flwr.serverapp import strategy as current

from fedrig_server.flower.apps.legacy import LegacyStrategy
from fedrig_server.flower.apps.shapes import mismatched_replies

MODEL, ROW, MORE = ({"w": (3, 4)}, {"w": (1, 4)}, {"w": (3, 4), "b": (3,)})


class Own(current.FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


def private(strategy):
    return current.DifferentialPrivacyServerSideFixedClipping(strategy, 1, 1, 2)


@pytest.mark.parametrize(
    ("strategy", "replies", "rejected", "said"),
    [
        (current.FedAvg(), [MODEL, MODEL], [], None),
        (current.FedAvg(), [ROW, ROW, MODEL], [0, 1], "'w' is (1, 4), not (3, 4)"),
        (current.FedMedian(), [MORE, MODEL], [0], "'b' is (3,), not absent"),
        (private(current.FedAvg()), [MODEL, {}], [1], "'w' is absent"),
        (LegacyStrategy(older.FedAvg()), [MODEL, ROW], [1], "wrong_shape"),
        (current.FedAvg(), [ROW, MORE, MORE], [0], "wrong_shape"),
        (current.FedAvg(), [ROW, ROW], [], "differ from the model that was sent"),
        (current.FedAvg(), [MORE, MORE], [], None),
        (private(Own()), [MODEL, ROW], [], "aggregates in its own way"),
        (current.FedXgbBagging(), [MODEL, ROW], [], None),
    ],
)
def test_only_flowers_own_arithmetic_is_guarded(strategy, replies, rejected, said):
    warnings = []
    shapes = {number: frozenset(each.items()) for number, each in enumerate(replies)}
    found = mismatched_replies(
        strategy, frozenset(MODEL.items()), shapes, lambda text, topic: warnings.append(text)
    )
    assert found == rejected
    assert [said in text for text in warnings] == [True] * bool(said)
