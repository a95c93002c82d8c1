from bench.experiments.selfcheck.analyse import self_checks
from bench.experiments.speedup.analyse import all_curves
from bench.render.document import Findings, Table, columns
from bench.runs.run import Run
from bench.stats.bootstrap import show_estimate


def findings(run: Run) -> Findings:
    rows = []
    for check in self_checks(all_curves(run)):
        measured = "; ".join(f"{name}: {show_estimate(found, '{:.3f}×')}" for name, found in check.measured.items())
        rows.append([check.name, check.expected, measured, check.status])
    table = Table("selfcheck", "Self-check", columns("Check", "Expected", "Measured", "Outcome"), rows)
    return Findings(verdict=[table] if rows else [])
