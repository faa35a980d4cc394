"""The simulated fleet: computed times, and real training without a network."""
