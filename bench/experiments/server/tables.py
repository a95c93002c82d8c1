"""What servers are and how they did, as tables and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

from bench.engines import engine_named
from bench.experiments.server.paired import Figures
from bench.experiments.server.race import RaceCell
from bench.experiments.server.spec import Race
from bench.render import words
from bench.render.document import Column, Table
from bench.runs.run import grouped
from bench.stats.bootstrap import Estimate

_FLAWS = {"fails": "some failed", "loops": "it loops", "length": "other lengths"}
PLACE = [words.PROMPT_SET, words.TEMPERATURE, Column("concurrency", "Concurrency")]
TIMINGS_KEY = (
    "p95 is the 95th percentile of requests' time per token. First and Whole are the median times to the first token "
    "and to the last. Tokens/s is for all streams together, with reading the prompts. Accepted is the server's own "
    "count, of the tokens drafted. A dash under T means each request's own settings."
)


def place(cell: RaceCell) -> list[Any]:
    return [cell.prompt_set, cell.temperature, cell.concurrency]


def servers(study: Race) -> Table:
    rows = [
        [s.title, s.name, engine_named(s.engine).label, s.version, s.model, s.drafter or "not known", s.slots]
        for s in study.servers
    ]
    names = [
        Column("label", "Name"),
        Column("server", "Server"),
        Column("engine", "Engine"),
        Column("version", "Version"),
        words.MODEL,
        Column("drafter", "Drafter"),
        Column("slots", "Slots"),
    ]
    return Table("servers", "The servers, as they describe themselves", names, rows)


def _in_brief(cell: RaceCell) -> str:
    if cell.outcome == "failed":
        return "failed"
    notes = [*(_FLAWS[flaw.kind] for flaw in cell.flaws), *["flattered"] * cell.is_flattered]
    if cell.verdict == "loses" != cell.gain.verdict:
        notes.append("though not by the token")
    return f"{words.times(cell.speedup)} {', '.join([cell.verdict, *notes])}"


def verdicts(number: int, own: Sequence[RaceCell]) -> Table:
    """Temperature by concurrency, for one candidate on one set."""
    loads, rows = sorted({cell.concurrency for cell in own}), []
    for temperature, row in grouped(own, lambda cell: cell.temperature).items():
        said = {cell.concurrency: _in_brief(cell) for cell in row}
        rows.append([temperature, *map(said.get, loads)])
    names = [words.TEMPERATURE, *(Column(f"concurrency_{load}", f"Concurrency {load}") for load in loads)]
    return Table(f"server-verdicts-{number}", f"{own[0].server.title} on {own[0].prompt_set}", names, rows)


def timings(number: int, title: str, own: Sequence[RaceCell], of_baseline: bool = False) -> Table:
    rows = []
    for cell in own:
        its = cell.baseline if of_baseline else cell.ours
        drafts = None if its.drafted is None else f"{its.accepted} of {its.drafted}"
        times = its.token_ms[0], its.slow_token_ms, its.first_token_ms, its.request_ms
        rows.append([*place(cell), *times, its.tokens_per_second[0], drafts])
    names = [
        Column("set", "Set"),
        words.TEMPERATURE,
        Column("at_once", "At once"),
        Column("ms_token", "ms/token", "{:.1f}"),
        Column("p95", "p95", "{:.1f}"),
    ]
    names += [
        Column("first_ms", "First, ms", "{:,.0f}"),
        Column("whole_ms", "Whole, ms", "{:,.0f}"),
        Column("tokens_s", "Tokens/s", "{:,.1f}"),
        Column("accepted", "Accepted"),
    ]
    return Table(f"server-timings-{number}", title, names, rows)


def details(cells: Sequence[RaceCell]) -> Table:
    names = [
        Column("candidate", "Candidate"),
        *PLACE,
        words.SPEEDUP,
        Column("whole_request", "Whole request", words.TIMES),
        Column("throughput_ratio", "Throughput ratio", words.TIMES),
        words.PAIRS,
    ]
    names += [
        Column("dropped", "Dropped"),
        Column("repeated", "Repeated"),
        Column("noise_floor", "Noise floor", "±{:.1%}"),
        Column("streams_at_once", "Streams at once", "{:.1f}"),
    ]
    rows = [
        [
            *(c.server.title, *place(c), c.speedup, c.request_gain.speedup, c.throughput_speedup, len(c.matches)),
            *(c.dropped, c.repeats, c.gain.noise_floor, c.ours.streams_at_once),
        ]
        for c in cells
    ]
    return Table("server-cells", "Every speed-up, with its throughput and its noise", names, rows)


def by_kind(number: int, cells: Sequence[RaceCell]) -> Table:
    """For one candidate on one set, with a column for each load."""
    found = {(by, value, c.concurrency): (size, own) for c in cells for by, value, size, own in c.by_kind()}
    loads, rows = [cell.concurrency for cell in cells], []
    for kind in sorted({key[:2] for key in found}):
        sizes, speedups = zip(*(found.get((*kind, load), (0, None)) for load in loads), strict=True)
        rows.append([*kind, sum(sizes), *speedups])
    names = [Column("by", "By"), Column("value", "Value"), Column("requests", "Requests")]
    names += [Column(f"concurrency_{load}", f"Concurrency {load}", words.TIMES) for load in loads]
    return Table(
        f"server-kinds-{number}", f"By kind of request, from timing alone: {cells[0].server.title}", names, rows
    )


def figures_as_data(figures: Figures) -> dict[str, Any]:
    return {
        "token_ms": Estimate.of(figures.token_ms),
        "token_ms_p95": figures.slow_token_ms,
        "first_token_ms": figures.first_token_ms,
        "request_ms": figures.request_ms,
        "tokens_per_second": Estimate.of(figures.tokens_per_second),
        "streams_at_once": figures.streams_at_once,
        "answer_tokens": figures.answer_tokens,
        "drafted": figures.drafted,
        "accepted": figures.accepted,
    }


def cell_as_data(cell: RaceCell, compared: bool) -> dict[str, Any]:
    where = {"prompt_set": cell.prompt_set, "temperature": cell.temperature, "concurrency": cell.concurrency}
    own = {"pairs": len(cell.matches), "dropped": cell.dropped, "repeats": cell.repeats}
    if not cell.matches:
        unknown = Estimate(math.nan, -math.inf, math.inf)
        figures = {"speedup": unknown, "verdict": "failed", "throughput_speedup": unknown, "flattered": False}
        return {"candidate": cell.server.name} | where | figures | own
    own |= figures_as_data(cell.ours)
    if not compared:
        return where | own
    return {
        "candidate": cell.server.name,
        **where,
        "speedup": cell.speedup,
        "verdict": cell.outcome,
        "throughput_speedup": cell.throughput_speedup,
        "request_speedup": cell.request_gain.speedup,
        "breakdown": [dict(zip(("by", "value", "requests", "speedup"), own, strict=True)) for own in cell.by_kind()],
        "noise_floor": cell.gain.noise_floor,
        "flattered": cell.is_flattered,
        **own,
        "baseline": figures_as_data(cell.baseline),
    }
