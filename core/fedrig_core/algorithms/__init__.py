"""Defines the algorithms. Each has a device's half and a server's half, and knows nothing of Flower."""

from fedrig_core.algorithms.fedavg import FedAvg
from fedrig_core.algorithms.fedbuff import FedBuff
from fedrig_core.algorithms.fedmed import FedMed
from fedrig_core.algorithms.fedpd import FedPD
from fedrig_core.algorithms.fedpd_faithful import FaithfulFedPD
from fedrig_core.algorithms.fedprox import FedProx
from fedrig_core.algorithms.qfedavg import QFedAvg
from fedrig_core.algorithms.scaffold import Scaffold

Algorithm = FedAvg

ALGORITHMS: dict[str, type[Algorithm]] = {
    algorithm.name: algorithm
    for algorithm in (FedAvg, FedProx, QFedAvg, Scaffold, FedPD, FaithfulFedPD, FedMed, FedBuff)
}
