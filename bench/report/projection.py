"""What `predict` prints."""

import math
from dataclasses import astuple
from typing import Any

from msgspec.structs import replace

from bench.costs import MISS_EXCESS, StepCosts
from bench.engines.local.strategies import STRATEGIES, scored_drafters
from bench.errors import InputError
from bench.experiments.replay.analyse import logs
from bench.experiments.speculation.counted.analyse import TextCell, text_cells
from bench.experiments.speculation.counted.spec import Curves
from bench.experiments.speculation.spec import Timed, TimedBlock
from bench.lab.records import AnswerBlock
from bench.render import words
from bench.render.document import Column, Element, Findings, Point, Table
from bench.report.predict import (
    Projection,
    project_drafting,
    project_logged,
    project_optimistic,
)
from bench.runs.records import Study
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, show_estimate

_REAL_TEXT = ("curve", "advice")  # the self-check forces its guesses


def _with_hit_rate(block: AnswerBlock) -> AnswerBlock:
    """Where the text wasn't scored, the timed guesses give its hit rate."""
    timed = [arm for arm in block.arms.values() if arm.guesses] if isinstance(block, TimedBlock) else []
    if timed and math.isnan(block.text.hit_rate):
        return replace(block, text=replace(block.text, hit_rate=timed[0].hits / timed[0].guesses))
    return block


def _sets_with(run: Run, strategy: str) -> list[list[TextCell]]:
    """The cells of each set, from the first study whose answers can be projected for `strategy`."""

    def is_usable(block: AnswerBlock) -> bool:
        if strategy == "optimistic":
            return block.temperature > 0 and math.isfinite(block.text.hit_rate)
        return bool(getattr(block.text, STRATEGIES[strategy].scored_as))

    # Those that were counted for drafts have the most prompts, and whole answers.
    counted = sorted(run.measured(Curves), key=lambda study: study.for_drafts == (strategy == "optimistic"))
    studies: list[Study[Any]] = [*counted, *(own for own in run.measured(Timed) if own.purpose in _REAL_TEXT)]
    for study in studies:
        if blocks := list(filter(is_usable, map(_with_hit_rate, run.blocks_of(study)))):
            return list(grouped(text_cells(study, blocks), lambda cell: cell.prompt_set).values())
    return []


def _drafters(costs: StepCosts) -> list[str]:
    """Those whose costs were given."""
    return [] if costs.extra_token_seconds is None else [*scored_drafters(costs.draft_step_seconds is not None)]


def at_temperatures(run: Run, costs: StepCosts, wanted: set[float]) -> Run | None:
    """The run's answers at those alone. None unless each strategy has curves at all of them."""
    part = Run(
        run.header, [block for block in run.blocks if isinstance(block, AnswerBlock) and block.temperature in wanted]
    )
    for strategy in ("optimistic", *_drafters(costs)):
        if {cell.temperature for cells in _sets_with(part, strategy) for cell in cells} != wanted:
            return None
    return part


def _projections(run: Run, costs: StepCosts) -> tuple[list[Projection], list[Study[Any]]]:
    """With the studies whose curves they rest on."""
    sets = _sets_with(run, "optimistic")
    found, studies = [project_optimistic(cells, costs) for cells in sets], [cells[0].study for cells in sets]
    for strategy in _drafters(costs):
        way = STRATEGIES[strategy]
        if not (sets := _sets_with(run, strategy)):
            remedy = "--model and --draft-model" if way.needs_draft_model else "--prompts"
            raise InputError(f"run {run.name!r} has no curves for {way.label}: measure some with {remedy}")
        logged = {
            log.name: log
            for log in logs(run)
            if log.study.for_predict and log.study.settings[0].rule.endswith(f"/{strategy}")
        }
        for cells in sets:
            log = logged.get(cells[0].prompt_set)
            found.append(project_logged(log, costs, strategy) if log else project_drafting(cells, costs, strategy))
        studies.append(sets[0][0].study)
    if not found and not run.measured(Curves):
        raise InputError(f"run {run.name!r} has no sampled answers: give one made by `run`, `advise` or `compare`")
    return found, studies


def _source(run: Run, found: list[Projection], studies: list[Study[Any]]) -> str:
    parts = [
        f"{words.short(study.model)}{f' with {words.short(study.draft_model)} drafting' if study.draft_model else ''} "
        f"({words.filters(study.sampling)}, answers of up to {study.max_new_tokens} tokens)"
        for study in {study.name: study for study in studies}.values()
    ]
    text = f"The curves are those of run {run.name}: {'; '.join(parts)}. Another model's will differ."
    if logged := [projection.prompt_set for projection in found if projection.is_logged]:
        text += f" Prompt lookup was replayed on the logged answers of {words.listed(logged)}."
    return text


def _crossover(projection: Projection) -> str:
    rungs = [rung for rung in projection.temperatures if rung is not None]
    return words.crossing(projection.crossover, rungs)


def _optimistic_table(found: list[Projection]) -> Table:
    rungs = sorted({rung for projection in found for rung in projection.temperatures if rung is not None})
    rows = []
    for projection in found:
        cells = dict(zip(projection.temperatures, (speedup.value for speedup in projection.speedups), strict=True))
        rows.append([projection.prompt_set, _crossover(projection), *map(cells.get, rungs)])
    names = [
        words.PROMPT_SET,
        Column("crossover", "Crossover"),
        *(Column(f"at_{rung:g}", f"T = {rung:g}", words.TIMES) for rung in rungs),
    ]
    return Table("projected-optimistic", f"Projected speed-up of {STRATEGIES['wait'].label}", names, rows)


def _drafting(strategy: str, found: list[Projection]) -> list[Element]:
    rows = [
        [own.prompt_set, "all" if rung is None else rung, answers, length, speedup]
        for own in found
        for rung, answers, length, speedup, is_supported in zip(
            own.temperatures, own.answers, own.lengths or (), own.speedups, own.supported, strict=True
        )
        if is_supported
    ]
    label = STRATEGIES[strategy].label
    names = [
        words.PROMPT_SET,
        words.TEMPERATURE,
        Column("answers", "Answers"),
        Column("best_draft_length", "Best draft length"),
        words.SPEEDUP,
    ]
    out: list[Element] = [Table(f"projected-{strategy}", f"Projected speed-up of {label}", names, rows)]
    if crossovers := [
        f"{own.prompt_set}, {_crossover(own)}" for own in found if all(own.supported) and len(own.answers) > 1
    ]:
        out.append(Point(f"Crossover of {label}:", f"{'; '.join(crossovers)}."))
    if lacking := sum(not ok for own in found for ok in own.supported):
        remedy = (
            "--prompts LOG, with your own answers"
            if not STRATEGIES[strategy].needs_draft_model
            else "--model, --draft-model and --pairs 30"
        )
        where = f" in {words.counted(lacking, 'more case')}" if rows else ""
        out.append(Point(f"Too few answers for {label}{where}:", f"add {remedy}."))
    return out


def _miss_ms(costs: StepCosts) -> Estimate:
    return Estimate(*(1e3 * costs.miss_penalty(excess) for excess in astuple(MISS_EXCESS)))


def _miss(costs: StepCosts) -> str:
    if costs.miss_seconds is not None:
        return f"A miss costs {1e3 * costs.miss_seconds:.3g} ms beyond a plain token."
    taken = show_estimate(_miss_ms(costs), "{:.3g}")
    return (
        f"A miss is taken to cost {taken} ms beyond a plain token, as on the engines that were measured: see --miss-ms."
    )


def elements(run: Run, costs: StepCosts) -> list[Element]:
    found, studies = _projections(run, costs)
    out: list[Element] = [
        Point("The sampler", f"is {costs.sampler_share:.1%} of a token."),
        Point(
            "Optimistic forward",
            f"breaks even at a hit rate of {costs.guesses().break_even_hit_rate:.3f}. {_miss(costs)}",
        ),
    ]
    for strategy, own in grouped(found, lambda projection: projection.strategy).items():
        out += [_optimistic_table(own)] if strategy == "optimistic" else _drafting(strategy, own)
    if costs.extra_token_seconds is not None:
        out.append(Point("vLLM and llama-server draft by other rules.", "`decoder-bench replay LOG` projects theirs."))
    return [*out, Point("This is a projection, not a measurement.", _source(run, found, studies))]


def as_data(run: Run, costs: StepCosts) -> dict[str, Any]:
    found, studies = _projections(run, costs)
    return {
        "sampler_share": costs.sampler_share,
        "break_even_hit_rate": costs.guesses().break_even_hit_rate,
        "miss_ms": _miss_ms(costs),
        "curves": _source(run, found, studies),
        "projections": [
            {
                "strategy": projection.strategy,
                "prompt_set": projection.prompt_set,
                "crossover": projection.crossover,
                "crossover_text": _crossover(projection),
                "temperatures": projection.temperatures,
                "speedups": projection.speedups,
                "best_draft_lengths": projection.lengths,
                "answers": projection.answers,
                "supported": projection.supported,
                "is_logged": projection.is_logged,
            }
            for projection in found
        ],
    }


def findings(run: Run) -> Findings:
    costs = next((study.costs for study in run.measured(Curves) if study.costs), None)
    return Findings(verdict=elements(run, costs), data=as_data(run, costs)) if costs else Findings()
