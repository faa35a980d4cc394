"""The fleets, which say how long tasks take: the simulated one computes it, and the others measure it."""
