"""The section on how each gain changes with the number of sequences that are decoded together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.costs import GuessCosts
from bench.experiments.speculation import wording
from bench.experiments.speculation.analyse import Curve, Rung, all_curves
from bench.lab.records import AnswerBlock
from bench.render import style, words
from bench.render.document import Column, Element, Heading, Plot, Point, Table
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.verdict import Verdict, last_win, lasting_loss


@dataclass(frozen=True)
class BySize:
    """One strategy on one prompt set at one temperature, from the smallest batch to the largest."""

    curves: list[Curve]
    rungs: list[Rung]

    @property
    def curve(self) -> Curve:
        return self.curves[0]

    @property
    def temperature(self) -> float:
        return self.rungs[0].temperature

    @property
    def sizes(self) -> list[int]:
        return [curve.study.batch for curve in self.curves]

    def where_it_ends(self) -> str:
        verdicts: dict[float, Verdict] = {
            c.study.batch: c.verdict_at(r) for c, r in zip(self.curves, self.rungs, strict=True)
        }
        paying, losing = last_win(verdicts), lasting_loss(verdicts)
        if paying is None:
            return f"loses from a batch of {losing}" if losing else "shows no clear gain at any size"
        if paying == self.sizes[-1]:
            return f"still pays with a batch of {paying}"
        return f"pays up to a batch of {paying}, and " + (f"loses from {losing}" if losing else "is unresolved above")


def _curves(run: Run) -> list[Curve]:
    return sorted((curve for curve in all_curves(run) if curve.study.purpose == "batch"), key=lambda c: c.study.batch)


def lines(run: Run) -> list[BySize]:
    found = []
    for curves in grouped(_curves(run), lambda c: (c.study.model, c.candidate, c.prompt_set)).values():
        for temperature in sorted({own for curve in curves for own in curve.temperatures}):
            cells = {curve: rung for curve in curves if (rung := curve.at(temperature))}
            found.append(BySize([*cells], [*cells.values()]))
    return found


def verdict(run: Run) -> list[Element]:
    points: list[Element] = []
    for (model, name), own in grouped(
        lines(run), lambda line: (wording.model(line.curve), wording.strategy(line.curve))
    ).items():
        parts = [f"On {line.curve.prompt_set} at T = {line.temperature:g} it {line.where_it_ends()}." for line in own]
        points.append(Point(f"In batches on {model}, {name}.", " ".join(parts)))
    return points


def _draw(run: Run, groups: Sequence[Sequence[BySize]], figure: Figure) -> None:
    for axes, own in zip(style.grid(figure, len(groups)), groups, strict=True):
        temperatures = sorted({line.temperature for line in own}, reverse=True)
        for line in own:
            dashes = ("-", "--", ":", "-.")[temperatures.index(line.temperature) % 4]
            name, colour = line.curve.prompt_set, style.set_colour(line.curve.prompt_set, [*run.sets])
            label = style.label(f"{name}, T = {line.temperature:g}")
            style.whiskers(
                axes, line.sizes, [rung.speedup for rung in line.rungs], colour, linestyle=dashes, label=label
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlabel="Requests decoded together")
        axes.set_title(f"{style.label(wording.strategy(line.curve))}\n{style.label(wording.model(line.curve))}")
        axes.set_xticks(line.sizes, map(str, line.sizes))
        axes.xaxis.set_minor_locator(NullLocator())
    figure.axes[0].set_ylabel("Speed-up, ×")
    style.legend_below(figure, 2)


def plot(run: Run) -> list[Element]:
    groups = list(grouped(lines(run), lambda line: (line.curve.study.model, line.curve.candidate)).values())
    question = "Up to which batch size does it pay?"
    return [Plot("batches", question, partial(_draw, run, groups), style.grid_inches(len(groups)))] if groups else []


def _tokens_a_second(rung: Rung, arm: str) -> float:
    own = [block.arms[arm] for block in rung.blocks]
    return sum(arm.tokens for arm in own) / (sum(arm.seconds for arm in own) or np.nan)


def _place(curve: Curve, rung: Rung) -> list[object]:
    return [wording.model(curve), curve.prompt_set, rung.temperature, curve.study.batch]


_PLACE = [words.MODEL, words.PROMPT_SET, words.TEMPERATURE, Column("batch", "Batch")]


def _table(run: Run) -> Table:
    names = [
        Column("strategy", "Strategy"),
        *_PLACE,
        words.PAIRS,
        Column("baseline_tokens_a_second", "Baseline, tokens a second", "{:.0f}"),
        words.SPEEDUP,
        words.VERDICT,
    ]
    rows = [
        [
            wording.strategy(curve),
            *_place(curve, rung),
            len(rung.blocks),
            _tokens_a_second(rung, curve.baseline),
            rung.speedup,
            rung.verdict,
        ]
        for line in lines(run)
        for curve, rung in zip(line.curves, line.rungs, strict=True)
    ]
    return Table("batches", "Speed-up by batch size", names, rows)


def _sampler_share(curve: Curve, rung: Rung) -> Samples:
    arm = curve.baseline
    return curve.resampler.ratio(rung.blocks, lambda b: b.arms[arm].sampler_seconds, lambda b: b.arms[arm].seconds, 1)


def _guessing_table(run: Run) -> Table:
    rows = []
    for curve, rung in ((own, check) for own in _curves(run) for check in own.checks):
        answers = [block for block in run.blocks if isinstance(block, AnswerBlock) and np.isfinite(block.text.hit_rate)]
        answers = [block for block in answers if (block.set, block.temperature) == (curve.prompt_set, rung.temperature)]
        can_hide = rung.temperature > 0 and not rung.blocks[0].arms[curve.baseline].sampled_on_gpu
        if answers and can_hide and (curve.candidate, curve.baseline) == curve.study.comparisons[0]:
            share = _sampler_share(curve, rung)
            hit_rate = Resampler(answers, "hits").ratio(
                answers, lambda b: b.text.hit_rate * b.text.tokens, lambda b: b.text.tokens, 1
            )
            speedups = GuessCosts.ideal(share).speedup(hit_rate**curve.study.batch)  # one miss wastes the step for all
            rates = Estimate.of(share), float(hit_rate[0]), float(hit_rate[0] ** curve.study.batch)
            rows.append([*_place(curve, rung), curve.against.sampler, *rates, Estimate.of(speedups)])
    names = [
        *_PLACE,
        words.SAMPLER,
        Column("its_share", "Its share", words.PERCENT),
        Column("hit_rate", "Hit rate", words.RATE),
    ]
    names += [Column("all_hit", "All hit", words.RATE), Column("projected_at_best", "Projected, at best", words.TIMES)]
    return Table("batch-guesses", "Optimistic forward in a batch, projected", names, rows)


def section(run: Run) -> list[Element]:
    if not lines(run):
        return []
    return [
        Heading("Several requests at once"),
        "A batch shares one step but pays the sampler once for each request, and it uses up the idle arithmetic that "
        "drafts live on. Each batch starts together and shrinks as its answers end. Drafts adapt their length to what "
        "a wider step costs, so they fade rather than lose.",
        _table(run),
        "Optimistic forward needs every guess in a step to hit, so decoder doesn't guess in a shared step. This is the "
        "most that it could give, waiting on a miss, from the hit rates and the sampler's measured share.",
        _guessing_table(run),
    ]
