"""A replay's findings as sentences."""

from collections.abc import Sequence
from dataclasses import replace

from bench.engines import engine_named
from bench.experiments.replay.analyse import Replayed
from bench.experiments.replay.choice import Choice, StandIn, miscount
from bench.render import words
from bench.render.document import Code, Column, Element, Point, Table
from bench.runs.run import grouped
from bench.stats.bootstrap import Estimate, show_estimate
from bench.stats.stand_in import TOLERANCE

_MOST_NAMED = 20
_MEASURE = "`decoder-bench tune LOG -- YOUR LAUNCH COMMAND` measures it"


def _requests(count: int) -> str:
    return f"{count:,} request" + "s" * (count != 1)


def _joined(found: Sequence[Choice]) -> list[Choice]:
    """Releases that come to the same are told together."""
    alike = grouped(found, lambda choice: (choice.setting.name, choice.part))
    return [replace(own[0], release=" or ".join(choice.release for choice in own)) for own in alike.values()]


def _answer(choice: Choice) -> Point:
    lead, reasons = f"{choice.release}:", " ".join(choice.advice.reasons)
    if choice.advice.verdict == "on":
        rate = show_estimate(Estimate.of(choice.part.tokens_per_step(choice.setting)), words.RATE)
        return Point(lead, f"{reasons} That is from {rate} tokens a step.")
    return Point(lead, f"{reasons} {'So leave it off.' if choice.advice.verdict == 'off' else 'So it is unresolved.'}")


def _by_cost(number: int, choice: Choice) -> Table:
    rows = [
        [f"{own.least:.0%} to {own.most:.0%}", own.setting.name, own.speedup]
        if own.setting
        else [f"{own.least:.0%} or more", "off", None]
        for own in choice.by_cost
    ]
    names = [
        Column("extra_token", "Extra token"),
        Column("best_setting", "Best setting"),
        Column("projected_mid_range", "Projected, mid-range", words.TIMES),
    ]
    return Table(f"replay-by-cost-{number}", f"{choice.release}, by what an extra token costs of a step", names, rows)


def answers(found: Sequence[Choice]) -> list[Element]:
    if not any(choice.line for choice in found):
        return [_answer(choice) for choice in _joined(found)]
    tables = [
        _by_cost(number, choice)
        for number, choice in enumerate(found, 1)
        if choice.part.requests and choice.part.log.is_realistic
    ]
    return [Point("No verdict.", " ".join(found[0].advice.reasons)), *tables]


def what_to_run(found: Sequence[Choice]) -> list[Element]:
    """With each engine's newest release last, where the eye ends."""
    if any(choice.line for choice in found):
        engines = [engine_named(choice.setting.engine) for choice in found]
        return [Point(f"Measure your costs on {own.label}.", own.how_to_time_steps) for own in engines]
    elements: list[Element] = [f"This is projected, not measured: {_MEASURE}."]
    for choice in sorted(_joined(found), key=lambda choice: choice.is_newest):
        lead, advice = f"{choice.release}:", choice.advice
        if advice.verdict == "on":
            elements += [Point(lead, f"projected {words.times(choice.speedup)} with"), Code(choice.setting.flags)]
        elif advice.verdict == "off":
            elements.append(Point(lead, "leave it off."))
        else:
            more = " A longer log would narrow that." if choice.speedup.includes(1) else ""
            elements.append(Point(lead, f"unresolved. {advice.reasons[0]}{more}"))
    return elements


def stand_in(found: StandIn) -> Point:
    name, traffic = found.promised.part.log.name, found.traffic.part.log.name
    lead = {
        "overstates": f"{name} overstates the gain on {traffic}.",
        "understates": f"{name} understates the gain on {traffic}.",
        "picks a slower setting": f"{name} picks a slower setting than {traffic} would.",
        "fair": f"{name} stands in for {traffic}, to within {TOLERANCE - 1:.0%}.",
        "unresolved": f"Too few requests to tell whether {name} stands in for {traffic}.",
    }[found.verdict]
    text = (
        f"On {found.traffic.release}{', by steps saved' if found.traffic.line else ''}, its best setting gives a "
        f"projected {words.times(found.promised.speedup)} on itself and {words.times(found.delivered)} on {traffic}."
    )
    if found.promised.setting != found.traffic.setting:
        text += f" The best for {traffic} gives {words.times(found.traffic.speedup)}."
    return Point(lead, text)


def holds_for(log: Replayed, found: Sequence[Choice]) -> Point:
    text = f"the {_requests(log.whole.requests)} of {log.name}, in their order, on one server slot."
    if held_out := next((choice.part for choice in found if choice.part is not log.sound), None):
        text += f" Settings were chosen on half of them, and are reported on the other {held_out.requests:,}."
    priced = {setting.engine for setting in log.study.settings if log.is_priced(setting)}
    for price in dict.fromkeys((p.source, p.load) for p in log.study.prices.values() if p.engine in priced):
        source, load = price
        at = f"with {_requests(load)} decoded together" if load else "at the load under which you timed them"
        text += f" The costs are {source}, {at}."
    return Point("This holds for", text + " An extra token costs more on a busier server.")


def _repeats(log: Replayed) -> list[Point]:
    if not (count := int(log.is_repeat.sum())):
        return []
    text = f"{count:,} of the {_requests(log.whole.requests)} in {log.name} repeat an earlier prompt or answer."
    text += " The verdict leaves them out, and the tables of every setting don't."
    if names := list(dict.fromkeys(setting.rule for setting in log.study.settings if setting.remembers)):
        text += f" There they flatter what remembers answers (*): {words.listed(names)}."
    return [Point("Repeated requests.", text)]


def _runaways(log: Replayed) -> list[Point]:
    if not (records := [f"{record:,}" for record in log.runaways.values()]):
        return []
    named = records if len(records) <= _MOST_NAMED else [*records[:_MOST_NAMED], f"{len(records) - _MOST_NAMED:,} more"]
    share = log.whole.where(log.is_runaway).tokens / log.whole.tokens
    text = (
        f"{len(records):,} in {log.name} loop, and hold {share:.0%} "
        f"of its tokens: request{'s' * (len(records) > 1)} {words.listed(named)}, in the order of `prompts --json`. "
        "Any drafter wins on a loop, so the verdict leaves them out. The tables of every setting don't."
    )
    return [Point("Runaway answers.", text)]


def cautions(log: Replayed) -> list[Point]:
    points, prices = [*_repeats(log), *_runaways(log)], log.study.prices
    points += [Point("These are not the server's tokens.", text)] if (text := miscount(log)) else []
    for price in prices.values():
        if price.is_low:
            text = "Wide steps were timed as added prompt tokens, which are too cheap. Time real drafts. "
            text += engine_named(price.engine).how_to_time_steps
            points.append(Point("The costs are low.", text))
        if price.is_unsure:
            points.append(Point("The costs are from a partial run.", "Resume it, or give it more --minutes."))
    for engine in dict.fromkeys(setting.engine for setting in log.study.settings):
        unpriced = sum(s.engine == engine and not log.is_priced(s) for s in log.study.settings)
        if prices and engine not in prices:
            points.append(Point(f"No speed-up for {engine}.", "The run given to --costs didn't time that engine."))
        elif unpriced and prices and prices[engine].model:
            text = f"Their drafts on {log.name} pass the widest step that was timed."
            points.append(Point(f"No speed-up for {words.counted(unpriced, 'setting')} of {engine}.", text))
    if sum(price.extra_token_seconds is not None for price in prices.values()) > 1:
        text = "Engines' costs differ widely, so only the one that you timed counts. Name it with --engine."
        points.append(Point("Your costs were given to every engine.", text))
    return points
