"""Runs of `tune`."""

RENAMED = {
    ("tune-gains", "Requests at once"): ("tune-gains", "Concurrency"),
    ("tune-gains", "Measured, by token"): ("tune-gains", "Speed-up"),
}
# Projections are of a drafter alone, so they now have tables of their own: `tune-projections` and `tune-replayed`.
DROPPED = [("tune-gains", "Projected"), *(("tune-candidates", f"Projected at {load}") for load in (1, 8, 32))]
MENDED = {("tune-gains", "After"): "It weighed requests otherwise than the speed-up, so the two could disagree."}
