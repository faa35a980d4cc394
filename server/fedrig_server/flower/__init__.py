"""The algorithms as Flower strategies, and the ServerApp that runs them."""
