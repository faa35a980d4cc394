"""fedrig: a real networked federated-learning testbed.

Each name loads when it is first used, so that a worker, or a task's file, loads no server code.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedrig_core import __version__
from fedrig_core.errors import FedrigError, InputError

if TYPE_CHECKING:
    from fedrig.api import Run, load_run, run
    from fedrig_core.aggregation.combiners import Combiner, WeightedMove
    from fedrig_core.aggregation.optimizers import ServerOptimizer
    from fedrig_core.aggregation.staleness import StalenessRule
    from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State, Update
    from fedrig_core.context import Context
    from fedrig_core.learning.training import LocalProblem, Trained
    from fedrig_core.learning.weights import Weights
    from fedrig_core.selection.selector import Observation, SelectionContext, Selector
    from fedrig_core.user_code.task import Task

__all__ = [
    "Broadcast",
    "Combiner",
    "Context",
    "FedAvg",
    "FedrigError",
    "InputError",
    "LocalProblem",
    "Observation",
    "Reply",
    "Run",
    "SelectionContext",
    "Selector",
    "ServerOptimizer",
    "StalenessRule",
    "State",
    "Task",
    "Trained",
    "Update",
    "WeightedMove",
    "Weights",
    "__version__",
    "load_run",
    "run",
]
_HOMES = {
    **dict.fromkeys(("Run", "load_run", "run"), "fedrig.api"),
    **dict.fromkeys(("Broadcast", "FedAvg", "Reply", "State", "Update"), "fedrig_core.algorithms.fedavg"),
    **dict.fromkeys(("LocalProblem", "Trained"), "fedrig_core.learning.training"),
    **dict.fromkeys(("Combiner", "WeightedMove"), "fedrig_core.aggregation.combiners"),
    **dict.fromkeys(("Observation", "SelectionContext", "Selector"), "fedrig_core.selection.selector"),
    "ServerOptimizer": "fedrig_core.aggregation.optimizers",
    "StalenessRule": "fedrig_core.aggregation.staleness",
    "Weights": "fedrig_core.learning.weights",
    "Context": "fedrig_core.context",
    "Task": "fedrig_core.user_code.task",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedrig' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
