"""Defines what crosses the network between the server and its workers, and shapes their links."""
