"""The section on other engines and samplers."""

from statistics import median

from bench.experiments.peers.analyse import Standing, fastest, qualities, standings, step_costs
from bench.experiments.peers.spec import FLOOR, Peers, step_name
from bench.experiments.peers.targets import Target, targets
from bench.render import words
from bench.render.document import Column, Element, Findings, Heading, Point, Table
from bench.runs.run import Run, grouped

_COLUMNS = ("llama.cpp", "llama.cpp Q8_0", "llama.cpp Q4_0", "transformers", FLOOR)
_SHOWN_WIDTHS = (1, 2, 4, 8, 17, 65)


def _contests(run: Run) -> list[list[Standing]]:
    """Ours, then each family at its fastest setting."""
    return [
        [fastest(family) for family in grouped(contest, lambda s: s.family).values()]
        for contest in grouped(standings(run), lambda s: (s.model, s.work)).values()
    ]


def _verdict(run: Run) -> list[Element]:
    rivals = [standing for contest in _contests(run) for standing in contest if standing.is_peer]
    if not rivals:
        return []
    lost = [f"{s.contestant} at {s.work} on {words.short(s.model)}" for s in rivals if s.over_ours.high < 1]
    text = f"Ours is clearly faster in {sum(s.over_ours.low > 1 for s in rivals)} of {len(rivals)} contests"
    text += f", and slower than {'; '.join(lost)}." if lost else ", and clearly slower in none."
    if not any((s.family, s.unit) == ("llama.cpp", "token") for s in rivals):
        text += " llama.cpp's engine was not entered: it needs the llama-cpp-python extra, and a Llama or Qwen model."
    return [Point("Peers.", text), *(_aims(*group) for group in _targets_by_model(run).items())]


def _targets_by_model(run: Run) -> dict[str, list[Target]]:
    return grouped(targets(run), lambda target: words.short(target.model))


def _aims(model: str, aims: list[Target]) -> Point:
    verdicts = grouped(aims, lambda target: target.verdict)
    text = f"{len(verdicts.get('met', ()))} of {len(aims)} are met on {model}."
    for verdict, lead in (("missed", "Missed"), ("unsure", "Too close to tell")):
        if verdict in verdicts:
            text += f" {lead}: {'; '.join(f'{own.what} against {own.against}' for own in verdicts[verdict])}."
    return Point("Targets.", text)


def _targets_table(run: Run) -> Table:
    rows = [
        [model, own.what, own.against, f"{'≤' if own.is_most else '≥'} {own.bound:g}", own.measured, own.verdict]
        for model, aims in _targets_by_model(run).items()
        for own in aims
    ]
    names = [
        words.MODEL,
        Column("work", "Work"),
        Column("against", "Against"),
        Column("target", "Target"),
        Column("measured", "Measured", words.RATE),
        words.VERDICT,
    ]
    return Table("peers-targets", f"Targets for the native engine, on {run.conditions.machine.cpu}", names, rows)


def _quality_table(run: Run) -> Table:
    rows = [[words.short(q.model), q.engine, q.tokens, q.divergence, q.same_top_token] for q in qualities(run)]
    names = [
        words.MODEL,
        Column("engine", "Engine"),
        Column("tokens", "Tokens"),
        Column("kl_divergence", "KL divergence", "{:.2g}"),
        Column("same_top_token", "Same top token", "{:.1%}"),
    ]
    return Table("quality", "Quantised weights against float32, along answers to the prompts", names, rows)


def _widths_table(run: Run) -> Table:
    curves = step_costs(run)
    shown = [width for width in _SHOWN_WIDTHS if any(own.tokens == width for curve in curves for own in curve.widths)]
    rows = []
    for curve in curves:
        milliseconds = {own.tokens: 1e3 * curve.step_seconds * own.times for own in curve.widths}
        rows.append([curve.engine, curve.model, *map(milliseconds.get, shown)])
    names = [
        Column("engine", "Engine"),
        words.MODEL,
        *(Column(f"width_{width}", str(width), "{:,.1f}") for width in shown),
    ]
    return Table("step-widths", "Milliseconds for a step, by the tokens in it", names, rows)


def _time(standing: Standing) -> str:
    if standing.unit == "token":
        return f"{1 / standing.seconds:,.1f} tokens/s"
    return f"{standing.seconds * 1e6:,.0f} µs" if standing.unit == "call" else f"{standing.seconds * 1e3:,.1f} ms"


def _main_table(run: Run) -> Table:
    rows = []
    for ours, *others in _contests(run):
        by_family = {standing.family: standing for standing in others}
        usual = [by_family.pop(name).over_ours if name in by_family else None for name in _COLUMNS]
        if ours.unit == "step":  # the other widths have a table of their own
            by_family = {name: own for name, own in by_family.items() if name == step_name(4)}
        rest = "; ".join(f"{standing.contestant}: {words.times(standing.over_ours)}" for standing in by_family.values())
        rows.append([words.short(ours.model), ours.work, _time(ours), *usual, rest or None])
    names = [
        words.MODEL,
        Column("work", "Work"),
        Column("ours", "Ours"),
        *(Column(name, name, words.TIMES) for name in _COLUMNS),
        Column("others", "Others"),
    ]
    return Table("peers", "Each peer's time over ours", names, rows)


def findings(run: Run) -> Findings:
    blocks = [block for study in run.measured(Peers) for block in run.blocks_of(study)]
    if not blocks:
        return Findings()
    every = [[s.model, s.work, s.contestant, s.rounds, s.unit, s.seconds, s.over_ours] for s in standings(run)]
    names = [
        words.MODEL,
        Column("work", "Work"),
        Column("contestant", "Contestant"),
        Column("rounds", "Rounds"),
        Column("unit", "Unit"),
        Column("seconds_a_unit", "Seconds a unit"),
        Column("time_over_ours", "Time over ours"),
    ]
    agreement = [
        [words.short(block.model), name, found.largest_error, found.same_top_token]
        for study in run.measured(Peers)
        if study.part == "agreement"
        for block in run.blocks_of(study)
        for name, found in block.agreement.items()
    ]
    errors = [
        words.MODEL,
        Column("engine", "Engine"),
        Column("largest_error", "Largest error", "{:.2g}"),
        Column("same_top_token", "Same top token", "{:.0%}"),
    ]
    elements: list[Element] = [
        Heading("Against other engines"),
        "All contestants ran in turn, in a random order, on the same weights and threads. Above 1, ours is faster. "
        "Ours is the fused sampler, or plain decoding one token a step. "
        "Each peer is shown at its fastest setting. The floors are one argmax and reading the weights.",
        _targets_table(run),
        _main_table(run),
        _widths_table(run),
        _quality_table(run),
        Table("peers-all", "Every setting of every peer", names, every, False),
        Table("agreement", "Logits against transformers in float32", errors, agreement),
    ]
    if starts := [block for block in blocks if block.first_token_seconds]:
        weights = run.conditions.models[starts[0].model].weight_bytes
        elements.append(
            f"A new process reaches its first token of {words.short(starts[0].model)} in "
            f"{median(block.first_token_seconds for block in starts):.1f} s, the median of {len(starts)}. Its "
            f"memory peaks at {max(block.peak_bytes for block in starts) / 1e6:,.0f} MB, of which "
            f"{weights / 1e6:,.0f} MB is weights."
        )
    return Findings(verdict=_verdict(run), overview=elements)
