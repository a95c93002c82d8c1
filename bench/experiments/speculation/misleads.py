"""Do my benchmark prompts mislead me? And how predictable is the answer to each set?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from bench.engines.local.strategies import scored_drafters
from bench.experiments.speculation import pays, wording
from bench.experiments.speculation.counts import DRAFT_LENGTH
from bench.experiments.speculation.spec import FEW_PROMPTS, Counted
from bench.render import as_json, stand_in, words
from bench.render.charts import Panel, chart
from bench.render.document import Column, Element, Findings, Heading, Headline, Point, Table
from bench.render.tables import tabulate, without_empty_columns
from bench.runs.run import Run, grouped
from bench.stats.estimates import Row, find, groups, keys_of, rows_of, select
from bench.stats.stand_in import overall

_VERY_DIFFERENT_LENGTH = 2.0
_HIT_RATE = "The hit rate is how often the likeliest token is the one that is drawn."
_KEY = (
    "Optimistic forward starts the next step on the likeliest token while the sampler is still choosing, and its hit "
    "rate is how often that token is drawn. Prompt lookup drafts by copying earlier text, and its tokens per step is "
    'how many tokens one step of the model then yields. Where a temperature has "above" or "at least", the run found '
    "no upper limit for it. The last column compares those hit rates and tokens per step with the real set's, at every "
    'temperature that was tried. "Unresolved" there means too noisy to tell.'
)
_BIASED = ["overstates", "understates"]
_PER_STEP = f"Tokens per step is how many tokens each step of the model yields, with drafts of {DRAFT_LENGTH}."
_BY_GUESSES = (
    *(words.MODEL, words.PROMPT_SET, words.TEMPERATURE, wording.GUESSES, wording.ANSWERS),
    Column("hit_rate", "Hit rate", words.RATE, "hit_rate_by_guesses"),
)


def _measure(row: Row) -> str:
    return "the hit rate" if row.measure == "hit_rate" else f"{wording.traits(row).label}'s tokens per step"


def _figure(bias: Row) -> str:
    return f"{_measure(bias)} on {words.short(bias.model)} at T = {bias.temperature:g}"


def _verdict(biases: pd.DataFrame) -> str:
    rows = rows_of(biases)
    return "too short to tell" if all(row.reason == "too_short" for row in rows) else overall(r.verdict for r in rows)


def _verdicts(estimates: pd.DataFrame) -> dict[tuple[str, str, str], str]:
    """By model, stand-in and strategy."""
    biases = select(estimates, "bias")
    return (
        {}
        if biases.empty
        else {k: _verdict(rows) for k, rows in groups(biases, "model", "prompt_set", "strategy").items()}
    )


def _models_disagree(estimates: pd.DataFrame) -> list[str]:
    """The stand-ins that get different verdicts on different models."""
    verdicts = _verdicts(estimates)
    distinct = [(name, strategy) for name, strategy, _ in {(*key[1:], verdict) for key, verdict in verdicts.items()}]
    return sorted({name for name, strategy in distinct if distinct.count((name, strategy)) > 1})


def _by_set(estimates: pd.DataFrame) -> Table:
    """Each strategy on each set, at the temperature nearest to the usual one."""
    verdicts, lines = _verdicts(estimates), []
    measures = {"optimistic": "hit_rate"} | {name: f"{name}_tokens_per_step" for name in scored_drafters()}
    for model, of_the_model in groups(select(estimates, *measures.values()), "model").items():
        for strategy, measure in measures.items():
            for name, rows in groups(select(of_the_model, measure), "prompt_set").items():
                counted = pays.at_the_usual_temperature(rows_of(rows))
                place = {"model": model, "prompt_set": name, "strategy": strategy}
                speedups = find(estimates, "speedup", temperature=counted.temperature, **place)
                timed = [
                    next((row.estimate for row in found), None)
                    for found in (speedups, find(estimates, "crossover", **place))
                ]
                label = wording.traits(Row(strategy=strategy)).label
                verdict = verdicts.get((model, name, strategy), "the real set")
                counts = (counted.estimate, None) if strategy == "optimistic" else (None, counted.estimate)
                lines.append([words.short(model), label, name, counted.temperature, *counts, *timed, verdict])
    columns = [words.MODEL, wording.STRATEGY, words.PROMPT_SET, words.TEMPERATURE]
    columns += [Column("hit_rate", "Hit rate", words.RATE), Column("tokens_per_step", "Tokens per step", words.RATE)]
    columns += [words.SPEEDUP, wording.CROSSOVER, Column("verdict", "Bias, at any T")]
    return without_empty_columns(Table("sets-compared", "Each strategy on each prompt set", columns, lines))


def _predictability_chart(estimates: pd.DataFrame) -> list[Element]:
    measures = {
        "hit_rate": ("optimistic forward", Column("hit_rate", "Hit rate", words.RATE)),
        "lookup_tokens_per_step": ("prompt lookup", Column("tokens_per_step", "Tokens per step", "{:.1f}")),
    }
    panels = [
        Panel(
            f"{words.short(model)}: {name}", select(rows, measure), wording.TEMPERATURE_AXIS, axis, [words.PROMPT_SET]
        )
        for model, rows in groups(select(estimates, *measures), "model").items()
        for measure, (name, axis) in measures.items()
    ]
    return [*chart("prompt-sets", "How predictable the answers to each prompt set are", panels)]


def _by_crossover(estimates: pd.DataFrame) -> list[Headline]:
    """A small gap in the hit rate can move a crossover far, so a clear gap between crossovers speaks first."""
    differences = find(
        pays.main_configuration(estimates), "crossover_difference", verdict=["higher", "lower"], resized=False
    )
    if not differences:
        return []
    largest = max(differences, key=lambda row: abs(row.value))
    place = keys_of(largest) | {"real_set": None}
    stand_ins = [row.prompt_set for row in differences if (row.model, row.guesses) == (largest.model, largest.guesses)]
    outcomes = [
        f"With {name} prompts it {pays.outcome(row)}."
        for name in (largest.real_set, *stand_ins)
        for row in find(estimates, "crossover", **place | {"prompt_set": name})
    ]
    answer = Point(
        "Yes:",
        f"they change the answer for {wording.strategy(largest)} on {wording.model(largest)}. {' '.join(outcomes)}",
        "misleads",
    )
    return [
        Headline(
            words.PROMPTS_QUESTION, answer, ["Benchmark speculation on real prompts, and on the model that you serve."]
        )
    ]


def _headlines(estimates: pd.DataFrame, compares: bool) -> Iterator[Headline]:
    shown: list[Element] = [f"{_HIT_RATE} {_PER_STEP}"] if find(estimates, "bias", verdict=_BIASED) else []
    if compares:
        speedups = chart("speedups", "Speed-up on each prompt set", wording.speedup_panels(estimates))
        shown = [_by_set(estimates), _KEY, *(speedups or _predictability_chart(estimates))]
    elif {row.verdict for row in find(estimates, "crossover", strategy="optimistic")} == {"never pays"}:
        shown.insert(0, "One thing holds on every set: optimistic forward never pays.")
    for headline in (not compares and _by_crossover(estimates)) or stand_in.headline(estimates, _figure, shown):
        actions = [*headline.actions]
        if not compares:
            actions[-1] += " To check a set of your own: decoder-bench compare BENCHMARK REAL --model YOURS"
        elif names := _models_disagree(estimates):
            actions.append(f"The models differ in what they make of {words.quoted(names)}, so pass yours with --model.")
        yield replace(headline, actions=actions)


def _confounds(run: Run, estimates: pd.DataFrame) -> Iterator[Point]:
    """What else differs between a stand-in and the real set."""
    pairs = dict.fromkeys((row.prompt_set, row.real_set) for row in find(estimates, "bias"))
    for real, of_the_real in grouped(pairs, lambda pair: pair[1]).items():
        theirs, stand_ins = run.sets[real], {name: run.sets[name] for name, _ in of_the_real}
        if other_mode := [name for name, facts in stand_ins.items() if facts.chat != theirs.chat]:
            chat, raw = ([real], other_mode) if theirs.chat else (other_mode, [real])
            lead = f"The chat template was applied to {words.quoted(chat)}, but not to {words.quoted(raw)}."
            remedy = "That may explain part of the gap. End a set's name with :chat or :raw to change it."
            yield Point(lead, remedy, "modes_differ")
        if lengths := [
            f"{facts.median_tokens:g} in {name}"
            for name, facts in stand_ins.items()
            if not 1 / _VERY_DIFFERENT_LENGTH <= facts.median_tokens / theirs.median_tokens <= _VERY_DIFFERENT_LENGTH
        ]:
            lead = f"The median prompt has {theirs.median_tokens:g} tokens in {real}, but {words.listed(lengths)}."
            yield Point(lead, "That may explain part of the gap.", "lengths_differ")
    for name in dict.fromkeys(name for pair in pairs for name in pair):
        facts, answers = run.sets[name], min(row.answers for row in find(estimates, "hit_rate", prompt_set=name))
        if facts.prompts < FEW_PROMPTS and facts.origin != "synthetic":
            yield Point(f"{name} has only {words.counted(facts.prompts, 'prompt')}.", "Add more.", "few_prompts")
        elif answers < FEW_PROMPTS:
            yield Point(f"Only {answers} of {name}'s prompts were answered.", "Give it more --minutes.", "few_answers")


def _sets(run: Run) -> Table:
    columns = [words.PROMPT_SET, Column("origin", "Origin"), Column("mode", "Mode"), Column("prompts", "Prompts")]
    columns += [
        Column("median_tokens", "Median tokens", "{:g}"),
        Column("distinct_words", "Distinct words", words.RATE),
    ]
    columns.append(Column("compressibility", "Compressibility", words.RATE))
    lines = [
        [
            name,
            f.origin,
            "chat" if f.chat else "raw",
            f.prompts,
            f.median_tokens,
            f.distinct_word_ratio,
            f.compressibility,
        ]
        for name, f in run.sets.items()
    ]
    return Table("prompt-sets", "The prompts", columns, lines)


def _tables(estimates: pd.DataFrame) -> dict[str, Table]:
    def answers(prefix: str) -> list[Column]:
        names = {"hit_rate": "Hit rate", "lookup_acceptance": "Lookup acceptance"}
        names |= {"lookup_tokens_per_step": "Lookup tokens per step", "entropy_bits": "Entropy, bits"}
        names |= {"repetition": "Repetition", "copied": "Copied"}
        figures = [Column(key, name, words.RATE, prefix + key) for key, name in names.items()]
        return [words.MODEL, words.PROMPT_SET, words.TEMPERATURE, wording.ANSWERS, *figures]

    sets = [wording.MODEL, Column("stand_in", "Stand-in", shows="prompt_set")]
    sets.append(Column("real", "Real", read=lambda row: row.real_set))
    measure = Column(
        "measure", "Measure", read=lambda r: f"{_measure(r)}, {'difference' if r.measure == 'hit_rate' else 'ratio'}"
    )
    gaps = [*sets, measure, words.TEMPERATURE, Column("gap", "Gap", words.RATE), words.VERDICT]
    crossovers = [*sets, wording.COMPARISON, Column("difference", "Difference", "{:+z.2f}", "crossover_difference")]
    by_model = estimates.sort_values("model", kind="stable")
    category = Column("category", "Category", read=lambda row: row.category)
    return {
        "answers": tabulate("answers", "The answers, by temperature", estimates, answers(""), False),
        "categories": tabulate(
            "categories", "The answers, by category", by_model, [category, *answers("category_")], False
        ),
        "gaps": tabulate("gaps", "Each stand-in against the real set", estimates, gaps, False),
        "crossovers": tabulate(
            "crossover-gaps",
            "Each stand-in's crossover less the real set's",
            estimates,
            [*crossovers, words.VERDICT],
            False,
        ),
    }


def _model_data(estimates: pd.DataFrame) -> dict[str, Any]:
    verdicts = [
        {
            "stand_in": name,
            "real": rows_of(rows)[0].real_set,
            "verdict": overall(rows["verdict"]),
            "strategies": {strategy: _verdict(part) for strategy, part in groups(rows, "strategy").items()},
            "text": stand_in.finding(rows_of(rows), _figure),
        }
        for name, rows in groups(select(estimates, "bias"), "prompt_set").items()
    ]
    return {"verdicts": verdicts} | {name: as_json.records(table) for name, table in _tables(estimates).items()}


def findings(run: Run, estimates: pd.DataFrame) -> Findings:
    compares = any(study.compares for study in run.measured(Counted))
    headlines = [*_headlines(estimates, compares)]
    if not (counted := find(estimates, "hit_rate")):
        return Findings(headlines)
    is_charted = compares and select(estimates, "speedup").empty
    details: list[Element] = [
        Heading("How predictable the answers are"),
        "Speculation gains only as far as the answer is predictable, which the prompt and the model decide. These "
        f"figures need no clock. They come from answers of up to {counted[0].max_new_tokens} tokens "
        f"({counted[0].filters}). {_HIT_RATE} {_PER_STEP}",
        *([] if is_charted else _predictability_chart(estimates)),
        _sets(run),
        *_tables(estimates).values(),
        tabulate("hit-rates-by-guesses", "The hit rate for each number of guesses", estimates, _BY_GUESSES, False),
    ]
    if not compares:
        return Findings(headlines, details=details)
    data = {
        "sets": as_json.records(_sets(run)),
        "models_disagree": bool(_models_disagree(estimates)),
        "by_model": {model: _model_data(rows) for model, rows in groups(estimates, "model").items()},
    }
    return Findings(headlines, details=details, cautions=[*_confounds(run, estimates)], data=data)
