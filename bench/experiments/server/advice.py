"""Whether to serve with each candidate. An engine has one setting for all requests, so there is one answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean

from bench.engines.records import Server
from bench.experiments.server.paired import per_token, speedup_samples
from bench.experiments.server.race import RaceCell, is_repeat
from bench.experiments.server.spec import Race
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped
from bench.stats.advice import Advice, decide
from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison
from bench.stats.verdict import WORTH_HAVING

BUSY_CLIENT = 0.5  # of one core. Tokens come in bursts, so they wait on a client well before it is always busy
_ONLY_SYNTHETIC = "It met only synthetic prompts, which say little of real ones. Give it yours with --prompts."


def _doubts(study: Race, server: Server, own: Sequence[RaceCell], sets: Sequence[str]) -> Iterator[str]:
    yield from (
        f"It {flaw.text} {cell.where}. More pairs would show whether that is chance."
        for cell in own
        for flaw in cell.flaws
    )
    yield from (f"No request could be timed {cell.where}." for cell in own if not cell.matches)
    planned = sum(len(study.temperatures_of(name)) for name in sets) * len(study.concurrency)
    if len(own) < planned:
        yield f"Only {len(own)} of {planned} conditions were measured. Resume the run, or give it more --minutes."
    every = [pair for cell in own for match in cell.matches for pair in zip(match.kinds, match.ours, strict=True)]
    greedy = [timed.reply.differs for kind, timed in every if kind.temperature == 0]
    is_an_alias = 2 * sum(greedy) < len(greedy)
    sizes = {server.model_size, study.baseline.model_size} - {None}
    if len(sizes) > 1 or (server.model != study.baseline.model and not is_an_alias):
        yield (
            "It serves another model than the baseline, so a gain may be the model's. "
            "If only the names differ, add 0 to --temperatures: like greedy answers will show that."
        )


def _flattery(own: Sequence[RaceCell]) -> list[str]:
    """Where prompts came again, the gain must be clear on the others alone."""
    if not any(cell.is_flattered for cell in own):
        return []
    fresh = [match for cell in own for match in cell.matches if not is_repeat(match)]
    if fresh := [replace(match, pair=number) for number, match in enumerate(fresh)]:
        speedup = Estimate.of(speedup_samples(Resampler(fresh, "fresh"), fresh))
        if decide([Comparison(speedup, len(fresh))]).verdict == "on":
            return []
    repeats, pairs = sum(cell.repeats for cell in own), sum(len(cell.matches) for cell in own)
    return [
        f"It may remember its earlier answers to the prompts of {repeats} of {pairs} pairs, and no gain is clear "
        "without those. Restart it, and give it prompts enough for each pair to have its own."
    ]


def _likely_losses(own: Sequence[RaceCell]) -> Iterator[str]:
    """One setting serves every load, so a gain at one doesn't excuse what looks like a loss at another."""
    for cells in grouped(own, lambda cell: cell.concurrency).values():
        if WORTH_HAVING * geometric_mean(cell.speedup.value for cell in cells) < 1:
            yield f"It may be slower: {min(cells, key=lambda cell: cell.speedup.value).gain}."


def _kept_the_client_busy(cell: RaceCell) -> bool:
    turns = [match.turns[0] for match in cell.matches]
    return sum(turn.client_seconds for turn in turns) > BUSY_CLIENT * sum(turn.seconds for turn in turns)


def advice_on(
    run: Run,
    study: Race,
    server: Server,
    tried: Sequence[RaceCell],
    harms: Sequence[str] = (),
    flattery: Sequence[str] = (),
    doubts: Sequence[str] = (),
) -> Advice:
    """Synthetic prompts decide nothing."""
    sets = [name for name in study.sets if run.is_realistic(name)] or [*study.sets]
    own = [cell for cell in tried if cell.server is server and cell.prompt_set in sets]
    timed = [cell for cell in own if cell.matches]
    others = [gain for cell in timed for gain in cell.others]
    for cell in timed:
        if cell.is_flattered and (fresh := [match for match in cell.matches if not is_repeat(match)]):
            others.append(cell.gain_in("on fresh prompts", per_token, fresh))
    harms = [*harms, *(f"It {flaw.text} {cell.where}." for cell in own for flaw in cell.flaws if flaw.is_clear)]
    advice = decide(
        [cell.gain for cell in timed],
        others,
        harms=harms,
        doubts=[*doubts, *_doubts(study, server, own, sets)],
        biases=[
            *flattery,
            *_flattery(timed),
            *_likely_losses(timed),
            *([] if run.is_realistic(sets[0]) else [_ONLY_SYNTHETIC]),
        ],
        candidates=len(study.candidates),
    )
    if advice.verdict == "off" and not harms and (busy := next(filter(_kept_the_client_busy, timed), None)):
        reason = f"This program was too busy to keep up {busy.where}, which hides a gain. Lower --concurrency."
        return Advice("unresolved", [reason, *advice.reasons])
    return advice
