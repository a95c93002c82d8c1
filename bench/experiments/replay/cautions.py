"""What a replay's figures hold for, and what in a log or its costs would bias them."""

from collections.abc import Iterator
from statistics import median_low

import pandas as pd

from bench.engines import engine_named
from bench.experiments.replay.counts import Replayed
from bench.render import words
from bench.render.document import Point
from bench.runs.run import grouped
from bench.stats.estimates import find

_MOST_NAMED = 20
_MISCOUNTED_SHARE, _MOST_EXTRA_TOKENS = 1 / 3, 4


def _requests(count: int) -> str:
    return f"{count:,} request" + "s" * (count != 1)


def holds_for(log: Replayed, found: pd.DataFrame) -> Point:
    text = f"the {_requests(log.whole.requests)} of {log.name}, in their order, on one server slot."
    held_out = min(row.answers for row in find(found, "tokens_per_step") if row.release)
    if held_out < log.sound.requests:
        text += f" Settings were chosen on half of them, and are reported on the other {held_out:,}."
    priced = {setting.engine for setting in log.study.settings if log.is_priced(setting)}
    used = [costs for costs in log.study.prices.values() if costs.engine in priced]
    for source, load in dict.fromkeys((costs.source, costs.load) for costs in used):
        at = f"with {_requests(load)} decoded together" if load else "at the load under which you timed them"
        text += f" The costs are {source}, {at}."
    return Point("This holds for", text + " An extra token costs more on a busier server.")


def miscount(log: Replayed) -> str | None:
    """The right tokenizer gives the server's own count for most answers, but for a few tokens that it always adds."""
    if not (recounts := log.labels("recounts")):
        return None
    usual = median_low(recounts) if abs(median_low(recounts)) <= _MOST_EXTRA_TOKENS else 0
    if (wrong := sum(abs(recount - usual) > 1 for recount in recounts)) <= _MISCOUNTED_SHARE * len(recounts):
        return None
    return (
        f"The tokenizer's count differs from the usage in {log.name} in {wrong:,} of {len(recounts):,} answers. "
        "Give --tokenizer the model that wrote them. If you did, it split their text differently, as it does under a "
        "schema: replay token ids, such as those of `server --save-log`."
    )


def _about_the_log(log: Replayed) -> Iterator[Point]:
    if repeats := int(log.is_repeat.sum()):
        text = f"{repeats:,} of the {_requests(log.whole.requests)} in {log.name} repeat an earlier prompt or answer."
        text += " The tables of every setting include them, so go by the verdict, which doesn't."
        if names := list(dict.fromkeys(setting.rule for setting in log.study.settings if setting.remembers)):
            text += f" They overstate the gain of drafters that remember answers (*): {words.listed(names)}."
        yield Point("Repeated requests.", text, "repeated_requests")
    if numbers := [f"{number:,}" for number in log.runaways.values()]:
        named = numbers[:_MOST_NAMED] + [f"{len(numbers) - _MOST_NAMED:,} more"] * (len(numbers) > _MOST_NAMED)
        share = log.whole.where(log.is_runaway).tokens / log.whole.tokens
        text = (
            f"{len(numbers):,} in {log.name} loop, and hold {share:.0%} of its tokens: request"
            f"{'s' * (len(numbers) > 1)} {words.listed(named)}, in the order of `prompts --json`. Any drafter wins on "
            "a loop. The tables of every setting include them, so go by the verdict, which doesn't."
        )
        yield Point("Runaway answers.", text, "runaway_answers")
    if wrong := miscount(log):
        yield Point("These are not the server's tokens.", wrong, "wrong_tokenizer")


def _about_the_costs(log: Replayed) -> Iterator[Point]:
    by_engine = log.study.prices
    for costs in by_engine.values():
        if costs.is_low:
            text = "Wide steps were timed as added prompt tokens, which are too cheap. Time real drafts. "
            yield Point("The costs are low.", text + engine_named(costs.engine).how_to_time_steps, "low_costs")
        if costs.is_unsure:
            yield Point("The costs are from a partial run.", "Resume it, or give it more --minutes.", "partial_costs")
    for engine, settings in grouped(log.study.settings if by_engine else (), lambda setting: setting.engine).items():
        if engine not in by_engine:
            text = f"The run given to --costs didn't time that engine. {engine_named(engine).how_to_time_steps}"
            yield Point(f"No speed-up for {engine}.", text, "engine_not_timed")
        elif by_engine[engine].model and (unpriced := sum(not log.is_priced(setting) for setting in settings)):
            text = f"Their drafts on {log.name} pass the widest step that was timed. Time longer drafts to price them."
            yield Point(f"No speed-up for {words.counted(unpriced, 'setting')} of {engine}.", text, "drafts_too_long")
    if sum(costs.extra_token_seconds is not None for costs in by_engine.values()) > 1:
        text = "Engines' costs differ widely, so only the one that you timed counts. Name it with --engine."
        yield Point("Your costs were given to every engine.", text, "costs_shared")


def cautions(log: Replayed) -> list[Point]:
    return [*_about_the_log(log), *_about_the_costs(log)]
