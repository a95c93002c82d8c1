"""The closing section: how far to trust the run, and how to make it again."""

import shlex

from bench.analysis.bootstrap import Estimate, Resampler
from bench.analysis.findings import Findings
from bench.analysis.selfcheck import self_checks
from bench.analysis.share import best_threads
from bench.analysis.speedup import having, noise_floor, speedup_samples
from bench.plan import CONTROL
from bench.report.cautions import cautions
from bench.report.document import Code, Column, Element, Heading, Table, show_estimate
from bench.report.words import counted
from bench.results.run import Run


def selfcheck_table(findings: Findings) -> Table:
    rows = [
        [
            check.name,
            check.expected,
            "; ".join(f"{k}: {show_estimate(v, '{:.3f}×')}" for k, v in check.measured.items()),
            check.status,
        ]
        for check in self_checks(findings.curves)
    ]
    return Table(
        "selfcheck", "Self-check", [Column(name) for name in ("Check", "Expected", "Measured", "Outcome")], rows
    )


def _noise_table(run: Run) -> Table:
    rows = []
    for study in run.measured("timed"):
        baseline = study.comparisons[0][1]
        if blocks := having(run.blocks_of(study), CONTROL, baseline):
            samples = speedup_samples(Resampler(blocks, f"{study.name} {CONTROL}"), blocks, CONTROL, baseline)
            rows.append([study.name, baseline, len(blocks), Estimate.of(samples), noise_floor(run, study, 1)])
    columns = [Column("Study"), Column("Baseline"), Column("Blocks"), Column("Plain against plain", "{:.3f}×")]
    return Table("noise", "The noise floor", [*columns, Column("Floor for one pair", "±{:.1%}")], rows)


def _conditions_table(run: Run) -> Table:
    conditions, machine = run.conditions, run.conditions["machine"]
    loads = [block for block in run.blocks if "foreign_cores" in block]
    rows: list[list[object]] = [
        ["Started", run.header.get("started")],
        [
            "Time measuring",
            f"{sum(block['wall_seconds'] for block in run.blocks) / 60:.1f} minutes, in {len(run.blocks)} blocks",
        ],
        ["Machine", f"{machine['cpu']}, {machine['cores']} cores, {machine['memory_gib']} GiB, {machine['system']}"],
        ["Software", ", ".join(f"{name} {version}" for name, version in conditions["software"].items() if version)],
        [
            "Environment",
            ", ".join(f"{name}={value}" for name, value in conditions["environment"].items()) or "nothing set",
        ],
    ]
    if loads:
        mean, repeats = sum(b["foreign_cores"] for b in loads) / len(loads), sum(b["repeats"] > 0 for b in loads)
        rows.append(["Other load", f"{mean:.3f} cores on average; {repeats} blocks were repeated because of it"])
    for name, facts in conditions["models"].items():
        best = best_threads(run, name)
        threads = counted(facts["threads"], "thread") + (f" (plain is fastest on {best})" if best else "")
        revision = f", revision {facts['revision'][:12]}" if facts["revision"] else ""
        rows.append([name, f"{facts['backend']}, {facts['dtype']}, {facts['device']}, {threads}{revision}"])
    return Table("conditions", "Conditions", [Column("What"), Column("In this run")], rows)


def section(findings: Findings) -> list[Element]:
    run = findings.run
    warnings: list[Element] = [*cautions(findings)]
    return [
        Heading("Conditions, noise and warnings"),
        "Figures in brackets are 95% intervals, from resampling (prompt, seed) pairs. A speed-up is the baseline's "
        "total time over the candidate's. The noise floor is how far plain decoding differs from itself. It shrinks "
        "with the square root of a cell's pairs, and nothing inside it is called a win or a loss.",
        *(warnings or ["There are no warnings."]),
        _noise_table(run),
        _conditions_table(run),
        "To measure this again:",
        Code(shlex.join(["decoder-bench", *run.header["command"]])),
    ]
