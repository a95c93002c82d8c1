"""From a request log to the speculative decoding flags for vLLM and llama-server.

  decoder-bench replay requests.jsonl --tokenizer MODEL --engine vllm --step-ms 10 --extra-token-ms 0.2
  decoder-bench replay requests.jsonl --tokenizer MODEL --engine llama.cpp --costs results/peers
  decoder-bench replay requests.jsonl --tokenizer MODEL --rule llama.cpp/ngram-simple:n=3,m=6
  decoder-bench replay benchmark.jsonl traffic.jsonl --tokenizer MODEL

It replays each engine's own n-gram drafters on the logged answers, so it needs no weights and no GPU.
Given several logs, it says whether the others stand in for the last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bench.commands import measuring
from bench.commands.flags import argument, flag, number
from bench.commands.loading import load_model, served_settings
from bench.commands.locations import command_line
from bench.commands.options import LONGEST_MS, Loading, Quantising, Saving, Serving
from bench.commands.reading import PromptReading
from bench.costs import StepCosts
from bench.engines import ENGINES, parse_rule
from bench.errors import InputError
from bench.experiments.peers import analyse as peers
from bench.experiments.replay import section
from bench.experiments.replay.costs import measured_costs
from bench.experiments.server import analyse as server
from bench.experiments.speculation import projection
from bench.printable import note
from bench.prompts.catalogue import set_names
from bench.render.words import counted, listed, short
from bench.report.conditions import cautions
from bench.runs.conditions import conditions_here
from bench.runs.lifecycle import complete
from bench.runs.records import Block, ModelFacts
from bench.runs.run import Run
from bench.runs.store import open_store
from bench.studies import STUDIES, open_run
from decoder import _harness

if TYPE_CHECKING:  # they need numba, which --help doesn't
    from bench.engines.drafting.simulator import DrafterSimulator
    from bench.experiments.replay.log import TokenLog

_COST = number(float, 0, most=LONGEST_MS)


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(Saving, PromptReading, Loading, Quantising, Serving):
    """Replaying"""

    first = "tokenizer", "engine", "costs", "step_ms", "extra_token_ms"

    logs: tuple[str, ...] = argument("LOG", "requests with their answers, as text or token ids", "file", nargs="+")
    tokenizer: str | None = flag(None, "a hub id, folder or .gguf file; token ids need none", "MODEL", "model")
    engine: str | None = flag(None, "default: all", choices=[name for name in ENGINES if ENGINES[name].has_rules])
    costs: Path | None = flag(None, "step times by width, from `peers` or `server`", "RUN", "file", type=Path)
    step_ms: float | None = flag(
        None, "or your engine's time for a step", "F", type=number(float, 1e-6, most=LONGEST_MS)
    )
    extra_token_ms: float | None = flag(None, "and for each further token verified in it", "MS", type=_COST)
    sampler_ms: float | None = flag(None, "one sampler call (default: 0)", "S", type=_COST)
    costs_model: str | None = flag(None, "part of a model's name, where RUN timed several", "TEXT")
    load: int | None = flag(None, "requests decoded together when the costs were timed", "N", type=number(int, 1))
    rule: tuple[str, ...] = flag((), "a drafter, such as vllm/ngram:min=2,max=4,k=5 (default: a sweep)")
    requests: int | None = flag(None, "the first N (default: all; 100 if generated)", "N", type=number(int, 1))


def _drafters(options: ReplayOptions) -> list["DrafterSimulator"]:
    if not options.rule:
        return [drafter for name in ENGINES if options.engine in (None, name) for drafter in ENGINES[name].sweep()]
    drafters = list(dict.fromkeys(map(parse_rule, options.rule)))
    if foreign := [drafter.name for drafter in drafters if options.engine not in (None, drafter.engine)]:
        raise InputError(f"--rule {foreign[0]} is not a drafter of --engine {options.engine}")
    return drafters


def _costs(options: ReplayOptions, engines: Sequence[str]) -> dict[str, StepCosts]:
    if options.costs:
        options.refuse("step_ms", "sampler_ms", "extra_token_ms", since="--costs takes measured costs")
        run = open_run(options.costs)
        measured = [*server.step_costs(run), *peers.step_costs(run), *projection.step_costs(run)]
        return measured_costs(run, measured, engines, options.load, options.costs_model)
    options.refuse("costs_model", since="there is no --costs, the run whose curves it chooses among")
    if options.step_ms is None:
        options.refuse("sampler_ms", "extra_token_ms", "load", since="there is no --step-ms, a step without a draft")
        return {}
    sampler_ms, extra_ms = options.sampler_ms or 0.0, options.extra_token_ms
    source = f"a {options.step_ms:g} ms step, a {sampler_ms:g} ms sampler"
    return {
        engine: StepCosts(
            step_seconds=options.step_ms / 1e3,
            sampler_seconds=sampler_ms / 1e3,
            extra_token_seconds=extra_ms and extra_ms / 1e3,
            load=options.load,
            engine=engine,
            source=source if extra_ms is None else f"{source} and {extra_ms:g} ms for each extra token",
        )
        for engine in engines
    }


def _supply_answers(options: ReplayOptions, logs: Sequence["TokenLog"]) -> dict[str, ModelFacts]:
    """Weights are loaded only for a log that is mostly prompts, whose histories may hold a few answers."""
    from bench.experiments.replay.measure import answerer

    most_answered = 0.5 if options.model else 0
    if not (unanswered := [log for log in logs if log.answers <= most_answered * log.requests]):
        loading = [name for name in Loading.__dataclass_fields__ if options.tokenizer or name != "model"]
        options.refuse(*loading, Quantising, Serving, since="every log has its own answers")
        return {}
    if not options.model:
        raise InputError(f"log {unanswered[0].name!r} holds no answers: log them too, or let --model MODEL write them")
    model = load_model(options, name := options.one_model())
    write = answerer(model, served_settings(options, model), options.settings(), options.max_new_tokens)
    for log in unanswered:
        log.answer_with(write, short(name))
    return {name: ModelFacts(**_harness.facts(model))}


def _begun(blocks: Iterator[Block]) -> Iterator[Block]:
    """A log that can't be replayed at all is refused before anything is stored or replaced."""
    return chain([next(blocks)], blocks)


def replay(options: ReplayOptions) -> Run:
    from bench.commands.logs import open_logs
    from bench.experiments.replay.checkpoint import Checkpoint
    from bench.experiments.replay.measure import plan_replay, replayed

    options.one_model()
    drafters, folder, sources = _drafters(options), options.folder, set_names(options.logs)
    costs = _costs(options, list(dict.fromkeys(drafter.engine for drafter in drafters)))
    logs = open_logs(options, sources, options.tokenizer or next(iter(options.model), None), options.requests)
    with open_store(folder, options.overwrite, STUDIES) as store:
        models, checkpoint = _supply_answers(options, logs), Checkpoint(folder, store.is_resuming)
        conditions = conditions_here(models, {log.name: log.facts_before for log in logs})

        def blocks() -> Iterator[Block]:
            yield from replayed(logs, drafters, costs, checkpoint)
            store.run.sets.update((log.name, log.facts) for log in logs)

        note(f"Replaying {listed([log.name for log in logs])} under {counted(len(drafters), 'setting')}")
        coming = blocks() if store.is_resuming else _begun(blocks())
        run = complete(store, command_line(options), [plan_replay(drafters, costs, logs)], conditions, ready=coming)
        checkpoint.remove()
    measuring.report(options, run, lambda run: [*section.for_terminal(run, cautions(run))])
    return run
