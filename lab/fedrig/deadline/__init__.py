"""Finds the critical deadline: the least at which, on average, enough of a round's clients are on time."""
