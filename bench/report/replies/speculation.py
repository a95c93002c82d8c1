"""Does speculative decoding pay at my temperature? The case that is quoted is fixed beforehand, and is not the best."""

from collections.abc import Sequence

from bench.experiments.speculation import batches, drafts, wording
from bench.experiments.speculation.advice import fastest_arm
from bench.experiments.speculation.analyse import Curve, Rung, all_curves
from bench.experiments.speculation.counted.compare import was_asked_to_compare
from bench.render import words
from bench.render.document import Headline, Point
from bench.report.replies.overview import quoted_panel
from bench.runs.run import Run

_QUESTION = "Does speculative decoding pay at my temperature?"
_LEADS = {"pays": "Yes", "loses": "No", "unresolved": "Too close to call"}


def _preferred(run: Run, curves: Sequence[Curve]) -> list[Curve]:
    """Those on one prompt set: the user's own, or else `chat`, or else the last realistic one."""
    names = [curve.prompt_set for curve in curves if run.is_realistic(curve.prompt_set)]
    best = max(reversed(names), key=lambda name: (run.sets[name].origin == "file", name == "chat"), default=None)
    return [curve for curve in curves if curve.prompt_set == best]


def _usual(curve: Curve) -> Rung:
    return min(curve.rungs, key=lambda rung: abs(rung.temperature - words.USUAL_TEMPERATURE))


def _sentence(curve: Curve, rung: Rung) -> Point:
    name, at = curve.arm.traits.explained or curve.arm.traits.label, f"at temperature {rung.temperature:g}:"
    load = f" in batches of {curve.study.batch}" if curve.study.batch > 1 else ""
    where = f"on {wording.model(curve)} with {curve.prompt_set} prompts{load}"
    if rung.loops:
        return Point(
            f"No figure {at}", f"{where}, a quarter or more of the answers loop, and any guess wins on a loop."
        )
    text = f"{name} gives {words.times(rung.speedup)} the tokens a second in this library, {where}."
    if rung.verdict == "unresolved" and not rung.speedup.includes(1):
        text += f" But plain decoding, timed twice, differed from itself by about ±{rung.floor:.1%}."
    elif curve.verdict_at(rung) != rung.verdict:
        text += " But among this many comparisons, that could be chance."
    return Point(f"{_LEADS[curve.verdict_at(rung)]} {at}", text)


def _guessing_action(curve: Curve) -> str:
    name = f"optimistic forward on {wording.model(curve)}"
    if curve.against.is_gpu_baseline and curve.pays_up_to is not None:
        return f"{_advised_action([curve])} That holds only while {words.sampler(curve.arm.sampler)} runs on the host."
    if curve.against.threads != "reserved":
        return _advised_action([curve])
    if curve.crossover.outcome == "unresolved":
        return f"To judge {name}, give it more --minutes."
    if not (limit := curve.crossover.temperature.low) >= curve.temperatures[0]:
        return f"Leave {name} off: on {curve.prompt_set}, no gain is clear from T = {curve.temperatures[0]:g} up."
    if curve.pays_up_to is None:
        return _advised_action([curve])
    below = f"below T = {limit:.2f}" if limit <= curve.temperatures[-1] else "at these temperatures"
    return f"Use {name} only {below}, and only if the sampler runs on a CPU core that the model's step can't use."


def _why_no_hotter(rung: Rung) -> str:
    if rung.loops:
        return f"at {rung.temperature:g} many answers loop"
    doubt = "a loss" if rung.verdict == "loses" else "too uncertain to advise"
    return f"at {rung.temperature:g}, {words.times(rung.speedup)} is {doubt}"


def _advised_action(curves: Sequence[Curve]) -> str:
    model, name = wording.model(curves[0]), wording.strategy(curves[0])
    if not (paying := [curve for curve in curves if curve.pays_up_to is not None]):
        if open_ := [curve for curve in curves if curve.advice.verdict == "unresolved"]:
            return f"On {model}, {name} is not advised yet. {open_[0].advice.reasons[0]}"
        return f"On {model}, leave {name} off."
    parts = []
    for curve in paying:
        parts.append(f"on {curve.prompt_set} {'up to' if len(curve.rungs) > 1 else 'at'} T = {curve.pays_up_to:g}")
        if hotter := [rung for rung in curve.ladder if rung.temperature > (curve.pays_up_to or 0)]:
            parts[-1] += f" ({_why_no_hotter(hotter[0])})"
    return f"If you decode {model} with this library, switch on {name}. It clearly pays {words.listed(parts)}."


def _by_temperature(run: Run) -> Headline | None:
    """Synthetic prompts decide nothing."""
    groups = [own for curves in drafts.groups(run) if (own := [c for c in curves if run.is_realistic(c.prompt_set)])]
    guessing = _preferred(run, quoted_panel(run))
    if not (chosen := _preferred(run, groups[0]) if groups else guessing):
        return None
    actions = [*map(_advised_action, groups), *map(_guessing_action, guessing)]
    shown = [drafts.summary(run), *drafts.plot(run)]
    return Headline(_QUESTION, _sentence(chosen[0], _usual(chosen[0])), actions, shown)


def _served(run: Run, curves: Sequence[Curve]) -> Headline | None:
    """`advise` quotes its fastest clear win, since that is what it was asked for."""
    if not (own := _preferred(run, curves)):
        answer = Point("These prompts can't tell.", "They look synthetic, and any speculation wins on repeated text.")
        return Headline(_QUESTION, answer, ["Run it again on prompts from real traffic."])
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
        action = f"Switch on {fastest.arm.traits.label}, with {words.sampler(fastest.arm.sampler)}."
    return Headline(_QUESTION, _sentence(curve, curve.rungs[0]), [action])


def _by_batch(run: Run) -> Headline | None:
    lines = [line for line in batches.lines(run) if not line.curve.swaps_sampler]
    chosen = _preferred(run, [line.curve for line in lines])
    if not (own := [line for line in lines if line.curve in chosen]):
        return None
    line = min(own, key=lambda line: abs(line.temperature - words.USUAL_TEMPERATURE))
    action = f"Go by your load: {wording.strategy(line.curve)} {line.where_it_ends()}."
    return Headline(_QUESTION, _sentence(line.curves[-1], line.rungs[-1]), [action], batches.plot(run))


def reply(run: Run) -> Headline | None:
    if served := [curve for curve in all_curves(run) if curve.study.purpose == "advice"]:
        return _served(run, served)
    return None if was_asked_to_compare(run) else _by_temperature(run) or _by_batch(run)
