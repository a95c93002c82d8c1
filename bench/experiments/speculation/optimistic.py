"""The section on when optimistic forward pays."""

from functools import partial

from bench.experiments.speculation import plots, wording
from bench.experiments.speculation.analyse import Curve, guessing, panels
from bench.experiments.speculation.projection import guess_costs
from bench.render import style, words
from bench.render.document import Column, Element, Heading, Plot, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

_GPU_BASELINE = '"plain" is plain decoding with the same sampler.'
_CPU_BASELINES = (
    '"reserved" is plain decoding with one thread fewer, as beside an accelerator, and "best" is plain decoding at '
    "its best thread count."
)


def setting(curve: Curve) -> str:
    return (
        f"with {words.sampler(curve.against.sampler)} and {words.filters(curve.study.sampling)}, "
        f"{wording.design(curve)}, over an answer's first {curve.study.max_new_tokens} tokens"
    )


def verdict(run: Run) -> list[Element]:
    points: list[Element] = []
    for text, alike in grouped(panels(run), lambda curves: setting(curves[0])).items():
        for curves in alike:
            found = " ".join(
                f"On {curve.prompt_set} it {wording.outcome_sentence(curve)}." for curve in reversed(curves)
            )
            points.append(Point("Optimistic forward.", f"{wording.model(curves[0])}: {found}"))
        points.append(Point("Optimistic forward was measured", f"{text}."))
    return points


def _costs_table(run: Run) -> Table:
    rows = []
    for curve, *_ in panels(run):
        if costs := guess_costs(run, curve.study, curve.candidate, curve.baseline):
            rows.append([wording.model(curve), Estimate.of(costs.hit), Estimate.of(costs.miss)])
    names = [words.MODEL, Column("hit", "A right guess", words.RATE), Column("miss", "A wrong guess", words.RATE)]
    return Table("guess-costs", "What a token costs when its guess is forced, in plain tokens", names, rows)


def section(run: Run) -> list[Element]:
    if not (groups := panels(run)):
        return []
    rows = [[*wording.named(c), wording.crossover(c)] for c in guessing(run)]
    baselines = _GPU_BASELINE if groups[0][0].against.is_gpu_baseline else _CPU_BASELINES
    question = "At which temperature does optimistic forward stop paying?"
    return [
        Heading("When optimistic forward pays"),
        "Optimistic forward starts the next step on the likeliest token while the sampler is still choosing. A right "
        "guess hides the sampler, a wrong one wastes a step, and right ones get rarer as temperature rises. "
        f'{baselines} "wait" lets a wrong step finish, and "cancel" stops it.',
        Plot("crossover", question, partial(plots.draw_groups, run, groups), style.grid_inches(len(groups))),
        Table("crossovers", "Every comparison", [*wording.CURVE, Column("crossover", "Stops paying")], rows),
        _costs_table(run),
    ]
