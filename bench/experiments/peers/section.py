"""The section on other engines and samplers."""

from collections.abc import Iterator

import pandas as pd

from bench.experiments.peers.analyse import estimates, fastest_of_each_family
from bench.experiments.peers.spec import FLOOR, Peers, step_name
from bench.render import words
from bench.render.document import Column, Element, Findings, Heading, Point, Table
from bench.render.tables import looked_up, tabulate, without_empty_columns
from bench.runs.run import Run, grouped
from bench.stats.estimates import Row, find, groups, select, table_of

_FAMILIES = "llama.cpp", "llama.cpp Q8_0", "llama.cpp Q4_0", "transformers", FLOOR  # each has a column
_SHOWN_WIDTHS = 1, 2, 4, 8, 17, 65

_WORK, _ENGINE = Column("work", "Work"), Column("engine", "Engine", shows="candidate")
_SAME_TOP_TOKEN = Column("same_top_token", "Same top token", words.PERCENT)
_TARGET_COLUMNS = [
    *(words.MODEL, _WORK, Column("against", "Against", shows="baseline"), Column("target", "Target")),
    *(Column("measured", "Measured", words.RATE, shows="against_target"), words.VERDICT),
]
_QUALITY_COLUMNS = [
    *(words.MODEL, _ENGINE, Column("tokens", "Tokens", shows="scored_tokens")),
    *(Column("kl_divergence", "KL divergence", "{:.2g}"), _SAME_TOP_TOKEN),
]
_AGREEMENT_COLUMNS = [words.MODEL, _ENGINE, Column("largest_error", "Largest error", "{:.2g}"), _SAME_TOP_TOKEN]
_EVERY_SETTING_COLUMNS = [
    *(Column("model", "Model"), _WORK, Column("contestant", "Contestant", shows="baseline")),
    *(Column("rounds", "Rounds", shows="pairs"), Column("unit", "Unit", shows="per")),
    Column("seconds_a_unit", "Seconds a unit", shows="baseline_seconds"),
    Column("time_over_ours", "Time over ours", shows="speedup"),
]


def _verdict(found: pd.DataFrame) -> Iterator[Point]:
    if not (rivals := [speedup for speedup, _ in fastest_of_each_family(found) if speedup.is_peer]):
        return
    lost = [f"{row.baseline} at {row.work} on {words.short(row.model)}" for row in rivals if row.verdict == "loses"]
    text = f"Ours is clearly faster in {sum(row.verdict == 'pays' for row in rivals)} of {len(rivals)} comparisons"
    text += f", and slower than {'; '.join(lost)}." if lost else ", and clearly slower in none."
    if not any(row.family == "llama.cpp" and row.per == "token" for row in rivals):
        text += " llama.cpp's engine was not timed: it needs the llama-cpp-python extra, and a Llama or Qwen model."
    yield Point("Peers.", text, "peers")
    for model, targets in groups(select(found, "against_target"), "model").items():
        text = f"{len(select(targets, verdict='met'))} of {len(targets)} are met on {words.short(model)}."
        for verdict, lead in (("missed", "Missed"), ("unsure", "Too close to tell")):
            if named := [f"{row.work} against {row.baseline}" for row in find(targets, verdict=verdict)]:
                text += f" {lead}: {'; '.join(named)}."
        yield Point("Targets.", text, "targets")


def _speed(seconds: Row) -> str:
    if seconds.per == "token":
        return f"{1 / seconds.value:,.1f} tokens/s"
    return f"{seconds.value * 1e6:,.0f} µs" if seconds.per == "call" else f"{seconds.value * 1e3:,.1f} ms"


def _main_table(found: pd.DataFrame) -> Table:
    """A line for each piece of work, with each family at its fastest setting. Ours is the first."""
    by_work = grouped(fastest_of_each_family(found), lambda arm: (arm[0].model, arm[0].work))
    ours = table_of(arms[0][1] for arms in by_work.values())
    theirs = table_of(speedup for arms in by_work.values() for speedup, _ in arms[1:])

    def others(line: Row) -> str | None:
        rows = [row for row in find(theirs, model=line.model, work=line.work) if row.family not in _FAMILIES]
        if line.per == "step":  # the other widths have a table of their own
            rows = [row for row in rows if row.family == step_name(4)]
        return "; ".join(f"{row.baseline}: {words.times(row.estimate)}" for row in rows) or None

    columns = [words.MODEL, _WORK, Column("ours", "Ours", read=_speed)]
    for family in _FAMILIES:
        columns.append(
            Column(family, family, words.TIMES, read=looked_up(select(theirs, family=family), "model", "work"))
        )
    return tabulate("peers", "Each peer's time over ours", ours, [*columns, Column("others", "Others", read=others)])


def _widths_table(steps: pd.DataFrame) -> Table:
    columns = [Column("engine", "Engine"), words.MODEL, Column("weights", "Weights")]
    for width in _SHOWN_WIDTHS:
        milliseconds = looked_up(select(steps, width=width), "model", "engine", "weights")
        columns.append(Column(f"width_{width}", str(width), "{:,.1f}", read=milliseconds))
    return tabulate("step-widths", "Milliseconds for a step, by the tokens in it", select(steps, width=1), columns)


def _start_up(run: Run, found: pd.DataFrame) -> Iterator[str]:
    for start, peak in zip(find(found, "first_token_seconds"), find(found, "peak_megabytes"), strict=True):
        yield (
            f"A new process reaches its first token of {words.short(start.model)} in {start.value:.1f} s, the median "
            f"of {start.pairs}. Its memory peaks at {peak.value:,.0f} MB, of which "
            f"{run.conditions.models[start.model].weight_bytes / 1e6:,.0f} MB is weights."
        )


def findings(run: Run) -> Findings:
    if not run.measured(Peers):
        return Findings()
    found = estimates(run)
    targets = table_of(sorted(find(found, "against_target"), key=lambda row: [*run.conditions.models].index(row.model)))
    targets_title = f"Targets for the native engine, on {run.conditions.machine.cpu}"
    quality_title = "Quantised weights against float32, along answers to the prompts"
    agreement_title = "Logits against transformers in float32"
    tables = [
        tabulate("peers-targets", targets_title, targets, _TARGET_COLUMNS),
        _main_table(found),
        _widths_table(select(found, "step_ms")),
        tabulate("quality", quality_title, select(found, part="quality"), _QUALITY_COLUMNS),
        tabulate("peers-all", "Every setting of every peer", found, _EVERY_SETTING_COLUMNS, shown=False),
        tabulate("agreement", agreement_title, select(found, part="agreement"), _AGREEMENT_COLUMNS),
    ]
    introduction = (
        "In each round, every engine ran once in a random order, on the same weights and threads. Above 1, ours is "
        "faster. Ours is the fused sampler, or plain decoding of one token a step. Each peer is shown at its fastest "
        "setting. The floors are one argmax, and reading the weights once."
    )
    shown: list[Element] = [Heading("Against other engines"), introduction, *map(without_empty_columns, tables)]
    return Findings(verdict=[*_verdict(found)], overview=[*shown, *_start_up(run, found)])
