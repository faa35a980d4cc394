"""Trainers, which get the devices' updates: in this process, or from workers over a Flower `Grid`."""
