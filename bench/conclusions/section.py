"""goinfer's conclusions beside this run's figures."""

from bench.conclusions import analyse
from bench.experiments.speculation import wording
from bench.render import words
from bench.render.document import Column, Element, Findings, Heading, Table
from bench.render.tables import tabulate
from bench.runs.run import Run
from bench.stats.estimates import Row, find, table_of

_PUBLISHED = (
    (
        "Vocabulary sets the sampler's cost, and the step sets its share",
        "457 µs at 32,064. At 151,936: 1,009 µs (18.2%) on a 1.5B model, and 1,102 µs (7.5%) on a 7B",
    ),
    ("It pays at low temperature and loses at chat temperatures", "Crossovers on prose: 0.37, and below 0.2"),
    ("It can lose more than it can win", "phi3-mini on filler: 1.1% won, up to 6.8% lost"),
    ("Filler prompts overstate it", "Crossover about 0.95 on filler and 0.37 on prose"),
    ("Guessing only up to T = 0.2 suits every model", "The limit that goinfer ships"),
)
# For each quantity that is evidence: its format, and what follows it.
_EVIDENCE = {
    "sampler_microseconds": ("{:,.0f}", "µs at a vocabulary of {vocabulary:,}"),
    "sampler_share": (words.PERCENT, "of a token on {model}"),
    "speedup": (words.TIMES, "at T = {temperature:g}"),
    "best_win": (words.PERCENT, "won at best"),
    "worst_loss": (words.PERCENT, "lost at worst"),
    "crossover": (words.RATE, "on {prompt_set}"),
    "gate_shortfall": (words.PERCENT, "lost to that limit at worst, at T = {temperature:g}"),
}


def _figure(row: Row) -> str:
    pattern, words_after = _EVIDENCE[row.quantity]
    return f"{row.estimate.show(pattern)} {words_after.format_map(vars(row) | {'model': words.short(row.model)})}"


def findings(run: Run) -> Findings:
    if not (rows := sorted(find(analyse.estimates(run), "conclusion"), key=lambda row: row.number)):
        return Findings()
    conclusion = Column("conclusion", "Conclusion", read=lambda row: _PUBLISHED[row.number - 1][0])
    here = Column("here", "Here", read=lambda row: "; ".join(map(_figure, row.found)))
    details: list[Element] = [
        Heading("The original's five conclusions"),
        "Optimistic forward comes from the Go engine goinfer (townsendmerino/goinfer), which steps on a GPU and "
        "samples on the host. Its conclusions are judged here by rules fixed beforehand, on the closest "
        "configuration: one guess, a plain PyTorch sampler with temperature only, and wrong steps left to finish. "
        "goinfer also backs off when its hit rate drops, so its losses are smaller than those here.",
        Table("published", "What goinfer found", [conclusion, Column("published", "Published")], _PUBLISHED),
        tabulate("conclusions", "Do they hold here?", table_of(rows), [conclusion, wording.MODEL, here, words.VERDICT]),
    ]
    return Findings(details=details)
