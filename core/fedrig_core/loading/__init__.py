"""Loads an experiment, and refuses or warns about what would go wrong before its run starts."""
