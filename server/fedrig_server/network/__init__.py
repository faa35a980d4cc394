"""Flower's Grid over gRPC, with limits on each task."""
