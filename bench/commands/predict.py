"""Project speculation's gain for an engine that was timed elsewhere.

  decoder-bench predict --step-ms 4.535 --sampler-ms 1.009
  decoder-bench predict --step-ms 20 --sampler-ms 0.1 --extra-token-ms 1 --draft-step-ms 3

The curves are the reference run's, unless --curves names a run, or --model or --prompts asks for new ones.
Where a --prompts file is a log with answers, lookup is replayed on those.
"""

import argparse
from pathlib import Path
from typing import Any

from bench.commands import options
from bench.commands.replay import LONGEST_MS, open_logs
from bench.experiments.predictability.spec import Costs, for_sets
from bench.prompts.catalogue import is_named, set_names
from bench.runs.records import Block, Study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    costs = parser.add_argument_group("your engine")
    positive, cost = (options.number(float, 0, is_positive, LONGEST_MS) for is_positive in (True, False))
    costs.add_argument("--step-ms", type=positive, required=True, metavar="F", help="one forward step")
    costs.add_argument("--sampler-ms", type=positive, required=True, metavar="S", help="one sampler call")
    costs.add_argument(
        "--miss-ms",
        type=cost,
        metavar="C",
        help="what a miss costs beyond a plain token (default: as measured on ours)",
    )
    costs.add_argument("--overhead-ms", type=cost, default=0.0, metavar="MS", help="what every guess adds, hit or miss")
    costs.add_argument(
        "--extra-token-ms", type=cost, metavar="MS", help="each further token verified in a step; projects lookup"
    )
    costs.add_argument("--draft-step-ms", type=cost, metavar="MS", help="one step of the draft model; projects it too")
    parser.add_argument("--curves", type=Path, metavar="RESULTS_DIR", help="take the curves from this run")
    options.add_measuring_arguments(parser)


def _reference_run() -> Path:
    """A wheel carries it inside the package, and a checkout under results/."""
    package = Path(__file__).parents[1]
    return package / "reference" if (package / "reference").is_dir() else package.parent / "results" / "reference"


def _replay_logs(args: argparse.Namespace, model: str) -> tuple[list[Study[Any]], list[Block]]:
    """Lookup at each draft length, on the files that hold their own answers."""
    from bench.experiments.predictability.predict import LENGTHS
    from bench.experiments.replay.measure import plan_replay, replayed
    from bench.experiments.replay.rules.lookup import Lookup

    files = {name: source for name, source in set_names(args.prompts).items() if not is_named(source)}
    if args.extra_token_ms is None or not (logs := [log for log in open_logs(args, files, model) if log.has_answers]):
        return [], []
    rules = [Lookup(length) for length in LENGTHS]
    blocks: list[Block] = [block for log in logs for block in replayed(log, rules, {})]
    return [plan_replay(rules, {}, logs, for_predict=True)], blocks


def main(args: argparse.Namespace) -> None:
    request = options.request_of(args)
    measures = any((request.models, request.sets, request.sampling, request.temperatures, request.draft_model))
    if args.draft_step_ms is not None and args.extra_token_ms is None:
        raise ValueError("--draft-step-ms needs --extra-token-ms: what each drafted token adds to the target's step")
    if measures and args.curves:
        raise ValueError("--curves takes stored curves, so it can't go with a model, prompts or sampling settings")
    if measures and args.draft_step_ms is not None and not request.draft_model:
        raise ValueError("--draft-step-ms needs --draft-model when the curves are measured")
    costs = Costs(
        args.step_ms, args.sampler_ms, args.miss_ms, args.overhead_ms, args.extra_token_ms, args.draft_step_ms
    )
    if measures:
        from bench.commands.measuring import measure

        replays, blocks = _replay_logs(args, request.locations.get(request.model, request.model))
        measure(args, [for_sets("predict", request, costs=costs), *replays], ready=blocks)
        return
    from bench.experiments.predictability import projection
    from bench.render import as_json, terminal
    from bench.runs.read import read_run

    run = read_run(args.curves or _reference_run())
    if args.json:
        as_json.print_json(projection.as_data(run, costs))
    else:
        terminal.show(projection.elements(run, costs))
