"""Chooses whether simulated devices train on the CPU or the GPU, and builds their trainer."""

from collections.abc import Callable

import torch

from fedrig_core.learning.randomness import CPU
from fedrig_server.federation import Federation
from fedrig_server.simulator.cohort import CohortTrainer
from fedrig_server.simulator.gpu import gpu_problem


def build_trainer(
    federation: Federation, inform: Callable[[str], None], warn: Callable[[str], None]
) -> CohortTrainer:
    assert federation.data is not None
    experiment, threads = federation.experiment, federation.threads
    processor, where = CPU, f"up to {threads.size} cores" if threads.size > 1 else "one core"
    module, spares = federation.module, federation.spare_modules
    if gpu := _usable_gpu(federation, warn):
        processor, module, spares = gpu, federation.task.build_model(experiment), ()
        where = f"the GPU ({torch.cuda.get_device_name(processor)}; fleet.gpu = false keeps to the CPU)"
        # By default cuDNN rounds to ten bits, and may add up in any order.
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
    trainer = CohortTrainer(
        module, experiment, federation.data.train, threads, processor, federation.task.objective, spares
    )
    inform(f"Devices train on {where}, {trainer.method}.")
    return trainer


def _usable_gpu(federation: Federation, warn: Callable[[str], None]) -> torch.device | None:
    if not federation.experiment.fleet.gpu or not torch.cuda.is_available():
        return None
    gpu = torch.device("cuda", torch.cuda.current_device())
    if problem := gpu_problem(federation, gpu):
        warn(f"The GPU is not used, since {problem}. Set fleet.gpu = false to choose the CPU yourself.")
        return None
    return gpu
