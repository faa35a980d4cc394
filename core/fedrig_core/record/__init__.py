"""What a run records: its events, and the figures that follow from them."""
