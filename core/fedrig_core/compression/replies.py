"""Compresses a device's reply for upload, and restores it on the server. Every fleet uses this code."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fedrig_core import seeds
from fedrig_core.algorithms.fedavg import FedAvg, Reply
from fedrig_core.compression.codec import Codec
from fedrig_core.compression.quantised import Quantised
from fedrig_core.compression.sparse import Sparse
from fedrig_core.learning.training import Job
from fedrig_core.learning.weights import Weights


@dataclass(frozen=True)
class Coded:
    """Holds a compressed `Reply`. Its buffers are not compressed, as a variance must not turn negative."""

    difference: Tensor | None  # of its parameters from those that the device downloaded
    buffers: Mapping[str, Tensor]
    vectors: Mapping[str, Tensor]
    loss_before: float | None


class Compressor:
    """Encodes and decodes whole replies with one codec. Threads may share one."""

    def __init__(self, algorithm: FedAvg, codec: Codec) -> None:
        self._algorithm = algorithm
        self._codec = codec
        self.vector_bytes = codec.nbytes

    def encode(self, reply: Reply, base: Weights | None, job: Job) -> Coded:
        def code(purpose: str, vector: Tensor) -> Tensor:
            draws = seeds.generator(self._algorithm.experiment.seed, purpose, job.round_number, job.device)
            return torch.from_numpy(self._codec.encode(vector.float().numpy(), draws))

        vectors = {name: code(f"rounding of {name}", vector) for name, vector in reply.vectors.items()}
        if reply.model is None:
            return Coded(None, {}, vectors, reply.loss_before)
        assert base is not None
        difference = code("rounding", reply.model.parameters - base.parameters)
        return Coded(difference, reply.model.buffers, vectors, reply.loss_before)

    def decode(self, coded: Coded, base: Weights | None) -> Reply:
        """Restores a reply, given the model that the device downloaded. A bad code raises ValueError."""
        vectors = {name: self._vector(code) for name, code in coded.vectors.items()}
        if coded.difference is None:
            return Reply(None, vectors, coded.loss_before)
        assert base is not None
        parameters = base.parameters + self._vector(coded.difference)
        return Reply(Weights(parameters, coded.buffers), vectors, coded.loss_before)

    def _vector(self, code: Tensor) -> Tensor:
        if (code.dtype, code.shape) != (torch.uint8, (self.vector_bytes,)):
            raise ValueError("a code has the wrong length or type")
        return torch.from_numpy(self._codec.decode(code.numpy()))


def compressor_for(algorithm: FedAvg, parameter_count: int) -> Compressor | None:
    settings = algorithm.experiment.compression
    match settings.kind:
        case "none":
            return None
        case "quantised":
            return Compressor(algorithm, Quantised(parameter_count, settings.bits))
        case "sparse":
            return Compressor(algorithm, Sparse(parameter_count, settings.share))
