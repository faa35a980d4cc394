"""Sends tasks to workers over gRPC and holds each to its limits, behind Flower's `Grid` interface."""
