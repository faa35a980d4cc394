"""Runs the command line for `python -m fedrig`."""

from fedrig.cli import main

main()
