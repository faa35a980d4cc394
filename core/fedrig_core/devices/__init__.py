"""Models the devices of an experiment: their hardware and links, and how long their tasks take."""
