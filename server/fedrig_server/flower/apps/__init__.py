"""Runs a user's Flower app as it is, with fedrig's round loop in place of its own."""
