"""`advise`: what to switch on, for one model at one setting."""

import re
from collections.abc import Mapping
from typing import Any

from bench.engines.local import samplers
from bench.experiments.speculation.analyse import Curve, all_curves
from bench.experiments.speculation.spec import Timed
from bench.lab import host
from bench.render import as_json, words
from bench.render.document import Code, Column, Element, Point, Table
from bench.runs.run import Run, grouped


def _choices_table(run: Run) -> Table:
    rows = []
    for curve in all_curves(run):
        rung, sampler = curve.rungs[0], curve.arm.sampler
        name = f"the {sampler} sampler" if curve.swaps_sampler else f"{curve.arm.traits.label}, {sampler}"
        against = f"plain, {curve.against.sampler}"
        rows.append([name, against, curve.prompt_set, len(rung.blocks), rung.speedup, curve.verdict_at(rung)])
    names = [
        Column("strategy", "Strategy"),
        Column("against", "Against"),
        words.PROMPT_SET,
        words.PAIRS,
        words.SPEEDUP,
        words.VERDICT,
    ]
    return Table("advice", "What pays at this setting", names, rows, shown=False)


def _choice(curve: Curve) -> Point:
    rung, change = curve.rungs[0], words.sampler(curve.arm.sampler) if curve.swaps_sampler else curve.arm.traits.label
    against = f"against plain decoding with {words.sampler(curve.against.sampler)}"
    text = f"{change} gives {words.times(rung.speedup)} on {curve.prompt_set}, {against}."
    if rung.verdict == "pays" and curve.advice.verdict != "on":
        text += f" {curve.advice.reasons[0]}"
    return Point(f"{curve.verdict_at(rung).capitalize()}:", text)


def fastest_arm(curves: list[Curve]) -> str:
    """Of one set's arms, the one with the largest gain in all, among those that clearly beat their own baseline."""
    gains = {curve.candidate: curve.rungs[0].speedup.value for curve in curves}
    paying = {c.candidate: gains.get(c.baseline, 1) * gains[c.candidate] for c in curves if c.advice.verdict == "on"}
    return max(paying, key=paying.__getitem__, default=curves[0].baseline)


def _python_line(study: Timed, name: str, locations: Mapping[str, str]) -> str:
    arm, temperature = study.arm(name), study.temperatures[0]
    sampling = ", ".join(f"{key}={value!r}" for key, value in [("temperature", temperature), *study.sampling.items()])
    sampler, draft_model = (locations.get(own, own) for own in (arm.sampler, study.draft_model or ""))
    choices = f"sampler={samplers.as_python(sampler)}, strategy={arm.traits.as_python(temperature, draft_model)}"
    call = "generate(model, prompt" if study.batch == 1 else "generate_batch(model, prompts"
    return f"decoder.{call}, decoder.Sampling({sampling}), {choices})"


def fastest_lines(run: Run) -> dict[str, str]:
    """No advice rests on a set that looks synthetic."""
    by_set = grouped((c for c in all_curves(run) if run.is_realistic(c.prompt_set)), lambda curve: curve.prompt_set)
    return {name: _python_line(curves[0].study, fastest_arm(curves), run.locations) for name, curves in by_set.items()}


def _sampler_cost(run: Run) -> tuple[float, float]:
    """The served sampler's microseconds, and its share of a token."""
    study = run.measured(Timed)[0]
    arms = [block.arms[study.comparisons[0][1]] for block in run.blocks_of(study)]
    seconds = sum(arm.sampler_seconds for arm in arms)
    return 1e6 * seconds / sum(arm.tokens for arm in arms), seconds / sum(arm.seconds for arm in arms)


def served_advice(run: Run) -> list[Element]:
    curves, (microseconds, share) = all_curves(run), _sampler_cost(run)
    if not curves:
        return ["Every answer ended at its first token, so there was nothing to time."]
    text = f"Here {words.sampler(curves[0].against.sampler)} takes {microseconds:,.0f} µs, {share:.1%} of a token."
    elements: list[Element] = [*map(_choice, curves), _choices_table(run)]
    elements += [Point("The sampler.", text), host.advice(run)]
    for name, line in fastest_lines(run).items():
        elements += [
            Point(f"Fastest on {name},", "counting only clear wins:"),
            Code(re.sub(r", (?=decoder\.Sampling\(|sampler=|strategy=)", ",\n    ", line)),
        ]
    return elements


def served_data(run: Run) -> dict[str, Any]:
    study, (microseconds, share) = run.measured(Timed)[0], _sampler_cost(run)
    return {
        "sampling": dict([("temperature", study.temperatures[0]), *study.sampling.items()]),
        "strategies": as_json.records(_choices_table(run)),
        "sampler_microseconds": microseconds,
        "sampler_share": share,
        "fastest": fastest_lines(run),
        "batch": study.batch,
    }
