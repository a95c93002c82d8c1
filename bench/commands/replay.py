"""From a request log to the speculative decoding flags for vLLM and llama-server.

  decoder-bench replay requests.jsonl --tokenizer MODEL --engine vllm --step-ms 10 --extra-token-ms 0.2
  decoder-bench replay requests.jsonl --tokenizer MODEL --engine llama.cpp --costs results/peers
  decoder-bench replay requests.jsonl --tokenizer MODEL --rule llama.cpp/ngram-simple:n=3,m=6
  decoder-bench replay benchmark.jsonl traffic.jsonl --tokenizer MODEL

It replays each engine's own n-gram drafters on the logged answers, so it needs no weights and no GPU.
Given several logs, it says whether the others stand in for the last.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench.commands import options
from bench.commands.locations import repeatable
from bench.commands.prompts import add_reading_arguments, read_options
from bench.prompts.catalogue import SHIPPED_AS_CHAT, SYNTHETIC, set_names, shipped_file
from bench.runs.records import Block, ModelFacts

if TYPE_CHECKING:
    from bench.experiments.replay.costs import Costs
    from bench.experiments.replay.log import Log
    from bench.experiments.replay.rules.base import Rule

LONGEST_MS = 10**9  # far past any engine, and far short of overflow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="requests with their answers, as text or token ids")
    parser.add_argument("--tokenizer", metavar="MODEL", help="a hub id, folder or .gguf file; token ids need none")
    parser.add_argument("--engine", choices=("llama.cpp", "vllm", "decoder"), help="default: all three")
    parser.add_argument("--rule", action="append", help="such as vllm/ngram:min=2,max=4,k=5 (default: a sweep)")
    whole = options.number(int, 1)
    parser.add_argument("--requests", type=whole, metavar="N", help="the first N (default: all; 100 if generated)")
    add_reading_arguments(parser)
    costs = parser.add_argument_group("your engine's costs")
    cost = options.number(float, 0, most=LONGEST_MS)
    costs.add_argument("--step-ms", type=options.number(float, 1e-6, most=LONGEST_MS), metavar="F", help="one step")
    costs.add_argument("--sampler-ms", type=cost, metavar="S", help="one sampler call (default: 0)")
    costs.add_argument("--extra-token-ms", type=cost, metavar="MS", help="each further token verified in a step")
    costs.add_argument("--costs", type=Path, metavar="RUN", help="step times by width, from `peers` or `server`")
    costs.add_argument("--costs-model", metavar="TEXT", help="part of a model's name, where RUN timed several")
    costs.add_argument("--load", type=whole, metavar="N", help="requests decoded together when the costs were timed")
    options.add_model_arguments(parser)
    options.add_sampling_arguments(parser, one_temperature=True)
    run = parser.add_argument_group("run")
    run.add_argument("--name", help="the run's name (default: the date and time)")
    run.add_argument("--overwrite", action="store_true", help="replace a run of that name")
    run.add_argument("--json", action="store_true", help="print the findings as JSON, and nothing else")
    options.add_out_argument(run)


def _rules(args: argparse.Namespace) -> list["Rule"]:
    from bench.experiments.replay.rules import SWEEP, parse_rule

    if not args.rule:
        return [rule for rule in SWEEP if args.engine in (None, rule.engine)]
    rules = list(dict.fromkeys(map(parse_rule, args.rule)))
    if foreign := [rule.name for rule in rules if args.engine not in (None, rule.engine)]:
        raise ValueError(f"--rule {foreign[0]} is not a rule of --engine {args.engine}")
    return rules


def _costs(args: argparse.Namespace, rules: Sequence["Rule"]) -> dict[str, "Costs"]:
    from bench.experiments.replay.costs import measured_costs, straight_line
    from bench.runs.read import read_run

    engines = list(dict.fromkeys(rule.engine for rule in rules))
    given = [
        name for name in ("step", "sampler", "extra-token") if getattr(args, f"{name}_ms".replace("-", "_")) is not None
    ]
    if args.costs:
        if given:
            raise ValueError(f"--costs takes measured costs, so it can't go with --{given[0]}-ms")
        return measured_costs(read_run(args.costs), engines, args.load, args.costs_model)
    if args.costs_model:
        raise ValueError("--costs-model needs --costs: the run whose curves it chooses among")
    if args.step_ms is not None:
        return dict.fromkeys(engines, straight_line(args.step_ms, args.sampler_ms or 0, args.extra_token_ms, args.load))
    if given or args.load:
        flag = f"--{given[0]}-ms" if given else "--load"
        raise ValueError(f"{flag} needs --step-ms: the time of one step without a draft")
    return {}


def open_logs(
    args: argparse.Namespace, sources: Mapping[str, str], tokenizer: str | None, most: int | None = None
) -> list["Log"]:
    from bench.experiments.replay.encoding import Encoder
    from bench.experiments.replay.log import Log
    from bench.prompts.files import stream_logs, stream_prompts
    from decoder import _harness

    if synthetic := [source for source in sources.values() if source in SYNTHETIC]:
        raise ValueError(f"{synthetic[0]!r} is a synthetic set, not a log: `compare` measures those")
    loaded, logs = _harness.load_tokenizer(tokenizer) if tokenizer and sources else None, []
    paths = {source: Path(source).expanduser() for source in sources.values() if source not in SHIPPED_AS_CHAT}
    streams = {stream.path: stream for stream in stream_logs(list(paths.values()), read_options(args))}
    for name, source in sources.items():
        if source in SHIPPED_AS_CHAT:
            encoder = Encoder(loaded, None if SHIPPED_AS_CHAT[source] else False, args.template_options)
            logs.append(Log(name, stream_prompts(shipped_file(source)), encoder, most, is_shipped=True))
        elif paths[source] in streams:  # a batch's output has none: it is joined to its input
            logs.append(Log(name, streams[paths[source]], Encoder(loaded, args.chat, args.template_options), most))
    return logs


def _supply_answers(args: argparse.Namespace, logs: Sequence["Log"]) -> dict[str, ModelFacts]:
    """Weights are loaded only for a log with no answers at all."""
    from bench.commands.loading import load_model, served_settings
    from bench.experiments.replay.measure import answerer
    from bench.render.words import short
    from decoder import _harness

    given = options.given_settings(args) | ({} if args.temperature is None else {"temperature": args.temperature})
    if not (unanswered := [log for log in logs if not log.has_answers]):
        if given or args.max_new_tokens:
            raise ValueError("sampling flags apply to generated answers, and every log here has its own")
        return {}
    if not args.model:
        raise ValueError(f"log {unanswered[0].name!r} holds no answers: log them too, or let --model MODEL write them")
    model = load_model(args, name := options.models_of(args)[0])
    write = answerer(model, served_settings(args, model), given, args.max_new_tokens)
    for log in unanswered:
        log.answer_with(write, short(name))
    return {name: ModelFacts(**_harness.facts(model))}


def main(args: argparse.Namespace) -> None:
    from bench.commands import measuring
    from bench.commands.loading import note
    from bench.experiments.replay import measure, section
    from bench.render.words import counted
    from bench.runs.conditions import conditions_here
    from bench.runs.store import open_store

    if args.draft_model or args.sampler:
        raise ValueError("replay covers n-gram drafters, so it takes no --draft-model or --sampler: `predict` does")
    rules, model = _rules(args), args.model[0] if options.models_of(args) else None
    costs, folder = _costs(args, rules), args.out / "results" / measuring.run_name(args)
    logs = open_logs(args, set_names(args.logs), args.tokenizer or model, args.requests)
    with open_store(folder, args.overwrite) as store:
        models, blocks = _supply_answers(args, logs), list[Block]()
        for log in logs:
            note(f"Replaying {log.name} under {counted(len(rules), 'setting')}")
            blocks += measure.replayed(log, rules, costs)
        conditions = conditions_here(models, {log.name: log.facts for log in logs})
        store.begin(repeatable(args), [measure.plan_replay(rules, costs, logs)], conditions)
        store.add_missing(blocks)
        store.finish()
    measuring.report(args, store.run, section.for_terminal)
