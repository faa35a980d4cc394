"""FedMed (Yin et al., 2018) is FedAvg with the median as its combiner."""

from fedrig_core.algorithms.fedavg import FedAvg


class FedMed(FedAvg):
    """Takes the unweighted median of each coordinate."""

    name = "fedmed"
    label = "FedMed"
    _own_combiner = "median"
    _takes_combiner = False  # with another, its label would mislead
