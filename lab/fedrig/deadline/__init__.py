"""`fedrig deadline`: the least deadline at which, on average, enough of a round's clients are on time."""
