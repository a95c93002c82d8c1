"""The section on other engines and samplers."""

from statistics import median

from bench.analysis.findings import Findings
from bench.analysis.peers import Standing, standings
from bench.report import words
from bench.report.document import Column, Element, Heading, Point, Table

_FLOORS = ("one argmax", "reading the weights")
_COLUMNS = ("llama.cpp", "llama.cpp Q8_0", "transformers", "Floor")


def _family(name: str) -> str:
    """llama.cpp is judged at its best 16-bit setting and its best 8-bit one, and transformers in its faster dtype."""
    if name.startswith("llama.cpp "):
        return "llama.cpp Q8_0" if "Q8_0" in name else "llama.cpp"
    return "Floor" if name in _FLOORS else name.replace(" float32", "").replace(" bfloat16", "")


def _contests(findings: Findings) -> list[list[Standing]]:
    contests: dict[tuple[str, str], dict[str, Standing]] = {}
    for standing in standings(findings.run):
        best = contests.setdefault((standing.model, standing.work), {})
        family = _family(standing.contestant)
        best[family] = min(best.get(family, standing), standing, key=lambda entry: entry.seconds)
    return [list(best.values()) for best in contests.values()]


def verdict(findings: Findings) -> list[Element]:
    contests = _contests(findings)
    rivals = [
        s
        for contest in contests
        for s in contest
        if s.contestant.startswith(("llama.cpp", "transformers")) and not s.is_ours
    ]
    if not rivals:
        return []
    lost = [f"{s.contestant} at {s.work} on {words.short(s.model)}" for s in rivals if s.over_ours.high < 1]
    text = f"Ours is clearly faster in {sum(s.over_ours.low > 1 for s in rivals)} of {len(rivals)} contests"
    text += f", and slower than {'; '.join(lost)}." if lost else ", and clearly slower in none."
    if not any(s.contestant.startswith("llama.cpp ") for s in rivals):
        text += (
            " llama.cpp's engine was not entered: it needs the llama-cpp-python extra, and a Llama or Qwen checkpoint."
        )
    return [Point("Peers.", text)]


def _time(standing: Standing) -> str:
    if standing.unit == "token":
        return f"{1 / standing.seconds:,.1f} tokens/s"
    return f"{standing.seconds * 1e6:,.0f} µs" if standing.unit == "call" else f"{standing.seconds * 1e3:,.1f} ms"


def _main_table(findings: Findings) -> Table:
    rows = []
    for ours, *others in _contests(findings):
        by_family = {_family(standing.contestant): standing for standing in others}
        usual = [by_family.pop(name).over_ours if name in by_family else None for name in _COLUMNS]
        rest = "; ".join(f"{standing.contestant}: {words.times(standing.over_ours)}" for standing in by_family.values())
        rows.append([words.short(ours.model), ours.work, _time(ours), *usual, rest or None])
    columns = [*map(Column, ("Model", "Work", "Ours")), *(Column(name, words.TIMES) for name in _COLUMNS)]
    return Table("peers", "Each peer's time over ours", [*columns, Column("Others")], rows)


def section(findings: Findings) -> list[Element]:
    blocks = [block for study in findings.run.measured("peers") for block in findings.run.own_blocks(study)]
    if not blocks:
        return []
    every = [[s.model, s.work, s.contestant, s.rounds, s.unit, s.seconds, s.over_ours] for s in standings(findings.run)]
    names = "Model", "Work", "Contestant", "Rounds", "Unit", "Seconds a unit", "Time over ours"
    agreement = [
        [words.short(block["model"]), name, found["largest_error"], found["same_top_token"]]
        for block in blocks
        for name, found in block.get("agreement", {}).items()
    ]
    columns = [Column("Model"), Column("Engine"), Column("Largest error", "{:.2g}"), Column("Same top token", "{:.0%}")]
    elements: list[Element] = [
        Heading("Against other engines"),
        "All contestants ran in turn, in a random order, on the same weights and threads. Above 1, ours is faster. "
        "Ours is the fused sampler, or plain decoding one token a step. "
        f"Each peer is shown at its fastest setting. The floors are {words.listed(_FLOORS)}.",
        _main_table(findings),
        Table("peers-all", "Every setting of every peer", [Column(name) for name in names], every, False),
        Table("agreement", "Logits against transformers in float32", columns, agreement),
    ]
    if starts := [block for block in blocks if "first_token_seconds" in block]:
        weights = findings.run.conditions["models"][starts[0]["model"]]["weight_bytes"]
        elements.append(
            f"A new process reaches its first token of {words.short(starts[0]['model'])} in "
            f"{median(block['first_token_seconds'] for block in starts):.1f} s, the median of {len(starts)}. Its "
            f"memory peaks at {max(block['peak_bytes'] for block in starts) / 1e6:,.0f} MB, of which "
            f"{weights / 1e6:,.0f} MB is weights."
        )
    return elements
