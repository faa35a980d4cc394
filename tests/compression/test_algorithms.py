"""The algorithms whose devices keep state, on the specification's small problem."""

import pytest
import torch

from fedrig_core.compression.replies import compressor_for
from fedrig_core.experiment.schema import CompressionSettings
from tests.algorithms.harness import VECTORS, Rig, make_experiment
from tests.algorithms.test_properties import train_in_numpy


@pytest.mark.parametrize("settings", [{"kind": "quantised", "bits": 2}, {"kind": "sparse", "share": 0.3}])
@pytest.mark.parametrize(("name", "key"), [("scaffold", "control"), ("fedpd", "dual")])
def test_the_servers_state_stays_the_mean_and_the_optimum_is_reached(name, key, settings):
    experiment = make_experiment(name, eta=2).model_copy(
        update={"compression": CompressionSettings(**settings)}
    )
    rig = Rig(experiment, train=train_in_numpy)
    rig.compressor = compressor_for(rig.algorithm, 15)
    for number in range(70):
        rig.play(20, lost=[number % 6])
        states = [weight * rig.states[device].get(key, 0) for device, weight in enumerate(rig.weights)]
        mean = sum(states).double() / sum(rig.weights)
        torch.testing.assert_close(rig.algorithm.server_state[key], mean, rtol=0, atol=1e-6)
    # Adding the same to every class's weights changes no prediction, so nothing undoes such an error.
    miss = rig.model.parameters - torch.tensor(VECTORS["optimum"]["weights"])
    by_class = torch.cat([miss[:12].view(3, 4), miss[12:, None]], dim=1)
    assert (by_class - by_class.mean(0)).abs().max() < 1e-4  # FedAvg's is over 0.05
