"""Runs of `tune`."""

# Projections are of a drafter alone, so they now have tables of their own: `tune-projections` and `tune-replayed`.
DROPPED = [("tune-gains", "Projected"), *(("tune-candidates", f"Projected at {load}") for load in (1, 8, 32))]
MENDED = {("tune-gains", "After"): "It weighed requests otherwise than the speed-up, so the two could disagree."}
