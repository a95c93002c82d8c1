"""The answer to "What does my sampler cost?", and the verdict of `share --against`."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from bench.engines.filters import DEFAULTS_LABELS, GIVEN_SETTINGS
from bench.experiments.share.analyse import estimates, gate_outcome
from bench.experiments.share.spec import InPlace
from bench.lab import host
from bench.render import as_json, words
from bench.render.charts import Panel, chart
from bench.render.document import Column, Element, Findings, Heading, Headline, Point, Table
from bench.render.tables import tabulate, without_empty_columns
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Row, find, groups, keys_of, select, table_of

_NEGLIGIBLE_SHARE = 0.03
# The headline quotes the first of these that was timed.
_QUOTED_FILTERS = GIVEN_SETTINGS, *DEFAULTS_LABELS.values(), "temperature only", "top-p 0.9"

_VOCABULARY = Column("vocabulary", "Vocabulary", "{:,}")
_FILTER = Column("filter", "Filter", shows="filters")
_SHARE = Column("share", "Share", words.PERCENT, shows="sampler_share")
_SHARE_AXIS = Column("share", "Sampler's share of the time per token", "{:.0%}")
_STEP = Column("step_ms", "Step, ms", "{:.2f}")
_COST_COLUMNS = [
    _VOCABULARY,
    Column("resized", "Resized"),
    words.SAMPLER,
    _FILTER,
    Column("in_place_microseconds", "In place, µs", "{:,.0f}", shows="sampler_microseconds"),
    Column("isolated_microseconds", "Isolated, µs", "{:,.0f}"),
    _SHARE,
    _STEP,
    Column("runs_on", "Runs on"),
    Column("copy_microseconds", "Of it, copying, µs", "{:,.0f}"),
]
_BATCH_COLUMNS = [
    *(words.MODEL, _VOCABULARY, words.SAMPLER, _FILTER, words.BATCH, _SHARE),
    Column("microseconds_a_call", "Microseconds a call", "{:,.0f}", shows="sampler_microseconds"),
    _STEP,
    Column("tokens_a_second", "Tokens a second", "{:,.1f}", shows="tokens_per_second"),
]
_GATE_COLUMNS = [
    _FILTER,
    Column("microseconds", "µs", "{:,.0f}", shows="candidate_microseconds"),
    Column("against_microseconds", "Against, µs", "{:,.0f}", shows="baseline_microseconds"),
    Column("time_ratio", "Time ratio", words.TIMES),
]


def _settings(study: InPlace, label: str) -> str:
    if label == GIVEN_SETTINGS:
        return words.filters(study.sampling)
    if label not in DEFAULTS_LABELS.values():
        return label
    settings = dict(study.settings(label))
    temperature, is_last = settings.pop("temperature"), settings.pop("temperature_last", False)
    parts = [f"T = {temperature:g}", *([words.filters(settings)] if settings else [])]
    return f"{label}: {', then '.join(parts[::-1] if is_last else parts)}"


def _sampler(share: Row) -> str:
    return words.sampler(share.sampler, on_gpu=share.runs_on == "GPU")


def _percent(share: Row) -> str:
    return f"{share.value:.1%}" if share.value >= 0.001 else "under 0.1%"


def _differing(costs: pd.DataFrame, main: Row, *keys: str) -> list[Row]:
    """The shares that differ from `main` in those keys alone."""
    same = {key: value for key, value in keys_of(main).items() if key not in keys}
    return [row for row in find(costs, "sampler_share", **same) if keys_of(row) != keys_of(main)]


def _context(costs: pd.DataFrame, main: Row) -> Iterator[str]:
    if wider := [row for row in _differing(costs, main, "vocabulary", "resized") if row.vocabulary > main.vocabulary]:
        yield f"With a vocabulary of {wider[-1].vocabulary:,}, the same sampler takes {_percent(wider[-1])}."
    others = [row for row in _differing(costs, main, "sampler", "runs_on") if row.sampler != "fused"]
    if others:  # the advice gives the fused one's
        yield f"Other samplers take {words.listed([f'{_percent(row)} ({_sampler(row)})' for row in others])}."


def _action(costs: pd.DataFrame, share: Row) -> str:
    if share.high < _NEGLIGIBLE_SHARE:
        gain = f"even one that cost nothing would give under {_NEGLIGIBLE_SHARE:.0%} more tokens a second"
        return f"On {words.short(share.model)}, leave the sampler alone: {gain}."
    for fused in find(costs, "sampler_share", model=share.model, sampler="fused", resized=False, concurrency=1):
        if Estimate.of(share.samples - fused.samples).low > 0:
            step = "Use a faster sampler, if yours is like this one"
            if fused.runs_on == "GPU" and share.runs_on != "GPU":
                step = "Move the sampler to the GPU"
            return (
                f"{step}. On {words.short(share.model)}, {_sampler(fused)} draws from the same distribution, and "
                f"takes {_percent(fused)} of the time."
            )
    return "The sampler's share is the most that a faster one could save."


def _headline(run: Run, study: InPlace, costs: pd.DataFrame) -> list[Headline]:
    """For the first sampler, on the largest model as it is."""
    unchanged = select(costs, "sampler_share", resized=False, concurrency=1)
    if unchanged.empty:
        return []
    by_filter = groups(select(unchanged, sampler=unchanged["sampler"].iloc[0]), "filters")
    label = next(name for name in (*_QUOTED_FILTERS, *by_filter) if name in by_filter)
    costs, by_model = select(costs, filters=label), find(by_filter[label])
    sizes = {model: facts.weight_bytes for model, facts in run.conditions.models.items()}
    main, smallest = (choose(by_model, key=lambda row: sizes[row.model]) for choose in (max, min))
    figures = {row.quantity: row.value for row in find(costs, **keys_of(main))}
    copying = figures.get("copy_microseconds")
    text = (
        f"of the time per token goes to {_sampler(main)} ({_settings(study, label)}), on {words.short(main.model)} "
        f"with its vocabulary of {main.vocabulary:,} tokens. A call takes {figures['sampler_microseconds']:,.0f} µs"
        + (f", of which {copying:,.0f} go to copying the logits to the host." if copying else ".")
    )
    if batches := [
        f"{row.value:.1%} with {row.concurrency} sequences" for row in _differing(costs, main, "concurrency")
    ]:
        text += f" In a batch, the share is {words.listed(batches)}."
    if smallest is not main:
        text += f" On the smaller {words.short(smallest.model)}, its share is {smallest.estimate.show(words.PERCENT)}."
    answer, context = Point(main.estimate.show(words.PERCENT), text), [*_context(costs, main)]
    shares, lines = select(costs, "sampler_share"), [words.MODEL, Column("sampler", "Sampler", read=_sampler)]
    if costs["concurrency"].max() > 1:
        panel = Panel(label, select(shares, resized=False), words.BATCH, _SHARE_AXIS, lines, log_x=True)
    else:
        panel = Panel(label, shares, replace(_VOCABULARY, name="Vocabulary size"), _SHARE_AXIS, lines)
    figure = chart("sampler-share", "How much of a token's time does the sampler take?", [panel])
    actions = [_action(costs, main)]
    if main.high < _NEGLIGIBLE_SHARE <= smallest.high:
        actions += [f"It matters on smaller models. {_action(costs, smallest)}"]
    more = [Point(f"More on {words.short(main.model)}.", " ".join(context))] if context else []
    return [Headline(words.SAMPLER_QUESTION, answer, actions, [*figure, *more, host.shares(run)])]


def _gate_verdict(study: InPlace, ratios: list[Row], outcome: str) -> Point:
    def described(row: Row) -> str:
        model = f" on {words.short(row.model)}" if len(study.models) > 1 else ""
        batch = f" in a batch of {row.concurrency}" if row.concurrency > 1 else ""
        return f"{words.times(row.estimate)} with {row.filters} at a vocabulary of {row.vocabulary:,}{batch}{model}"

    sampler, worst = study.samplers[0], described(max(ratios, key=lambda row: (row.verdict == "slower", row.value)))
    if study.max_slowdown is None:
        best = described(min(ratios, key=lambda row: row.value))
        text = f"The time of {sampler} over that of {study.against} runs from {best} to {worst}."
        return Point("Side by side.", text, "compared")
    margin = f"more than {100 * study.max_slowdown:g}% slower than {study.against}"
    where = f"{sum(row.verdict == outcome for row in ratios)} of {words.counted(len(ratios), 'setting')}"
    if outcome == "slower":
        return Point("Too slow.", f"{sampler} is {margin} in {where}. The worst is {worst}.", outcome)
    if outcome == "within":
        return Point("Passed.", f"{sampler} is nowhere {margin}. The highest is {worst}.", outcome)
    text = (
        f"{sampler} was not shown to be {margin}, but the intervals leave room for it in {where}, such as "
        f"{described(max(ratios, key=lambda row: row.high))}. More --minutes narrows them."
    )
    return Point("Unresolved, so not passed.", text, outcome)


def _gate(run: Run, study: InPlace) -> Findings:
    if not (ratios := find(estimates(run), "time_ratio")):
        return Findings()
    outcome, keys = gate_outcome(run), [words.MODEL, _VOCABULARY, words.BATCH]
    varying = [column for column in keys if len({column.of(row) for row in ratios}) > 1]  # to fit a terminal
    title = f"One call: {words.counted(min(row.pairs for row in ratios), 'pair')}, joint 95% intervals"
    table = tabulate("sampler-gate", title, estimates(run), [*varying, *_GATE_COLUMNS])
    cells = tabulate("", "", estimates(run), [Column("model", "Model"), *keys[1:], words.PAIRS, *_GATE_COLUMNS])
    data = {
        "sampler": study.samplers[0],
        "against": study.against,
        "max_slowdown": study.max_slowdown,
        "passed": study.max_slowdown is None or outcome == "within",
        "outcome": outcome,
        "cells": [cell | {"outcome": row.verdict} for cell, row in zip(as_json.records(cells), ratios, strict=True)],
    }
    return Findings(verdict=[_gate_verdict(study, ratios, outcome), table], data={"gate": data})


def _declined(run: Run, study: InPlace) -> Iterator[Point]:
    reasons = {study.arms_by_name()[arm]: why for block in run.blocks_of(study) for arm, why in block.declined.items()}
    for (sampler, why), arms in grouped(reasons, lambda arm: (arm[0], reasons[arm])).items():
        text = f"{sampler} declines {words.listed([label for _, label in arms])}: {why.rstrip('.')}."
        yield Point("Not timed.", f"{text} To time such a filter, add it to the sampler.", "filter_declined")


def _stalls(run: Run, study: InPlace) -> Iterator[str]:
    blocks = run.blocks_of(study)
    if retaken := sum(block.stalls > 0 for block in blocks):
        yield (
            f"Of the sampler's {len(blocks)} blocks, {retaken} had to be taken again, because one call or step took "
            "over three times as long as the others. A stall that came back was kept, as the sampler's own."
        )


def _cost_tables(run: Run, single: pd.DataFrame) -> tuple[Table, Table]:
    """The first model's rows that matter most, and all rows."""
    model, columns = single["model"].iloc[0], [column for column in _COST_COLUMNS if run.gpu or column.key != "runs_on"]
    isolated = [keys_of(row) for row in find(single, "isolated_microseconds")]
    selected = table_of(row for row in find(single, model=model) if not row.resized or keys_of(row) in isolated)
    first = tabulate("sampler-cost-selected", f"The sampler on {words.short(model)}", selected, columns)
    every = tabulate("sampler-cost", "Every model, vocabulary, sampler and filter", single, [words.MODEL, *columns])
    return without_empty_columns(first), replace(without_empty_columns(every), shown=False)


def _costs(run: Run, study: InPlace, costs: pd.DataFrame) -> Findings:
    if (single := select(costs, concurrency=1)).empty:
        return Findings()
    main_table, every = _cost_tables(run, single)
    times, lines = select(single, "sampler_microseconds"), [words.SAMPLER, _FILTER]
    axis = Column("microseconds", "Time of a call, µs", "{:,.0f}")
    panels = [
        Panel(words.short(model), rows, _VOCABULARY, axis, lines, log_x=True, log_y=True)
        for model, rows in groups(select(times, filters=[*_QUOTED_FILTERS]), "model").items()
    ]
    details: list[Element] = [
        Heading("What a token costs"),
        "Each token takes a step, which scores every entry of the vocabulary, and then the sampler, which picks one. "
        "In place, the sampler was timed behind real steps, which leave its caches cold. Isolated, pyperf timed it in "
        "a tight loop. A resized vocabulary keeps the model's body, and cuts or widens its output layer.",
        *chart("sampler-cost", "How long does the sampler take?", panels),
        every,
    ]
    data = {}
    if costs["concurrency"].max() > 1:
        details += [
            "Sequences that are decoded together share one step. A sampler on the host is then called for each in "
            "turn, on one thread. One that takes tensors is called once for all, and its time is divided among them. "
            "Each sequence has its own prompt, and tokens a second counts all of them.",
            main_table,
        ]
        by_batch = pd.concat(groups(costs, "model", "vocabulary", "sampler", "filters").values())
        main_table = tabulate("sampler-by-batch", "The sampler's share by batch size", by_batch, _BATCH_COLUMNS)
        data["batches"] = as_json.records(main_table)
    is_only_subject = {other.kind for other in run.studies} <= {"share", "isolated", "threads"}
    if is_only_subject and not study.against:
        return Findings(overview=[main_table], details=details, data=data)
    return Findings(details=[*details, main_table], data=data)


def findings(run: Run) -> Findings:
    if not (studies := run.measured(InPlace)):
        return Findings()
    study, costs = studies[0], select(estimates(run), baseline=None)
    answer = _gate(run, study) if study.against else Findings(headlines=_headline(run, study, costs))
    notes = Findings(cautions=[*_declined(run, study)], checks=[*_stalls(run, study)])
    return answer + _costs(run, study, costs) + notes
