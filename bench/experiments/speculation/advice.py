"""What to switch on. Advice rests on the best plain baseline and on realistic prompts alone."""

import re
from collections.abc import Mapping
from typing import Any

from bench.engines.local import samplers
from bench.experiments.speculation import wording
from bench.experiments.speculation.analyse import Curve, all_curves, drafting, guessing
from bench.experiments.speculation.spec import Timed
from bench.lab import host
from bench.render import as_json, words
from bench.render.document import Code, Column, Element, Point, Table
from bench.report.conclusions import gives_away
from bench.runs.run import Run, grouped
from bench.stats.verdict import decide

_AGAINST_BEST = "where the model's own step could use every core."


def _realistic(run: Run, curves: list[Curve]) -> list[Curve]:
    return [curve for curve in curves if run.is_realistic(curve.prompt_set) and not curve.study.vocabulary]


def gate_curves(run: Run) -> list[list[Curve]]:
    """For each configuration, its curves against `best`: those of "cancel", the default, if it was measured."""
    curves = [c for c in _realistic(run, guessing(run)) if c.arm.way.guesses and c.against.threads == "best"]
    groups = grouped(curves, wording.configuration).values()
    return [[curve for curve in own if curve.arm.strategy == "cancel"] or own for own in groups]


def gate_of(curves: list[Curve]) -> float | None:
    gates = [curve.gate for curve in curves]
    return None if None in gates else min(gate for gate in gates if gate is not None)


def gates_table(run: Run) -> Table:
    names = [
        Column("configuration", "Configuration"),
        Column("on_a_miss", "On a miss"),
        Column("prompts", "Prompts"),
        Column("gate", "Gate"),
    ]
    names += [Column(name, name, words.TIMES) for name in ("Best rung", "Worst rung", "Plain fused instead")]
    rows = []
    for curves in gate_curves(run):
        speedups = sorted((rung.speedup for curve in curves for rung in curve.rungs), key=lambda found: found.value)
        fused = [c.pooled.speedup for c in guessing(run) if c.study is curves[0].study and c.swaps_sampler]
        gate, sets = gate_of(curves), [curve.prompt_set for curve in curves]
        lost = "; ".join(gives_away(curve) + (f" on {curve.prompt_set}" if len(curves) > 1 else "") for curve in curves)
        row = [wording.configuration(curves[0]), curves[0].arm.strategy, words.listed(sets)]
        row.append("leave it off" if gate is None else f"T ≤ {gate:g}")
        rows.append([*row, speedups[-1], speedups[0], next(iter(fused), None), lost])
    title = "The gate for optimistic forward, against the best plain decoding"
    return Table("gates", title, [*names, Column("a_gate_of_0_2_gives_away", "A gate of 0.2 gives away")], rows)


def _sampler_advice(run: Run) -> list[Element]:
    swaps = [curve for curve in _realistic(run, guessing(run)) if curve.swaps_sampler]
    curves = [own[0] for own in grouped(swaps, lambda curve: curve.study.name).values()]
    if not curves:
        return []
    pays = decide([curve.pooled.gain for curve in curves], candidates=curves[0].candidates).verdict == "on"
    gains = [f"{words.times(curve.pooled.speedup)} with {words.filters(curve.study.sampling)}" for curve in curves]
    against = f"On {wording.model(curves[0])}, against {words.sampler(curves[0].against.sampler)}"
    text = f"{against} and with no speculation, it gives {words.listed(gains)}."
    return [Point("Use the fused sampler." if pays else "The fused sampler showed no clear gain.", text)]


def _is_settled(curves: list[Curve]) -> bool:
    """Whether the intervals rule out any gain worth having, and don't merely fail to show one."""
    return any(curve.advice.verdict == "off" for curve in curves)


def _gate_choice(curves: list[Curve]) -> str:
    if (gate := gate_of(curves)) is not None:
        return f'use Optimistic(max_temperature={gate:g}, on_miss="{curves[0].arm.strategy}")'
    return "leave it off" if _is_settled(curves) else "leave it off for now, as no win is clear"


def _gate_advice(run: Run) -> list[Element]:
    groups = gate_curves(run)
    if guessing(run) and not _realistic(run, guessing(run)):
        return [Point("No gate is advised.", "Optimistic forward ran on no realistic prompts.")]
    points: list[Element] = []
    for model, own in grouped(groups, lambda curves: wording.model(curves[0])).items():
        parts = [
            f"With {words.sampler(c[0].against.sampler)} and {words.filters(c[0].study.sampling)}, {_gate_choice(c)}."
            for c in own
        ]
        points.append(Point(f"Optimistic forward on {model},", " ".join([_AGAINST_BEST, *parts])))
    return points


def _draft_advice(run: Run) -> list[Element]:
    points: list[Element] = []
    for own in grouped(_realistic(run, drafting(run)), lambda curve: curve.study.name).values():
        gates = [f"{curve.prompt_set} up to T = {curve.gate:g}" for curve in own if curve.gate is not None]
        name, model = own[0].arm.way.label, words.short(own[0].study.model)
        remedy = "leave it off" if all(_is_settled([curve]) for curve in own) else "more --minutes may show one"
        points.append(
            Point(f"Switch on {name}", f"for {words.listed(gates)}, on {model}.")
            if gates
            else Point(f"No clear win for {name}", f"on {model}: {remedy}.")
        )
    return points


def general_advice(run: Run) -> list[Element]:
    on_sampler = [*_sampler_advice(run), *_gate_advice(run)]
    return [*on_sampler, *([host.advice(run)] if on_sampler else ()), *_draft_advice(run)]


def _choices_table(run: Run) -> Table:
    rows = []
    for curve in all_curves(run):
        rung, sampler = curve.rungs[0], curve.arm.sampler
        name = f"the {sampler} sampler" if curve.swaps_sampler else f"{curve.arm.way.label}, {sampler}"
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
    rung, change = curve.rungs[0], words.sampler(curve.arm.sampler) if curve.swaps_sampler else curve.arm.way.label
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
    choices = f"sampler={samplers.as_python(sampler)}, strategy={arm.way.as_python(temperature, draft_model)}"
    call = "generate(model, prompt" if study.batch == 1 else "generate_batch(model, prompts"
    return f"decoder.{call}, decoder.Sampling({sampling}), {choices})"


def fastest_lines(run: Run) -> dict[str, str]:
    by_set = grouped(all_curves(run), lambda curve: curve.prompt_set)
    return {name: _python_line(curves[0].study, fastest_arm(curves), run.locations) for name, curves in by_set.items()}


def _sampler_cost(run: Run) -> tuple[float, float]:
    """The served sampler's microseconds, and its share of a token."""
    study = run.measured(Timed)[0]
    arms = [block.arms[study.comparisons[0][1]] for block in run.blocks_of(study)]
    seconds = sum(arm.sampler_seconds for arm in arms)
    return 1e6 * seconds / sum(arm.tokens for arm in arms), seconds / sum(arm.seconds for arm in arms)


def served_advice(run: Run) -> list[Element]:
    """`advise`: one model at one setting."""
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
