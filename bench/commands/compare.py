"""Say whether benchmark prompts stand in fairly for real ones. The last set is taken as real.

decoder-bench compare filler my_prompts.jsonl
decoder-bench compare random chat my_prompts.csv --no-timing --json
"""

import argparse

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompts", nargs="+", metavar="SET", help="shipped names, files or folders")
    parser.add_argument("--no-timing", action="store_true", help="only what needs no clock, in about two minutes")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    options.add_measuring_arguments(parser, prompts=False)


def main(args: argparse.Namespace) -> None:
    if len(args.prompts) < 2:
        raise ValueError("compare needs at least two prompt sets, with the real one last")
    request = options.request_of(args)
    studies = presets.curves_only(request) if args.no_timing else presets.compare(request)
    from bench.commands import measuring
    from bench.report import as_json, cautions, prompts, terminal
    from bench.report.document import Heading

    findings = measuring.measure(args, studies)
    tables = {
        "sets": prompts.sets_table(findings),
        "answers": prompts.texts_table(findings),
        "categories": prompts.categories_table(findings),
        "gaps": prompts.gaps_table(findings),
        "crossovers": prompts.crossovers_table(findings),
    }
    warnings = cautions.cautions(findings)
    if not args.json:
        terminal.show([*tables.values(), *cautions.warnings_section(findings)])
        terminal.show([Heading("Verdict"), *prompts.verdict(findings)])
        return
    verdicts = [
        {
            "stand_in": found.stand_in,
            "real": found.real,
            "verdict": found.judgement,
            "text": f"{found.stand_in} {prompts.judgement(found)}",
        }
        for found in findings.comparisons
    ]
    found = {name: as_json.records(table) for name, table in tables.items()}
    as_json.print_json(
        {"run": findings.run.name, "verdicts": verdicts, **found, "warnings": [str(point) for point in warnings]}
    )
