"""Names this fedrig by version and source, since two checkouts of one version can give different numbers."""

from functools import cache

from fedrig_core import __version__
from fedrig_core.resources import shipped
from fedrig_core.source_digest import source_digest

_PACKAGES = ("fedrig", "fedrig_server", "fedrig_client", "fedrig_core")


@cache
def release() -> str:
    files = [*shipped("traces").values(), *shipped("device_profiles").values()]
    return f"fedrig {__version__} (source {source_digest(_PACKAGES, files)})"
