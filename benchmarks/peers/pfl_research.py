"""FedAvg on pfl-research: in one process, or under torchrun in one for each core."""

import os
import sys
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.peers.work import Work


class WithLoss(nn.Module):
    def __init__(self, model: nn.Module, reduction: str) -> None:
        super().__init__()
        self.model, self.reduction = model, reduction

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.model(inputs), labels, reduction=self.reduction)

    @torch.no_grad()
    def metrics(self, inputs: Tensor, labels: Tensor) -> dict[str, Any]:
        return {"loss": Weighted(float(self.loss(inputs, labels)), len(labels))}


def main(work: Work) -> None:
    module, samples = WithLoss(work.model(), work.training.loss_reduction), work.all_samples()
    model = PyTorchModel(
        module, partial(torch.optim.SGD, momentum=work.momentum), torch.optim.SGD(module.parameters(), 1.0)
    )
    # With the users' sizes, pfl balances its processes. It draws users ahead, past the last round.
    sizes = {user: len(labels) for user, (_, labels) in samples.items()}
    users = FederatedDataset(lambda user: Dataset(samples[user]), cycle(samples).__next__, sizes)

    class Clock(TrainingProcessCallback):  # type: ignore[misc]
        def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Any]:
            work.end_round()
            return False, Metrics()

    rounds, training = len(work.cohorts), work.training
    FederatedAveraging().run(
        # It evaluates in the first round only, which is not timed.
        NNAlgorithmParams(rounds, rounds + 1, work.experiment.select, val_cohort_size=None),
        SimulatedBackend(users, users, [WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1,
            local_learning_rate=training.learning_rate,
            local_batch_size=training.batch_size,
        ),
        NNEvalHyperParams(local_batch_size=None),
        [Clock()],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        work.save(module.model.state_dict())


if __name__ == "__main__":
    main(Work(Path(sys.argv[1])))
