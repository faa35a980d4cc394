"""Runs the command line for `python -m fedrig`."""

from fedrig_core.quick_imports import quick_imports

with quick_imports():
    from fedrig.cli import main

main()
