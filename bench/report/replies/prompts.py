"""Do my benchmark prompts mislead me?"""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.experiments.speculation.counted.analyse import texts_by_model
from bench.experiments.speculation.counted.compare import Comparison, Gap, comparisons, was_asked_to_compare
from bench.render import style, words
from bench.render.document import Headline, Plot, Point
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, show_estimate

_QUESTION = "Do my benchmark prompts mislead me?"
_BIASED = "overstates", "understates"
_ELSEWHERE = {
    "overstates": "{} overstates speculation's gain",
    "understates": "{} understates speculation's gain",
    "mixed": "{} errs both ways",
    "fair": "{} is fair",
    "unresolved": "no bias is clear",
}


def _quoted(found: list[Comparison]) -> tuple[Comparison, Gap] | None:
    """A clear gap, as near to a usual temperature as there is one. Hit rates are the easier to explain."""

    def rank(entry: tuple[Comparison, Gap]) -> tuple[float, bool, float]:
        gap = entry[1]
        return abs(gap.temperature - words.USUAL_TEMPERATURE), gap.strategy != "optimistic", -gap.size

    return min(((own, gap) for own in found for gap in own.gaps if gap.judgement in _BIASED), key=rank, default=None)


def _bias(found: Comparison, gap: Gap) -> str:
    name = found.stand_in + (' ("the the the …")' if found.stand_in == "filler" else "")
    where = f"on {words.short(found.model)} at temperature {gap.temperature:g}"
    if gap.strategy != "optimistic":
        drafter = "n-gram speculation" if gap.strategy == "lookup" else "a draft model"
        return f"{where}, {name} gives {drafter} {words.times(gap.estimate)} the tokens per step of {found.real}"
    sign = 100 if gap.judgement == "overstates" else -100
    points = Estimate(sign * gap.estimate.value, *sorted([sign * gap.estimate.low, sign * gap.estimate.high]))
    size = show_estimate(points, "{:.0f}").replace(" (", " points (")
    return (
        f"{where}, {name} puts the acceptance rate of a guessed token {size} "
        f"{'above' if sign > 0 else 'below'} that of {found.real}"
    )


def _answer(found: list[Comparison]) -> Point:
    stand_in, real = found[0].stand_in, found[0].real
    if (quoted := _quoted(found)) is None:
        models = words.listed([words.short(own.model) for own in found])
        if all(own.judgement == "fair" for own in found):
            return Point("No:", f"on {models}, {stand_in} is as predictable as {real}, within 5 points of acceptance.")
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


def _draw(run: Run, found: list[Comparison], figure: Figure) -> None:
    for axes, own in zip(style.grid(figure, len(found)), found, strict=True):
        cells = grouped(texts_by_model(run)[own.model], lambda cell: cell.prompt_set)
        for name in (name for name in (own.stand_in, own.real) if name in cells):
            rungs, rates = [cell.temperature for cell in cells[name]], [Estimate.of(c.hit_rate) for c in cells[name]]
            style.band(axes, rungs, rates, style.set_colour(name, [*run.sets]), label=style.label(name), markersize=3)
        axes.set(xlabel="Temperature", ylim=(0, 1.03))
        axes.set_title(style.label(words.short(own.model).removesuffix("-Instruct")), fontsize=8)
        axes.label_outer()
    figure.axes[0].set_ylabel("Acceptance rate of a guess")
    figure.axes[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend_below(figure, 2)


def reply(run: Run) -> Headline | None:
    """For the first stand-in that is biased on any model, or else for the first."""
    if not (groups := list(grouped(comparisons(run), lambda found: found.stand_in).values())):
        return None
    found = next((own for own in groups if _quoted(own)), groups[0])
    if all(own.judgement == "fair" for own in found):
        action = f"Go on benchmarking with {found[0].stand_in}."
    elif _quoted(found):
        action = "Benchmark speculation on real prompts, and on the model that you serve."
    else:
        action = "Give it more --minutes, or more prompts."
    if not was_asked_to_compare(run):
        action += " To check a set of your own: decoder-bench compare BENCHMARK REAL --model YOURS"
    elif len({own.judgement for own in found}) > 1:
        action += " No model here speaks for yours: pass it with --model."
    plot = Plot("answer-prompts", _QUESTION, partial(_draw, run, found), style.SMALL_INCHES)
    return Headline(_QUESTION, _answer(found), action, plot)
