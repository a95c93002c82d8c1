"""What to switch on. Advice rests on the best plain baseline and on realistic prompts alone."""

from collections.abc import Mapping
from typing import Any

from bench.analysis.findings import Findings
from bench.analysis.speedup import Curve
from bench.plan import Study
from bench.report import words
from bench.report.conclusions import gives_away
from bench.report.document import Code, Column, Element, Point, Table

_WORTH_HAVING = 1.03
_CHOICES = {
    "fused": "the fused sampler",
    "cancel": "optimistic forward",
    "lookup": "prompt lookup",
    "draft": "the draft model",
}


def gate_curves(findings: Findings) -> list[list[Curve]]:
    """For each configuration, its curves against `best`: those of "cancel", the default, if it was measured."""
    groups: dict[str, list[Curve]] = {}
    for curve in findings.guessing:
        if curve.guesses and curve.baseline == "best" and findings.is_realistic(curve.prompt_set):
            groups.setdefault(words.configuration(curve), []).append(curve)
    return [[c for c in curves if c.strategy == "cancel"] or curves for curves in groups.values()]


def gate_of(curves: list[Curve]) -> float | None:
    gates = [curve.gate for curve in curves]
    return None if None in gates else min(gate for gate in gates if gate is not None)


def gates_table(findings: Findings) -> Table:
    columns = [Column("Configuration"), Column("On a miss"), Column("Prompts"), Column("Gate")]
    columns += [Column(name, words.TIMES) for name in ("Best rung", "Worst rung", "Plain fused instead")]
    rows = []
    for curves in gate_curves(findings):
        speedups = sorted((rung.speedup for curve in curves for rung in curve.rungs), key=lambda found: found.value)
        fused = [c.pooled.speedup for c in findings.guessing if c.study is curves[0].study and c.candidate == "fused"]
        gate, sets = gate_of(curves), [curve.prompt_set for curve in curves]
        lost = "; ".join(gives_away(curve) + (f" on {curve.prompt_set}" if len(curves) > 1 else "") for curve in curves)
        row = [words.configuration(curves[0]), curves[0].strategy, words.listed(sets)]
        row.append("leave it off" if gate is None else f"T ≤ {gate:g}")
        rows.append([*row, speedups[-1], speedups[0], next(iter(fused), None), lost])
    title = "The gate for optimistic forward, against the best plain decoding"
    return Table("gates", title, [*columns, Column("A gate of 0.2 gives away")], rows)


def _sampler_advice(findings: Findings) -> list[Element]:
    by_study: dict[str, Curve] = {}
    for curve in findings.guessing:
        if curve.candidate == "fused" and findings.is_realistic(curve.prompt_set):
            by_study.setdefault(curve.study.name, curve)
    curves = list(by_study.values())
    if not curves:
        return []
    pays = any(curve.pooled.verdict == "pays" for curve in curves)
    gains = [f"{words.times(curve.pooled.speedup)} with {words.filters(curve.study.sampling)}" for curve in curves]
    text = f"Against {curves[0].study.arm('best').sampler}, with no speculation, it gives {words.listed(gains)}."
    return [Point("Use the fused sampler." if pays else "The fused sampler showed no clear gain.", text)]


def _is_settled(curves: list[Curve]) -> bool:
    """Whether the intervals rule out any gain worth having, and don't merely fail to show one."""
    return all(rung.speedup.high < _WORTH_HAVING for curve in curves for rung in curve.rungs) or any(
        curve.rungs[0].verdict == "loses" for curve in curves
    )


def _gate_choice(curves: list[Curve]) -> str:
    if (gate := gate_of(curves)) is not None:
        return f'use Optimistic(max_temperature={gate:g}, on_miss="{curves[0].strategy}")'
    return "leave it off" if _is_settled(curves) else "leave it off for now, as no win is clear"


def _gate_advice(findings: Findings) -> list[Element]:
    groups = gate_curves(findings)
    if findings.guessing and not groups:
        return [Point("No gate is advised.", "Optimistic forward ran on no realistic prompts.")]
    parts = [
        f"With {study.arm('best').sampler} and {words.filters(study.sampling)}, {_gate_choice(curves)}."
        for curves in groups
        if (study := curves[0].study).model == groups[0][0].study.model
    ]
    return [Point("The gate.", " ".join(parts))] if parts else []


def _draft_advice(findings: Findings) -> list[Element]:
    points: list[Element] = []
    curves = [curve for curve in findings.drafting if findings.is_realistic(curve.prompt_set)]
    for study, strategy in dict.fromkeys((curve.study.name, curve.strategy) for curve in curves):
        own = [curve for curve in curves if curve.study.name == study]
        gates = [f"{curve.prompt_set} up to T = {curve.gate:g}" for curve in own if curve.gate is not None]
        name, model = _CHOICES[strategy], words.short(own[0].study.model)
        remedy = "leave it off" if _is_settled(own) else "more --minutes may show one"
        points.append(
            Point(f"Switch on {name}", f"for {words.listed(gates)}, on {model}.")
            if gates
            else Point(f"No clear win for {name}", f"on {model}: {remedy}.")
        )
    return points


def holds_for(findings: Findings) -> Point:
    conditions = findings.run.conditions
    facts, machine = next(iter(conditions["models"].values())), conditions["machine"]
    return Point(
        "This holds for",
        f"one sequence at a time on the {facts['backend']} backend ({facts['dtype']}, {facts['device']}, "
        f"{words.counted(facts['threads'], 'thread')}), on {machine['cpu']} with "
        f"{words.counted(machine['cores'], 'core')}.",
    )


def general_advice(findings: Findings) -> list[Element]:
    return [*_sampler_advice(findings), *_gate_advice(findings), *_draft_advice(findings)]


def choices_table(findings: Findings) -> Table:
    columns = [
        Column("Strategy"),
        Column("Against"),
        Column("Prompt set"),
        words.PAIRS,
        words.SPEEDUP,
        Column("Verdict"),
    ]
    rows = []
    for curve in findings.curves:
        rung, against = curve.rungs[0], f"plain, {curve.study.arm(curve.baseline).sampler}"
        name = _CHOICES[curve.candidate] + (
            "" if curve.candidate == "fused" else f", {curve.study.arm(curve.candidate).sampler}"
        )
        rows.append([name, against, curve.prompt_set, len(rung.blocks), rung.speedup, rung.verdict])
    return Table("advice", "What pays at this setting", columns, rows)


def fastest_arm(curves: list[Curve]) -> str:
    """Of one set's arms, the one with the largest gain in all, among those that clearly beat their own baseline."""
    gains = {"best": 1.0} | {c.candidate: c.rungs[0].speedup.value for c in curves if c.candidate == "fused"}
    paying = {
        c.candidate: gains.get(c.baseline, 1.0) * c.rungs[0].speedup.value
        for c in curves
        if c.rungs[0].verdict == "pays"
    }
    return max(paying, key=paying.__getitem__, default="best")


def python_line(study: Study, arm: str) -> str:
    temperature = study.temperatures[0]
    settings: Mapping[str, Any] = {"temperature": temperature, **study.sampling}
    strategy = {
        "plain": "Plain()",
        "cancel": f"Optimistic(max_temperature={temperature!r})",
        "lookup": "PromptLookup()",
        "draft": f"DraftModel(decoder.load({study.draft_model!r}))",
    }[study.arm(arm).strategy]
    sampling = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    choices = f"sampler={study.arm(arm).sampler!r}, strategy=decoder.{strategy}"
    return f"decoder.generate(model, prompt, decoder.Sampling({sampling}), {choices})"


def fastest_lines(findings: Findings) -> dict[str, str]:
    names = dict.fromkeys(curve.prompt_set for curve in findings.curves)
    by_set = {name: [curve for curve in findings.curves if curve.prompt_set == name] for name in names}
    return {name: python_line(curves[0].study, fastest_arm(curves)) for name, curves in by_set.items()}


def sampler_cost(findings: Findings) -> tuple[float, float]:
    """The served sampler's microseconds, and its share of a token."""
    arms = [block["arms"]["best"] for block in findings.run.blocks_of(findings.curves[0].study)]
    seconds = sum(arm["sampler_seconds"] for arm in arms)
    return 1e6 * seconds / sum(arm["tokens"] for arm in arms), seconds / sum(arm["seconds"] for arm in arms)


def served_advice(findings: Findings) -> list[Element]:
    """`advise`: one model at one setting."""
    if not findings.curves:
        return []
    microseconds, share = sampler_cost(findings)
    text = f"{findings.curves[0].study.arm('best').sampler} takes {microseconds:,.0f} µs, {share:.1%} of a token."
    if gains := [
        f"{words.times(c.rungs[0].speedup)} on {c.prompt_set}" for c in findings.curves if c.candidate == "fused"
    ]:
        text += f" Replacing it with fused gives {words.listed(gains)}."
    elements: list[Element] = [choices_table(findings), Point("The sampler.", text)]
    for name, line in fastest_lines(findings).items():
        elements += [Point(f"Fastest on {name},", "counting only clear wins:"), Code(line)]
    return elements
