"""fedrig: a real networked federated-learning testbed."""

from fedrig_core import __version__

__all__ = ["__version__"]
