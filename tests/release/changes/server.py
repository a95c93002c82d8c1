"""Runs of `server`."""

_CANDIDATES = range(1, 5)

RENAMED = {
    (table, "At once"): (table, "Concurrency")
    for table in ("server-filters", "server-settings", *(f"server-timings-{number}" for number in (0, *_CANDIDATES)))
} | {
    (f"server-timings-{number}", was): (f"server-timings-{number}", now)
    for number in (0, *_CANDIDATES)
    for was, now in (("First, ms", "First token, ms"), ("First p95, ms", "First token p95"))
}
# Each candidate had a table of its own. They are now `server-speedups` and `server-kinds`.
DROPPED = [f"server-{table}-{number}" for table in ("verdicts", "kinds") for number in _CANDIDATES]
MENDED = {
    (f"server-timings-{number}", "ms/token"): "It weighed requests otherwise than the speed-up, so the two disagreed."
    for number in _CANDIDATES
} | {
    (f"server-kinds-{number}", "Requests"): "It was a total over every load, beside figures that each rest on one."
    for number in _CANDIDATES
}
