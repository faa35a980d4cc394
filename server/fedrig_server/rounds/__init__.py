"""The round protocol, and the loop that drives a fleet by it."""
