"""Say what to switch on, for one model, prompt file and serving setting.

  decoder-bench advise --prompts my_prompts.jsonl --temperature 0.7 --top-p 0.9
  decoder-bench advise --model BIG --draft-model SMALL --sampler transformers --minutes 15

--sampler is the one that you serve with today (default: reference).
"""

import argparse
from dataclasses import replace

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the advice as JSON")
    options.add_model_arguments(parser)
    options.add_sampling_arguments(parser, one_temperature=True)
    options.add_run_arguments(parser)


def main(args: argparse.Namespace) -> None:
    request = options.request_of(args)
    import decoder
    from bench.commands import loading, measuring
    from bench.report import advice, as_json, cautions
    from decoder import _harness

    decoder.Sampling(**request.sampling)
    sources = measuring.read_sources(args, request.sets or ("chat",))
    model = loading.load_model(args, request.model)
    settings = loading.served_settings(args, model)
    overlaps = min(model.threads, _harness.usable_cores()) > 1
    if not overlaps:
        loading.note("warning: optimistic forward needs two cores, so it is left out")
    studies = presets.advise(
        replace(request, sampling=options.switched_on(settings)), float(settings["temperature"]), overlaps
    )
    findings = measuring.measure(args, studies, {request.model: model}, sources)
    if not args.json:
        measuring.show(findings)
        return
    microseconds, share = advice.sampler_cost(findings)
    as_json.print_json(
        {
            "run": findings.run.name,
            "sampling": settings,
            "strategies": as_json.records(advice.choices_table(findings)),
            "sampler_microseconds": microseconds,
            "sampler_share": share,
            "fastest": advice.fastest_lines(findings),
            "holds_for": advice.holds_for(findings).text,
            "warnings": [str(point) for point in cautions.cautions(findings)],
        }
    )
