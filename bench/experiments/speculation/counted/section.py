"""The section on what the prompts did to the answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from bench.experiments.speculation.counted import tables, verdicts
from bench.experiments.speculation.counted.analyse import REFERENCE_LENGTH, TextCell, texts, texts_by_model
from bench.experiments.speculation.counted.compare import Comparison, comparisons, disagreements, was_asked_to_compare
from bench.experiments.speculation.counted.spec import Curves
from bench.render import as_json, style, words
from bench.render.document import Column, Element, Findings, Heading, Plot, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate


def _draw(run: Run, figure: Figure) -> None:
    by_model = texts_by_model(run)
    for (hits, steps), (model, own) in zip(
        figure.subplots(len(by_model), 2, squeeze=False), by_model.items(), strict=True
    ):
        for name, cells in grouped(own, lambda cell: cell.prompt_set).items():
            rungs, colour = [cell.temperature for cell in cells], style.set_colour(name, list(run.sets))
            line, hit_rates = "-" if run.is_realistic(name) else "--", [Estimate.of(cell.hit_rate) for cell in cells]
            style.band(hits, rungs, hit_rates, colour, linestyle=line, label=style.label(name))
            style.band(steps, rungs, [*map(tables.tokens_per_step, cells)], colour, linestyle=line)
        label = style.label(words.short(model))
        hits.set(ylabel="Hit rate", ylim=(0, 1.02), title=f"{label}: optimistic forward")
        steps.set(ylabel="Tokens per step", ylim=(0.9, REFERENCE_LENGTH + 1.2))
        steps.set_title(f"{label}: lookup, drafts of {REFERENCE_LENGTH}")
        for axes in (hits, steps):
            style.temperature_axis(axes, [cell.temperature for cell in texts(run)])
    style.legend_below(figure, 5)


def _tables(cells: Sequence[TextCell], found: Sequence[Comparison]) -> dict[str, Table]:
    return {
        "crossovers": tables.crossovers(found),
        "answers": tables.answers(cells),
        "gaps": tables.gaps(found),
        "categories": tables.categories(cells),
    }


def _model_data(run: Run, model: str) -> dict[str, Any]:
    found = [comparison for comparison in comparisons(run) if comparison.model == model]
    judged = [
        {"stand_in": c.stand_in, "real": c.real, "verdict": c.judgement, "strategies": c.by_strategy}
        | {"text": f"{c.stand_in} {verdicts.judgement(c)}"}
        for c in found
    ]
    own = _tables(texts_by_model(run)[model], found)
    return {"verdicts": judged} | {name: as_json.records(table) for name, table in own.items()}


def _data(run: Run) -> dict[str, Any]:
    by_model = {model: _model_data(run, model) for model in texts_by_model(run)}
    shared = {"sets": as_json.records(tables.sets(run)), "models_disagree": bool(disagreements(run))}
    return shared | {"by_model": by_model}


def findings(run: Run) -> Findings:
    if not texts(run):
        return Findings()
    study, is_asked = run.measured(Curves)[0], was_asked_to_compare(run)
    inches = 9.5, 1.3 + 3.1 * len(texts_by_model(run))
    details: list[Element] = [
        Heading("What the prompts did to the answer"),
        "Speculation gains only as far as the answer is predictable, and the prompt and the model decide that. The "
        f"figures here need no clock. They come from answers of up to {study.max_new_tokens} tokens, with "
        f"{words.filters(study.sampling)}. The hit rate is how often the likeliest token is the one that is drawn. "
        "Synthetic sets are dashed.",
        Plot("prompt-sets", "How predictable is the answer to each prompt set?", partial(_draw, run), inches),
        *([] if is_asked else [verdicts.table(run)]),
        tables.sets(run),
        *_tables(texts(run), comparisons(run)).values(),
    ]
    confounds = dict.fromkeys(text for found in comparisons(run) for text in found.confounds if is_asked)
    rows = [[run.role_of(c.study.model), c.prompt_set, c.temperature, Estimate.of(c.hit_rate)] for c in texts(run)]
    names = [words.MODEL, words.PROMPT_SET, words.TEMPERATURE, Column("hit_rate", "Hit rate", words.RATE)]
    return Findings(
        verdict=verdicts.points(run),
        details=details,
        cautions=[Point("Read the comparison with care.", text) for text in confounds],
        comparable=[Table("hit-rates", "Clock-free hit rates", names, rows)],
        data=_data(run) if is_asked else {},
    )
