"""Do my benchmark prompts mislead me?"""

from bench.engines.local.strategies import STRATEGIES
from bench.experiments.speculation import wording
from bench.experiments.speculation.counted import verdicts
from bench.experiments.speculation.counted.compare import Comparison, Gap, comparisons, was_asked_to_compare
from bench.render import words
from bench.render.document import Headline, Point
from bench.report.replies.overview import quoted_panel, size_of
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, show_estimate
from bench.stats.crossover import difference
from bench.stats.verdict import side_of

_QUESTION = "Do my benchmark prompts mislead me?"
_GLOSSES = {"filler": ' ("the the the …")', "filler-chat": " (the same as a chat message)", "prose": " (natural text)"}
_CHECK = " To check a set of your own: decoder-bench compare BENCHMARK REAL --model YOURS"
_BIASED = "overstates", "understates"
_ELSEWHERE = {
    "overstates": "{} overstates speculation's gain",
    "understates": "{} understates speculation's gain",
    "mixed": "{} errs both ways",
    "fair": "{} is fair",
    "unresolved": "no bias is clear",
}


def _quoted(run: Run, found: list[Comparison]) -> tuple[Comparison, Gap] | None:
    """A clear gap on the largest model, as near to a usual temperature as there is one."""

    def rank(entry: tuple[Comparison, Gap]) -> tuple[int, float, bool, float]:
        gap = entry[1]
        return (
            -size_of(run, entry[0].model),
            abs(gap.temperature - words.USUAL_TEMPERATURE),
            gap.strategy != "optimistic",
            -gap.size,
        )

    return min(((own, gap) for own in found for gap in own.gaps if gap.judgement in _BIASED), key=rank, default=None)


def _bias(found: Comparison, gap: Gap) -> str:
    name = found.stand_in + _GLOSSES.get(found.stand_in, "")
    where = f"on {words.short(found.model)} at temperature {gap.temperature:g}"
    if gap.strategy != "optimistic":
        drafter = STRATEGIES[gap.strategy].label
        times = words.times(gap.estimate)
        return f"{where}, {name} gives {drafter} {times} as many tokens from each forward pass as {found.real} does"
    sign = 100 if gap.judgement == "overstates" else -100
    points = Estimate(sign * gap.estimate.value, *sorted([sign * gap.estimate.low, sign * gap.estimate.high]))
    size = show_estimate(points, "{:.0f}").replace(" (", " points (")
    return (
        f"{where}, {name} puts the hit rate (how often the likeliest token is the one drawn) {size} "
        f"{'above' if sign > 0 else 'below'} that of {found.real}"
    )


def _answer(run: Run, found: list[Comparison]) -> Point:
    stand_in, real = found[0].stand_in, found[0].real
    if (quoted := _quoted(run, found)) is None:
        models = words.listed([words.short(own.model) for own in found])
        if all(own.judgement == "fair" for own in found):
            return Point("No:", f"on {models}, {stand_in} is as predictable as {real}, within 10%.")
        return Point(
            "Too close to call:", f"on {models}, {stand_in} shows no clear bias against {real}, but may have one."
        )
    rest = sorted((own for own in found if own is not quoted[0]), key=lambda own: own.judgement != quoted[0].judgement)
    others = [
        f"On {words.short(own.model)}, {_ELSEWHERE[own.judgement].format(stand_in)}"
        + (" too" if own.judgement == quoted[0].judgement else "")
        for own in rest
    ]
    lead = "Yes:" if len({own.judgement for own in found}) == 1 else "Yes, but the models disagree:"
    return Point(lead, ". ".join([_bias(*quoted), *others]) + ".")


def _by_crossover(run: Run) -> Headline | None:
    curves = quoted_panel(run)
    real = next((curve for curve in reversed(curves) if run.is_realistic(curve.prompt_set)), None)
    padded = [curve for curve in curves if not run.is_realistic(curve.prompt_set)]
    if not (real and padded):
        return None
    gaps = [difference(curve.crossover, real.crossover) for curve in padded]
    is_biased = any(side_of(gap, 0) != "unresolved" for gap in gaps)
    said = [
        f"On {c.prompt_set}{_GLOSSES.get(c.prompt_set, '')} it {wording.outcome_sentence(c)}." for c in (real, *padded)
    ]
    text = f"on {wording.model(real)}, take {real.arm.traits.explained}. {' '.join(said)}"
    if not is_biased and any(_quoted(run, [own]) for own in comparisons(run)):
        return None  # the hit rates show what the crossovers can't
    action = "Benchmark speculation on real prompts, and on the model that you serve." + _CHECK
    return Headline(_QUESTION, Point("Yes:" if is_biased else "Too close to call:", text), [action])


def reply(run: Run) -> Headline | None:
    """By the crossovers, or else for the first stand-in that is biased on any model, or else for the first."""
    if not was_asked_to_compare(run) and (found_by_crossover := _by_crossover(run)):
        return found_by_crossover
    if not (groups := list(grouped(comparisons(run), lambda found: found.stand_in).values())):
        return None
    found = next((own for own in groups if _quoted(run, own)), groups[0])
    if all(own.judgement == "fair" for own in found):
        action = f"Go on benchmarking with {found[0].stand_in}."
    elif _quoted(run, found):
        action = "Benchmark speculation on real prompts, and on the model that you serve."
    else:
        action = "To settle whether the prompts mislead, give it more --minutes, or more prompts."
    if not was_asked_to_compare(run):
        return Headline(_QUESTION, _answer(run, found), [action + _CHECK])
    if len({own.judgement for own in found}) > 1:
        action += " No model here speaks for yours: pass it with --model."
    return Headline(_QUESTION, _answer(run, found), [action], [verdicts.table(run)])
