"""Checks that seeded faults leave a run's result unchanged.

    python -m benchmarks.faults [PART ...] [KEY=VALUE ...]

The `kills` parts simulate Synthetic, kill the run at random moments, and resume it. It must end with the
unbroken run's model, tasks and rounds.

The `network` parts put a run on containers through faults, which kill or freeze the server or a worker, or
cut a worker's link. Its model must equal the simulator's, given the updates that it accepted.

`parts.py` lists the parts. Name one as `network/secure`, or several as `network` or `secure`. Any keys
override the experiments' own. The runs of a part that misses a check stay in `runs/`.
"""
