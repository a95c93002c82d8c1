"""`replay`'s projection beside what a server then measured, as a report of its own."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from bench.engines import parse_rule
from bench.experiments.replay.spec import Replay
from bench.experiments.server.measure import request_id
from bench.experiments.server.race import RaceCell
from bench.render import style, terminal, words
from bench.render.document import Code, Column, Element, Heading, Plot, Point, Table
from bench.render.write import write_report
from bench.report.primer import findings
from bench.runs.run import Run
from bench.stats.bootstrap import Draws, Estimate, Samples
from tools.real_server.rig import Rig

_TARGET_POINTS = 5
_SOURCES = "other answers", "own answers"
_METHOD = (
    "replay projects from step costs that were measured beforehand. Other answers are a plain server's, to other "
    "prompts of the set: that is what a user has. Own answers are the very ones that were timed, which leaves only "
    "the error in the costs and the clock. The rows are those at concurrency 1. Brackets are 95% intervals, and "
    "don't cover the error in the step costs."
)

Projected = dict[str, tuple[float, float]]  # by request: its seconds without drafts, and with them


def project(rig: Rig, name: str, log: Path, rule: str, costs: Path) -> Projected:
    run = rig.replay(name, log, costs, rule=(rule,))
    (study,) = run.measured(Replay)
    price, seconds = study.prices["llama.cpp"], []
    for block in run.blocks_of(study):
        (counts,) = block.arms.values()
        for tokens, steps in zip(block.tokens, counts.step_seconds, strict=True):
            seconds.append((tokens * price.token_seconds, steps + tokens * price.sampler_seconds))
    ids = [json.loads(line)["id"] for line in log.read_text(encoding="utf-8").splitlines()]
    return dict(zip(ids, seconds, strict=True))


def _on_own_answers(cell: RaceCell, projected: Projected) -> Samples:
    """From the cell's own resamples, so that its difference from the measurement is paired."""
    own = {m.pair: projected[request_id(cell.prompt_set, cell.temperature, 1, m.pair, 0)] for m in cell.matches}
    return cell.resampler.ratio(cell.matches, lambda match: own[match.pair][0], lambda match: own[match.pair][1])


def _on_other_answers(projected: Projected, prompt_set: str, temperature: float) -> Samples:
    own = [seconds for name, seconds in projected.items() if name.startswith(f"{prompt_set}/{temperature:g}/")]
    units = [("", index) for index in range(len(own))]
    return Draws(units, prompt_set).ratio(units, [plain for plain, _ in own], [drafting for _, drafting in own])


@dataclass(frozen=True)
class Row:
    rule: str
    cell: RaceCell
    projected: dict[str, Samples]  # by source

    @classmethod
    def of(cls, rule: str, cell: RaceCell, others: Projected, other_set: str, own: Projected) -> "Row":
        samples = _on_other_answers(others, other_set, cell.temperature), _on_own_answers(cell, own)
        return cls(rule, cell, dict(zip(_SOURCES, samples, strict=True)))

    @property
    def place(self) -> tuple[str, str, float]:
        return self.rule.partition("/")[2], self.cell.prompt_set.partition("-")[0], self.cell.temperature

    def error_points(self, source: str) -> Estimate:
        return Estimate.of(100 * (self.projected[source] - self.cell.samples))


def _verdict(rows: Sequence[Row]) -> Point:
    errors = [row.error_points("other answers") for row in rows]
    missed = sum(error.low > 0 or error.high < 0 for error in errors)
    noise = sum(error.high - error.low for error in errors) / len(errors) / 2
    lead = "Not always." if missed else "Yes, within the noise." if noise <= _TARGET_POINTS else "Too noisy to say."
    return Point(
        lead,
        f"The measurement clearly differs from the projection in {missed} of {len(rows)} rows. Their difference is "
        f"known to about ±{noise:.0f} points of speed-up.",
    )


def _summaries(rows: Sequence[Row]) -> Iterator[Point]:
    for source in _SOURCES:
        errors = [row.error_points(source) for row in rows]
        sizes = [abs(error.value) for error in errors]
        sure = sum(error.low >= -_TARGET_POINTS and error.high <= _TARGET_POINTS for error in errors)
        yield Point(
            f"From {source},",
            f"the projection was off by {sum(sizes) / len(sizes):.1f} points on average, and by {max(sizes):.1f} at "
            f"most. It was within {_TARGET_POINTS} in {sum(size <= _TARGET_POINTS for size in sizes)} of {len(sizes)} "
            f"rows, and with its whole interval in {sure}.",
        )


def _table(rows: Sequence[Row]) -> Table:
    names = [
        Column("setting", "Setting"),
        Column("set", "Set"),
        words.TEMPERATURE,
        words.PAIRS,
        Column("measured", "Measured", words.TIMES),
    ]
    cells = [[*row.place, len(row.cell.matches), row.cell.speedup] for row in rows]
    for source in _SOURCES:
        names += [
            Column(source, f"From {source}", words.TIMES),
            Column(f"{source}, error", f"Error from {source}, points", "{:+.1f}"),
        ]
        for row, own in zip(rows, cells, strict=True):
            own += [Estimate.of(row.projected[source]), row.error_points(source)]
    return Table("projection", "Projected against measured", names, cells)


def _draw(rows: Sequence[Row], figure: Figure) -> None:
    axes = figure.subplots()
    series = {f"Projected from {s}": [Estimate.of(row.projected[s]) for row in rows] for s in _SOURCES}
    series["Measured"] = [row.cell.speedup for row in rows]
    for index, (label, colour) in enumerate(zip(series, ("#D55E00", "#0072B2", "black"), strict=True)):
        places = [place + 0.2 * (index - 1) for place in range(len(rows))]
        axes.hlines(places, [e.low for e in series[label]], [e.high for e in series[label]], color=colour)
        axes.plot([estimate.value for estimate in series[label]], places, "o", color=colour, label=label)
    axes.axvline(1, color=style.GUIDE, linewidth=1)
    axes.set_yticks(range(len(rows)), ["{}\n{}, T = {:g}".format(*row.place) for row in rows], fontsize=8)
    axes.set(xlabel="Speed-up over the plain server, ×", ylim=(len(rows) - 0.5, -0.5))
    style.legend_below(figure, 3)


def publish(rig: Rig, name: str, run: Run, rows: Sequence[Row]) -> None:
    """`run` is the one that measured the rows."""
    flags = dict.fromkeys(parse_rule(row.rule).flags for row in rows)
    question = "Did the server give the speed-up that replay projected?"
    first: list[Element] = [Heading(question, 1), _verdict(rows), *_summaries(rows), *findings(run).holds_for]
    first += ["The servers that speculated had these flags:", Code("\n".join(flags))]
    plot = Plot("projection", question, partial(_draw, rows), (8, 1.6 + 0.6 * len(rows)))
    rest = f"The report {run.name}, beside this one, has the measurement in full, with its warnings."
    write_report([*first, plot, _table(rows), _METHOD, rest], folder := rig.out / "reports" / name)
    terminal.show(first)
    print(f"\nReport: {folder / 'index.html'}")
