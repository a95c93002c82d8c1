"""What `predict` prints."""

from typing import Any

from bench.analysis.curves import TextCell, text_cells
from bench.analysis.predict import Costs, Projection, project_drafting, project_optimistic
from bench.plan import Study
from bench.report import words
from bench.report.document import Column, Element, Point, Table
from bench.results.run import Run


def _by_set(run: Run, study: Study) -> list[list[TextCell]]:
    cells = text_cells(run, study)
    return [own for name in study.sets if (own := [cell for cell in cells if cell.prompt_set == name])]


def _projections(run: Run, costs: Costs) -> list[tuple[Study, Projection]]:
    studies = run.measured("curves")
    if not studies:
        raise ValueError(f"run {run.name!r} has no clock-free curves: give one made by `run` or `compare`")
    found, sets = [], _by_set(run, studies[0])
    for cells in sets:
        if warm := [cell for cell in cells if cell.temperature > 0]:
            found.append((studies[0], project_optimistic(warm, costs)))
    if costs.extra_token is not None:
        found += [(studies[0], project_drafting(cells, costs, "lookup")) for cells in sets]
    if costs.draft_step is not None:
        drafted = next((study for study in studies if study.draft_model), None)
        if drafted is None:
            raise ValueError(
                f"run {run.name!r} has no draft model's curves: measure some with --model and --draft-model"
            )
        found += [(drafted, project_drafting(cells, costs, "draft")) for cells in _by_set(run, drafted)]
    return found


def _source(run: Run, found: list[tuple[Study, Projection]]) -> str:
    parts = [
        f"{words.short(study.model)}{f' with {words.short(study.draft_model)} drafting' if study.draft_model else ''} "
        f"({words.filters(study.sampling)}, answers of up to {study.max_new_tokens} tokens)"
        for study in {study.name: study for study, _ in found}.values()
    ]
    return f"The curves are those of run {run.name}: {'; '.join(parts)}. Another model's will differ."


def _crossover(projection: Projection) -> str:
    return words.crossing(projection.crossover, projection.temperatures)


def elements(run: Run, costs: Costs) -> list[Element]:
    found = _projections(run, costs)
    out: list[Element] = [
        Point("The sampler", f"is {costs.sampler_share:.1%} of a token."),
        Point("Optimistic forward", f"breaks even at a hit rate of {costs.break_even_hit_rate:.3f}."),
    ]
    for strategy in dict.fromkeys(projection.strategy for _, projection in found):
        own = [projection for _, projection in found if projection.strategy == strategy]
        rungs, rows = sorted({rung for projection in own for rung in projection.temperatures}), []
        for projection in own:
            notes = [f" ({length})" for length in projection.lengths] if projection.lengths else [""] * len(rungs)
            cells = {
                t: f"{s.value:.2f}×{n}"
                for t, s, n in zip(projection.temperatures, projection.speedups, notes, strict=False)
            }
            rows.append([projection.prompt_set, _crossover(projection), *map(cells.get, rungs)])
        title = f"Projected speed-up of {words.STRATEGIES[strategy]}" + (
            " (best draft length)" if own[0].lengths else ""
        )
        out.append(
            Table(
                strategy,
                title,
                [Column("Prompt set"), Column("Crossover"), *(Column(f"T = {t:g}") for t in rungs)],
                rows,
            )
        )
    return [*out, Point("This is a projection, not a measurement.", _source(run, found))]


def as_data(run: Run, costs: Costs) -> dict[str, Any]:
    found = _projections(run, costs)
    return {
        "sampler_share": costs.sampler_share,
        "break_even_hit_rate": costs.break_even_hit_rate,
        "is_projection": True,
        "curves": _source(run, found),
        "projections": [
            {
                "strategy": projection.strategy,
                "prompt_set": projection.prompt_set,
                "crossover": projection.crossover,
                "crossover_text": _crossover(projection),
                "temperatures": projection.temperatures,
                "speedups": projection.speedups,
                "best_draft_lengths": projection.lengths,
            }
            for _, projection in found
        ],
    }
