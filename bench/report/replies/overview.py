"""The one table and the one figure: the sampler's share by vocabulary, and where optimistic forward stops paying."""

from functools import partial

from matplotlib.figure import Figure

from bench.experiments.speculation import optimistic, plots, wording
from bench.experiments.speculation.analyse import Curve, panels
from bench.render import words
from bench.render.document import Column, Element, Plot, Table
from bench.runs.run import Run

_WHAT_IT_IS = "Optimistic forward starts the next step on a guess, the likeliest token, while the sampler is choosing."
_SETS = {
    "filler-chat": "The prompt set filler-chat is filler sent as a chat message.",
    "prose": "The set prose is natural text to continue.",
}
_SHORT_LABEL = 30  # letters, of which a panel has room for two side by side


def size_of(run: Run, model: str) -> int:
    return run.conditions.models[model].weight_bytes


def quoted_panel(run: Run) -> list[Curve]:
    """That of the largest model on which optimistic forward clearly pays at all, with its own vocabulary."""

    def rank(curves: list[Curve]) -> tuple[bool, bool, int]:
        pays = any(curve.crossover.temperature.low > 0 for curve in curves)
        return not curves[0].study.vocabulary, pays, size_of(run, curves[0].study.model)

    return max(panels(run), key=rank, default=[])


def _table(run: Run) -> Table:
    sets, rows = list(dict.fromkeys(curve.prompt_set for curves in panels(run) for curve in curves)), []
    for curves in panels(run):
        study, found = curves[0].study, {c.prompt_set: wording.crossover(c).removeprefix("T = ") for c in curves}
        vocabulary = f"{study.vocabulary or run.conditions.models[study.model].vocab_size:,}" + "*" * bool(
            study.vocabulary
        )
        rows.append([words.short(study.model), vocabulary, *map(found.get, sets)])
    names = [words.MODEL, Column("vocabulary", "Vocabulary"), *(Column(name, f"On {name}") for name in sets)]
    return Table("model-crossovers", "The temperature above which optimistic forward stops paying", names, rows)


def _draw(run: Run, figure: Figure) -> None:
    curves = quoted_panel(run)
    every = figure.subplots(1, 1, squeeze=False)[0]
    if curves:
        plots.draw_curves(run, curves, every[-1])
    for axes in every:
        entries = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
        columns = 2 if max(map(len, entries), default=0) <= _SHORT_LABEL else 1
        axes.legend(entries.values(), entries.keys(), loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=columns)


def elements(run: Run) -> list[Element]:
    curves = quoted_panel(run)
    parts = ["when hiding the sampler behind a guess pays"] * bool(curves)
    if not parts:
        return []
    sets = dict.fromkeys(curve.prompt_set for curve in curves)
    lead = [" ".join([_WHAT_IT_IS, *(_SETS[name] for name in sets if name in _SETS)])] if curves else []
    notes = [f"It ran {optimistic.setting(curves[0])}."] if curves else []
    if any(curve.crossover.temperature.low == 0 for own in panels(run) for curve in own):
        notes.append("An interval from 0.00 means that it may never pay.")
    if any(own[0].study.vocabulary for own in panels(run)):
        notes.append("A * marks the same model with rows added to its output layer.")
    plot = Plot(
        "overview", ", and ".join(parts).capitalize(), partial(_draw, run), (9.5 if len(parts) > 1 else 6.5, 4.6)
    )
    return [*lead, _table(run), *([" ".join(notes)] if notes else ()), plot]
