"""Writes one direction of a link into a worker's offer, and reads it back."""

from fedrig_core.links.rates import Rates
from fedrig_core.net import rig_pb2
from fedrig_core.net.tc_commands import Shape


def shape_to_message(shape: Shape) -> rig_pb2.Shape:
    steps = shape.rates.steps if shape.rates else []
    return rig_pb2.Shape(
        bytes_per_s=shape.bytes_per_s,
        latency_s=shape.latency_s,
        loss=shape.loss,
        step_starts_s=[start_s for start_s, _ in steps],
        step_bytes_per_s=[rate for _, rate in steps],
        from_transfer_start=shape.from_transfer_start,
    )


def shape_from_message(told: rig_pb2.Shape) -> Shape:
    rates = Rates(zip(told.step_starts_s, told.step_bytes_per_s, strict=True)) if told.step_starts_s else None
    return Shape(told.bytes_per_s, told.latency_s, told.loss, rates, told.from_transfer_start)
