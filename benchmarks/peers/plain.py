"""FedAvg as a plain PyTorch loop."""

import sys
from pathlib import Path

import torch

from benchmarks.peers.work import Work


def main(work: Work) -> None:
    model, samples = work.model(), work.all_samples()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    for round_number, cohort in enumerate(work.cohorts, 1):
        totals, count = {name: torch.zeros_like(value) for name, value in weights.items()}, 0
        for device in cohort:
            inputs, labels = samples[round_number, device]
            model.load_state_dict(weights)
            work.train(model, inputs, labels)
            for name, value in model.state_dict().items():
                totals[name].add_(value, alpha=len(labels))
            count += len(labels)
        weights = {name: total / count for name, total in totals.items()}
        work.end_round()
    work.save(weights)


if __name__ == "__main__":
    main(Work(Path(sys.argv[1])))
