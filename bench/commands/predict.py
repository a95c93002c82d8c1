"""Project speculation's gain for an engine that was timed elsewhere.

  decoder-bench predict --step-ms 4.535 --sampler-ms 1.009
  decoder-bench predict --step-ms 5.6 --sampler-ms 5.4 --extra-token-ms 0.02 --guesses 1,4,16
  decoder-bench predict --step-ms 20 --sampler-ms 0.1 --extra-token-ms 1 --draft-step-ms 3

The answers are the reference run's, unless --curves names a run. --temperatures picks among theirs.
Any other temperature, a model, prompts or a sampling setting asks for new ones: a model is then loaded, and answers
for some minutes.
Where a --prompts file is a log with answers, lookup is replayed on those.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.commands import measuring
from bench.commands.flags import flag, number, required
from bench.commands.options import (
    LONGEST_MS,
    Filtering,
    Guessing,
    InProcess,
    Length,
    Loading,
    Quantising,
    Temperatures,
    WithDraftModel,
)
from bench.commands.reading import PromptReading
from bench.costs import StepCosts
from bench.engines.local.strategies import STRATEGIES
from bench.errors import InputError
from bench.experiments.speculation.plans import counted_only
from bench.lab.records import AnswerBlock
from bench.predict import analyse, section
from bench.printable import note
from bench.prompts.catalogue import is_named, set_names
from bench.render import as_json, terminal, words
from bench.render.tables import whole
from bench.runs.records import Block, Study
from bench.runs.run import Run
from bench.studies import open_run

_POSITIVE, _COST = number(float, 0, True, LONGEST_MS), number(float, 0, most=LONGEST_MS)


@dataclass(frozen=True, kw_only=True)
class PredictOptions(InProcess, Quantising, WithDraftModel, Temperatures, Guessing):
    """Your engine"""

    first = "step_ms", "sampler_ms", "extra_token_ms", "prompts", "model"

    step_ms: float = required("one forward step", "F", type=_POSITIVE)
    sampler_ms: float = required("one sampler call", "S", type=_POSITIVE)
    extra_token_ms: float | None = flag(
        None, "each further token in a step, for drafts and for --guesses", "MS", type=_COST
    )
    miss_ms: float | None = flag(None, "a miss, beyond a plain token (default: as measured on ours)", "C", type=_COST)
    overhead_ms: float = flag(0.0, "what every guess adds, hit or miss", "MS", type=_COST)
    draft_step_ms: float | None = flag(None, "one step of the draft model; projects it too", "MS", type=_COST)
    curves: Path | None = flag(None, "take the curves from this run", "RESULTS_DIR", "file", type=Path)


def _reference_run() -> Path:
    """A wheel carries it inside the package, and a checkout under results/."""
    package = Path(__file__).parents[1]
    return package / "reference" if (package / "reference").is_dir() else package.parent / "results" / "reference"


def _replay_logs(options: PredictOptions, model: str) -> tuple[list[Study[Any]], list[Block]]:
    """Lookup at each draft length, on the files that hold their own answers."""
    from bench.commands.logs import open_logs
    from bench.engines.local.lookup import Lookup
    from bench.experiments.replay.measure import plan_replay, replayed

    files = {name: source for name, source in set_names(options.prompts).items() if not is_named(source)}
    if options.extra_token_ms is None or not (logs := [log for log in open_logs(options, files, model) if log.answers]):
        return [], []
    rules = [Lookup(length) for length in analyse.LENGTHS]
    blocks: list[Block] = [*replayed(logs, rules, {})]
    return [plan_replay(rules, {}, logs, for_predict=True)], blocks


def _at_temperatures(run: Run, costs: StepCosts, wanted: set[float]) -> Run | None:
    """The run's answers at those alone. None unless each strategy has answers at all of them."""
    part = Run(run.header, [b for b in run.blocks if isinstance(b, AnswerBlock) and b.temperature in wanted])
    found = [analyse.answers_for(part, strategy) for strategy in analyse.strategies(costs)]
    return part if all({answers.about["temperature"] for answers in cells} == wanted for cells in found) else None


def _require_answers(run: Run, costs: StepCosts, guesses: int) -> None:
    optimistic, *drafters = analyse.strategies(costs)
    for strategy in drafters:
        if not analyse.answers_for(run, strategy):
            remedy = "--model and --draft-model" if STRATEGIES[strategy].needs_draft_model else "--prompts"
            raise InputError(
                f"run {run.name!r} has no answers for {STRATEGIES[strategy].label}: write some with {remedy}"
            )
    if (guesses > 1 or not drafters) and not analyse.answers_for(run, optimistic, guesses):
        raise InputError(
            f"run {run.name!r} has no hit rates for {words.counted(guesses, 'guess')}: count some with --prompts"
        )


def predict(options: PredictOptions) -> None:
    choices, model = options.choices(), options.one_model()
    if options.draft_step_ms is not None and options.extra_token_ms is None:
        raise InputError("--draft-step-ms needs --extra-token-ms: what each drafted token adds to the target's step")
    guesses = choices.guesses or (1,)
    if max(guesses) > 1 and options.extra_token_ms is None:
        raise InputError("--guesses needs --extra-token-ms: what each further guess adds to a step, or 0 if nothing")
    costs = StepCosts(
        step_seconds=options.step_ms / 1e3,
        sampler_seconds=options.sampler_ms / 1e3,
        extra_token_seconds=options.extra_token_ms and options.extra_token_ms / 1e3,
        draft_step_seconds=options.draft_step_ms and options.draft_step_ms / 1e3,
        guess_seconds=options.overhead_ms / 1e3,
        miss_seconds=options.miss_ms and options.miss_ms / 1e3,
    )
    unused = Loading, Quantising, Length, Filtering, PromptReading, "name", "overwrite", "out"
    asks_for_new = any((choices.models, choices.sets, choices.sampling, choices.draft_model))
    says_how_to_measure = any(
        option.name in InProcess.__dataclass_fields__.keys() - {"json"} for option, _ in options.given()
    )
    asks_for_new |= bool(choices.temperatures and (says_how_to_measure or options.weights))
    run = None if asks_for_new else open_run(options.curves or _reference_run())
    if run and choices.temperatures:
        run = _at_temperatures(run, costs, {*choices.temperatures})
    if not run:
        options.refuse("curves", since="a model, prompts, sampling settings or other temperatures ask for new curves")
        if options.draft_step_ms is not None and not choices.draft_model:
            raise InputError("--draft-step-ms needs --draft-model when the curves are measured")
        note(f"No stored curves fit, so {model} will be loaded to answer prompts. That takes minutes: see --minutes")
        replays, blocks = _replay_logs(options, choices.locations.get(model, model))
        measuring.measure(options, [counted_only("predict", choices, model, costs=costs), *replays], ready=blocks)
        return
    options.refuse(*unused, since="the curves are stored ones, unless --model or --prompts asks for new")
    _require_answers(run, costs, max(guesses))
    found = section.findings_of(run, estimates := analyse.projected(run, costs, guesses))
    if options.json:
        as_json.print_json(found.data | {"estimates": as_json.records(whole(estimates))})
    else:
        terminal.show(found.verdict)
