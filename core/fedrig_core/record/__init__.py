"""Records a run as a log of events, and computes its figures from them."""
