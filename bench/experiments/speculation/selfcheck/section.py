from bench.experiments.speculation.analyse import all_curves
from bench.experiments.speculation.selfcheck.analyse import self_checks
from bench.render.document import Column, Findings, Table
from bench.runs.run import Run
from bench.stats.bootstrap import show_estimate


def findings(run: Run) -> Findings:
    rows = []
    for check in self_checks(all_curves(run)):
        measured = "; ".join(f"{name}: {show_estimate(found, '{:.3f}×')}" for name, found in check.measured.items())
        rows.append([check.name, check.expected, measured, check.status])
    table = Table(
        "selfcheck",
        "Self-check",
        [
            Column("check", "Check"),
            Column("expected", "Expected"),
            Column("measured", "Measured"),
            Column("outcome", "Outcome"),
        ],
        rows,
    )
    return Findings(verdict=[table] if rows else [])
