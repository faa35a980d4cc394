"""q-FedAvg (Li et al., 2020): devices with a higher loss F_i count for more.

With L = 1/γ and d_i = L(x − y_i):  h_i = q F_i^(q−1) ‖d_i‖² + L F_i^q,  x ← x − Σ r_i F_i^q d_i / Σ r_i h_i.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedrig_core.algorithms.fedavg import FedAvg, Reply, model_of

LOSS_EPSILON = 1e-10


class QFedAvg(FedAvg):
    """Weighs each device's move by a power of its loss, to make accuracy more even across devices."""

    name = "qfedavg"
    label = "q-FedAvg"
    measures_loss = True
    weighs_by_loss = True

    def combine(self, x: Tensor, replies: Iterable[tuple[float, Reply]], population_weight: float) -> Tensor:
        q, lipschitz = self.settings.q, 1 / self.experiment.training.learning_rate
        direction = torch.zeros_like(x)
        curvature = plain_curvature = highest_loss = 0.0
        for weight, reply in replies:
            assert reply.loss_before is not None
            loss = reply.loss_before + LOSS_EPSILON
            # F^q overflows in a diverging run, so the sums are kept in units of the highest one so far.
            if loss > highest_loss:
                shrink, highest_loss = (highest_loss / loss) ** q, loss
                direction.mul_(shrink)
                curvature, plain_curvature = curvature * shrink, plain_curvature * shrink
            emphasis = weight * (loss / highest_loss) ** q
            step = (x - model_of(reply).parameters).mul_(lipschitz)
            direction.add_(step, alpha=emphasis)
            if reply.unscaled_move is not None:  # h_i is the curvature where the device trained
                step = reply.unscaled_move * lipschitz
            plain_curvature += emphasis * lipschitz
            curvature += emphasis * (q * float(step.dot(step)) / loss + lipschitz)
        # Long local runs, or a loss near zero, shrink the step. This shows by how much.
        self.diagnostics = {"step_scale": plain_curvature / curvature}
        return x - direction / curvature
