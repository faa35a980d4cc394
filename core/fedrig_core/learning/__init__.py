"""Models as vectors, local training and evaluation."""
