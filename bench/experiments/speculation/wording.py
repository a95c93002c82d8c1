"""Names for the rows of speculation's estimates, and the columns that show them."""

import pandas as pd

from bench.engines.local.strategies import STRATEGIES, Strategy
from bench.experiments.speculation.spec import GPU_BASELINE
from bench.render import words
from bench.render.charts import Panel
from bench.render.document import Column
from bench.stats.estimates import Row, groups, rows_of, select


def traits(row: Row) -> Strategy:
    """Optimistic forward has an entry for each thing that it can do on a miss: "wait" and "cancel"."""
    return STRATEGIES[(getattr(row, "on_miss", None) or "wait") if row.strategy == "optimistic" else row.strategy]


def model(row: Row) -> str:
    return words.short(row.model) + (f" with its vocabulary widened to {row.vocabulary:,}" if row.resized else "")


def strategy(row: Row) -> str:
    if row.strategy == "plain":
        return words.sampler(row.sampler)
    if draft_model := getattr(row, "draft_model", None):
        return f"drafting with {words.short(draft_model)}"
    return traits(row).label + (f" with {row.guesses} guesses" if (row.guesses or 1) > 1 else "")


def comparison(row: Row) -> str:
    """By the arms' stored names. One that only changes the sampler is named for it, and would read as a strategy."""
    return " against ".join("plain fused" if name == "fused" else name for name in (row.candidate, row.baseline))


def baseline(row: Row) -> str:
    cores = ", a core left free" if row.baseline == "reserved" else ""
    return f"plain, {row.baseline_sampler}{cores}"


def setting(row: Row) -> str:
    """How optimistic forward was measured."""
    on_miss = "not cancelled" if row.on_miss == "wait" else "cancelled"
    where = {
        GPU_BASELINE: "The model ran on the GPU and the sampler on the host",
        "reserved": "The sampler had a CPU core to itself",
    }.get(row.baseline, "Plain decoding had the same cores")
    return (
        f"This is for {words.sampler(row.sampler)} ({row.filters}), over an answer's first {row.max_new_tokens} "
        f"tokens. {where}, and steps on wrong guesses were {on_miss}."
    )


MODEL = Column("model", "Model", read=model)
STRATEGY = Column("strategy", "Strategy", read=strategy)
BASELINE = Column("against", "Against", read=baseline)
COMPARISON = Column("comparison", "Arms", read=comparison)
GUESSES = Column("guesses", "Guesses")
ANSWERS = Column("answers", "Answers")
CROSSOVER = Column("crossover", "Stops paying at T =", words.RATE)
SPEEDUP_AXIS = Column("speedup", "Speed-up over plain decoding", words.TIMES)
TEMPERATURE_AXIS = Column("temperature", "Temperature", "{:g}")


def speedup_panels(estimates: pd.DataFrame) -> list[Panel]:
    """Speed-up by temperature, with a panel for each model and strategy, and a line for each prompt set."""
    curves, lines, panels = select(estimates, "speedup", "crossover"), [words.PROMPT_SET], []
    if any((row.guesses or 1) > 1 for row in rows_of(curves)):
        lines.append(Column("guesses", "Guesses", read=lambda row: words.counted(row.guesses, "guess")))
    has_several = len(groups(curves, "strategy")) > 1  # whose gains differ so much that they need a logarithmic axis
    for rows in groups(curves, "model", "vocabulary", "strategy").values():
        first, points, crossovers = rows_of(rows)[0], select(rows, "speedup"), select(rows, "crossover")
        title = f"{traits(first).label.capitalize()} on {model(first)}" if has_several else model(first)
        panels.append(Panel(title, points, TEMPERATURE_AXIS, SPEEDUP_AXIS, lines, 1, crossovers, log_y=has_several))
    return panels
