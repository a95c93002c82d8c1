"""Speculation's part of a report: its answers, every estimate with its check against the clock, and its warnings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bench.engines.local.strategies import drafters
from bench.experiments.speculation import advise, analyse, misleads, pays, selfcheck, wording
from bench.experiments.speculation.spec import Counted, Timed
from bench.render import words
from bench.render.document import Column, Element, Findings, Heading, Point, Table
from bench.render.tables import tabulate
from bench.runs.run import Run
from bench.stats.estimates import Row, find, groups, select

_CONTEST = [wording.MODEL, wording.STRATEGY, wording.BASELINE, wording.COMPARISON]
_CELL = [*_CONTEST, words.BATCH, words.PROMPT_SET, words.TEMPERATURE]
_DRAFTED = [wording.STRATEGY, wording.MODEL, words.PROMPT_SET, words.TEMPERATURE]
_COUNTED = Column("answers", "Answers counted")
_HOW = (
    'A "corrected" speed-up is projected from many answers that were counted with no clock, and then corrected by '
    "pairs that were both projected and timed. A pair is one prompt and seed, decoded by each strategy in turn."
)


def _warnings(run: Run, estimates: pd.DataFrame) -> Iterator[Point]:
    def named(row: Row) -> str:
        return f"{wording.strategy(row)} on {wording.model(row)}"

    if rows := find(estimates, "speedup", warning="contradicted"):
        places = "; ".join(f"{named(row)} with {row.prompt_set} at T = {row.temperature:g}" for row in rows)
        text = f"for {places}. Those figures are the clock's alone, and so are less precise."
        yield Point("The timed pairs contradict the projection", text, "contradicted")
    for row in find(estimates, warning="groups_disagree"):
        text = f"for {named(row)}, so each rests on its own timed pairs."
        yield Point("The projection errs differently by prompt set or temperature", text, "groups_disagree")
    for model in groups(select(estimates, on_miss="cancel"), "model"):
        if not run.conditions.models[model].cancels:
            text = f"{words.short(model)} can't stop a step on this device, so a wrong one was left to finish."
            yield Point("Wrong guesses were not cancelled.", text, "not_cancelled")
    answers = find(estimates, "cut_off")
    cut_off, total = sum(row.value for row in answers), sum(row.pairs for row in answers)
    if 2 * cut_off > total:
        text = "Acceptance changes along an answer, so raise --max-new-tokens to the length that you serve."
        yield Point(f"{cut_off} of {total} drafted answers reached the token limit.", text, "cut_off")


def _sampler(estimates: pd.DataFrame) -> Iterator[Point]:
    quantities = "baseline_sampler_microseconds", "baseline_sampler_share"
    for time, share in [*zip(*(find(estimates, quantity) for quantity in quantities), strict=True)][:1]:
        microseconds, percent = time.estimate.show("{:,.0f}"), share.estimate.show(words.PERCENT)
        text = f"takes {microseconds} µs, which is {percent} of the time per token."
        yield Point(
            "The sampler.", f"On {wording.model(time)}, {words.sampler(time.baseline_sampler)} {text}", "sampler"
        )


def _optimistic_details(estimates: pd.DataFrame) -> Iterator[Element]:
    if (rows := select(estimates, on_miss=["wait", "cancel"])).empty:
        return
    costs = [
        Column("hit", "A right guess", words.RATE, "hit_cost"),
        Column("miss", "A wrong guess", words.RATE, "miss_cost"),
    ]
    over_one = [*_CELL, words.PAIRS, Column("speedup_over_one_guess", "Over one guess", words.TIMES)]
    yield Heading("Optimistic forward")
    yield tabulate("crossovers", "Every crossover", rows, [*_CONTEST, words.PROMPT_SET, wording.CROSSOVER])
    yield tabulate(
        "guess-costs", "What a token costs when its guess is forced, in plain tokens", rows, [*_CONTEST[:3], *costs]
    )
    yield tabulate("over-one-guess", "Several guesses against one, timed", rows, over_one, False)


def _draft_details(drafts: pd.DataFrame) -> Iterator[Element]:
    if drafts.empty:
        return
    yield Heading("Drafts")
    yield (
        "A drafter guesses several tokens, and the model checks them all in one step. Each is compared with plain "
        "decoding on the same sampler and threads. Acceptance is tokens accepted over tokens drafted."
    )
    ends = [wording.CROSSOVER, Column("fades", "Gain is under 3% from T =", words.RATE, "gain_ends")]
    yield tabulate("draft-crossovers", "Where the gain ends", drafts, [*_DRAFTED[:3], *ends])
    counts = [Column("acceptance", "Acceptance", words.RATE), Column("tokens_per_step", "Tokens per step", words.RATE)]
    counts.append(Column("cut_off", "Cut off"))
    yield tabulate(
        "draft-counts", "What was drafted in the timed pairs", drafts, [*_DRAFTED, words.PAIRS, *counts], False
    )
    for within in ("draft", "answer"):
        columns = [*_DRAFTED, Column("position", f"Position in the {within}", read=lambda row: row.position)]
        columns += [
            Column("accepted", "Accepted", shows="accepted_tokens"),
            Column("tried", "Tried", shows="tried_tokens"),
        ]
        columns.append(Column("acceptance", "Acceptance", words.RATE, "acceptance_by_position"))
        title = f"Acceptance by position in the {within}"
        yield tabulate(f"acceptance-in-{within}", title, select(drafts, within=within), columns, False)
    columns = [*_DRAFTED, Column("category", "Category", read=lambda row: row.category), wording.ANSWERS]
    columns.append(Column("speedup", "Speed-up", words.TIMES, "category_speedup"))
    yield tabulate("drafts-by-category", "Speed-up by category", drafts, columns, False)


def _batch_details(estimates: pd.DataFrame) -> Iterator[Element]:
    if select(estimates, "batch_sampler_share").empty:
        return
    columns = [words.MODEL, words.PROMPT_SET, words.TEMPERATURE, words.BATCH]
    columns += [
        Column("sampler", "Sampler", shows="baseline_sampler"),
        Column("its_share", "Its share", words.PERCENT, "batch_sampler_share"),
        Column("hit_rate", "Hit rate", words.RATE, "batch_hit_rate"),
        Column("all_hit", "All hit", words.RATE, "all_hit_rate"),
        Column("projected_at_best", "Projected, at best", words.TIMES, "best_optimistic_speedup"),
    ]
    yield Heading("Optimistic forward in a batch")
    yield (
        "One wrong guess would waste the step for the whole batch, so this library doesn't guess in one. This is the "
        "most that it could give, from the hit rates and the sampler's measured share of the time."
    )
    yield tabulate("batch-guesses", "Optimistic forward in a batch, projected", estimates, columns)


def _checks(estimates: pd.DataFrame) -> Iterator[Element]:
    errors = [Column("error", "Timed over projected", "{:.3f}", "timed_over_projected")]
    errors.append(Column("spread", "Spread of a pair", words.PERCENT, "pair_spread"))
    yield _HOW
    yield tabulate(
        "projection-check",
        "The timed pairs against their projections",
        estimates,
        [*_CONTEST[:3], words.BATCH, _COUNTED, words.PAIRS, *errors],
    )
    every = [*_CELL, _COUNTED, words.PAIRS, words.SPEEDUP, Column("basis", "Basis"), words.VERDICT]
    yield tabulate("speedups", "Every speed-up", estimates, every, False)
    timed = [
        Column("timed", "Timed alone", words.TIMES, "timed_speedup"),
        Column("noise_floor", "Noise floor", "±{:.1%}"),
    ]
    timed.append(Column("estimate", "The estimate", words.TIMES, "speedup"))
    yield tabulate("timed-pairs", "What the timed pairs give alone", estimates, [*_CELL, words.PAIRS, *timed], False)
    noise = [
        Column("blocks", "Blocks", shows="pairs"),
        Column("plain_against_plain", "Plain against plain", "{:.3f}×", "control_speedup"),
    ]
    noise.append(Column("floor_for_one_pair", "Floor for one pair", "±{:.1%}", "noise_floor"))
    yield tabulate("noise", "The noise floor", estimates, [*_CONTEST[:3], words.BATCH, *noise])


def _self_check(estimates: pd.DataFrame) -> Table:
    columns = [Column(name.lower(), name) for name in ("Check", "Expected", "Measured", "Outcome")]
    lines = [
        [check.name, check.expected, "; ".join(row.estimate.show("{:.3f}×") for row in check.measured), check.status]
        for check in selfcheck.checks(estimates)
    ]
    return Table("selfcheck", "Self-check", columns, lines)


def _crossover_data(row: Row) -> dict[str, Any]:
    data = {key: getattr(row, key) for key in ("model", "vocabulary", "prompt_set", "strategy", "guesses")}
    return data | {
        "comparison": wording.comparison(row),
        "batch": row.concurrency,
        "outcome": row.verdict,
        "temperature": row.estimate,
    }


def findings(run: Run) -> Findings:
    estimates, purposes = analyse.estimates(run), {study.purpose for study in run.measured(Timed)}
    if not purposes:
        return misleads.findings(run, estimates)
    drafts = select(estimates, strategy=[] if "batch" in purposes else drafters())
    compares, has_a_share = any(s.compares for s in run.planned(Counted)), any(s.kind == "share" for s in run.studies)
    found = Findings(data={"crossovers": [*map(_crossover_data, find(estimates, "crossover"))]})
    if "advice" in purposes:
        found = advise.findings(run, estimates)
    elif "batch" in purposes:
        found += Findings(pays.by_batch(run, estimates))
    elif "curve" not in purposes:
        found += Findings(verdict=[_self_check(estimates)])
    elif not compares:
        found += Findings(pays.by_temperature(run, estimates, drafts))
    if found.headlines and not has_a_share:
        found = Findings(verdict=[*_sampler(estimates)]) + found
    found += Findings(
        details=[*_optimistic_details(estimates), *_draft_details(drafts), *_batch_details(estimates)],
        cautions=[*_warnings(run, estimates)],
        checks=[*_checks(estimates)],
    )
    return found + misleads.findings(run, estimates)
