"""Does speculative decoding pay at my temperature? The case that is quoted is fixed beforehand, and is not the best."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure

from bench.experiments.speculation import batches, wording
from bench.experiments.speculation.advice import fastest_arm
from bench.experiments.speculation.analyse import Curve, Rung, all_curves, drafting, panels
from bench.experiments.speculation.counted.compare import was_asked_to_compare
from bench.lab.records import often_loops
from bench.render import style, words
from bench.render.document import Headline, Plot, Point
from bench.runs.run import Run

_QUESTION = "Does speculative decoding pay at my temperature?"
_LEADS = {"pays": "Yes", "loses": "No", "unresolved": "Too close to call"}
_REMEDIES = {
    "never pays": "Leave it off.",
    "pays throughout": "Use it there, but only if the model's own step can't use that core.",
    "unresolved": "Give it more --minutes.",
}
_BELOW_THE_CROSSOVER = "Use it below that, but only if the model's own step can't use that core."
_EXPLAINED = {
    "lookup": "n-gram speculation (prompt lookup)",
    "draft": "a draft model",
    "wait": "optimistic forward (starting the next step on a guess)",
    "cancel": "optimistic forward (starting the next step on a guess)",
}


def _preferred(run: Run, curves: Sequence[Curve]) -> list[Curve]:
    """Those on one prompt set: the user's own, or else `chat`, or else the last realistic one."""
    names = [curve.prompt_set for curve in curves if run.is_realistic(curve.prompt_set)]
    best = max(reversed(names), key=lambda name: (run.sets[name].origin == "file", name == "chat"), default=None)
    return [curve for curve in curves if curve.prompt_set == best]


def _usual(curve: Curve) -> Rung:
    return min(curve.rungs, key=lambda rung: abs(rung.temperature - words.USUAL_TEMPERATURE))


def _sentence(curve: Curve, rung: Rung) -> Point:
    name = _EXPLAINED.get(curve.arm.strategy, curve.arm.way.label)
    load = f" in batches of {curve.study.batch}" if curve.study.batch > 1 else ""
    loops = ", where many answers loop" if often_loops(rung.blocks) else ""
    text = (
        f"{name} gives {words.times(rung.speedup)} the tokens a second in this library (not in vLLM or llama-server), "
        f"on {wording.model(curve)} with {curve.prompt_set} prompts{load}{loops}."
    )
    if rung.verdict == "unresolved" and not rung.speedup.includes(1):
        text += f" But plain decoding, timed twice, differed from itself by about ±{rung.floor:.1%}."
    elif curve.verdict_at(rung) != rung.verdict:
        text += " But among this many comparisons, that could be chance."
    text += " That is for a sampler on the host CPU, not the GPU." if curve.arm.way.guesses else ""
    return Point(f"{_LEADS[curve.verdict_at(rung)]} at temperature {rung.temperature:g}:", text)


def _draw(run: Run, quoted: Curve, curves: Sequence[Curve], figure: Figure) -> None:
    axes = figure.subplots()
    looping = {curve.prompt_set for curve in curves if any(often_loops(rung.blocks) for rung in curve.rungs)}
    for curve in curves:
        colour, speedups = style.set_colour(curve.prompt_set, [*run.sets]), [rung.speedup for rung in curve.rungs]
        label = style.label(curve.prompt_set) + ("*" if curve.prompt_set in looping else "")
        if curve is quoted:
            style.band(axes, curve.temperatures, speedups, colour, linewidth=2.5, label=label)
        else:  # their intervals are in the details
            values = [speedup.value for speedup in speedups]
            axes.plot(curve.temperatures, values, ".-", color=colour, linewidth=1, label=label)
    axes.axhline(1, color="black", linewidth=0.8)
    title = f"{quoted.arm.way.label.capitalize()} by prompt set, with a 95% band\n"
    axes.set_title(title + style.label(words.short(quoted.study.model)), fontsize=9)
    axes.set(ylabel="Speed-up, ×")
    style.temperature_axis(axes, [rung for curve in curves for rung in curve.temperatures])
    if looping:
        axes.set_xlabel("Temperature\n* Some answers loop, which inflates the gain", fontsize=8)
    style.legend_below(figure, 3)


def _action(curve: Curve) -> str:
    name = curve.arm.way.label
    if curve.arm.way.guesses and curve.against.threads == "reserved":
        remedy = _REMEDIES.get(curve.crossover.outcome, _BELOW_THE_CROSSOVER)
        return f"With a spare core for the sampler, {name} {wording.outcome_sentence(curve)}. {remedy}"
    if curve.gate is None:
        is_open = curve.advice.verdict == "unresolved"
        return f"Leave {name} off{' for now: more --minutes may show a gain' if is_open else ''}."
    hotter = [rung for rung in curve.rungs if rung.temperature > curve.gate]
    rest = f" At {hotter[-1].temperature:g} it gives {hotter[-1].speedup.value:.2f}×." if hotter else ""
    return f"If you decode with this library, switch {name} on up to temperature {curve.gate:g}.{rest}"


def _by_temperature(run: Run, curves: Sequence[Curve]) -> Headline | None:
    if not (chosen := _preferred(run, curves)):
        return None
    curve = chosen[0]
    beside = [c for c in curves if c.study is curve.study and c.candidate == curve.candidate]
    plot = Plot("answer-speculation", _QUESTION, partial(_draw, run, curve, beside), style.SMALL_INCHES)
    return Headline(_QUESTION, _sentence(curve, _usual(curve)), _action(curve), plot)


def _served(run: Run, curves: Sequence[Curve]) -> Headline | None:
    """`advise` quotes its fastest clear win, since that is what it was asked for."""
    own = _preferred(run, curves) or [curve for curve in curves if curve.prompt_set == curves[0].prompt_set]
    if not (speculating := [curve for curve in own if not curve.swaps_sampler]):
        return None
    fastest = next((curve for curve in own if curve.candidate == fastest_arm(own)), None)
    curve = fastest if fastest in speculating else max(speculating, key=lambda own: own.rungs[0].speedup.value)
    if fastest is None:
        action = "Change nothing: nothing was clearly faster than what you serve with."
    elif fastest.swaps_sampler:
        action = (
            f"Switch to {words.sampler('fused')}, for {words.times(fastest.rungs[0].speedup)}, and don't speculate."
        )
    else:
        action = f"Switch on {fastest.arm.way.label}, with {words.sampler(fastest.arm.sampler)}."
    return Headline(_QUESTION, _sentence(curve, curve.rungs[0]), action)


def _by_batch(run: Run) -> Headline | None:
    lines = [line for line in batches.lines(run) if not line[0][0].swaps_sampler]
    chosen = _preferred(run, [line[0][0] for line in lines])
    if not (own := [line for line in lines if line[0][0] in chosen and line[0][1] is _usual(line[0][0])]):
        return None
    curve, rung = own[0][-1]
    beside = [line for line in lines if line[0][0].candidate == curve.candidate]
    plot = Plot("answer-speculation", _QUESTION, partial(batches.draw, run, [beside]), style.SMALL_INCHES)
    action = f"Go by your load: {curve.arm.way.label} {batches.where_it_ends(own[0])}."
    return Headline(_QUESTION, _sentence(curve, rung), action, plot)


def reply(run: Run) -> Headline | None:
    if served := [curve for curve in all_curves(run) if curve.study.purpose == "advice"]:
        return _served(run, served)
    if was_asked_to_compare(run):
        return None
    return _by_temperature(run, drafting(run) or next(iter(panels(run)), [])) or _by_batch(run)
