from bench.render.document import Findings, Point
from bench.stats.estimates import rows_of
from toys.lengths.analyse import estimates


def findings(run):
    return Findings(
        verdict=[Point("The longest prompt", f"has {row.value} tokens.") for row in rows_of(estimates(run))]
    )
