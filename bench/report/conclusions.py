"""The section that sets goinfer's five conclusions beside this run's figures."""

from bench.experiments.share import analyse as share
from bench.experiments.speculation import wording
from bench.experiments.speculation.analyse import Curve, panels
from bench.prompts.catalogue import FILLERS
from bench.render import words
from bench.render.document import Column, Element, Heading, Table
from bench.report import conclusion_rules as rules
from bench.runs.run import Run
from bench.stats.bootstrap import Estimate, show_estimate
from bench.stats.estimates import Row, find

_PUBLISHED = (
    (
        "Vocabulary sets the sampler's cost, and the step sets its share",
        "457 µs at 32,064. At 151,936: 1,009 µs (18.2%) on a 1.5B model, and 1,102 µs (7.5%) on a 7B",
    ),
    ("It pays at low temperature and loses at chat temperatures", "Crossovers on prose: 0.37, and below 0.2"),
    ("The payoff is lopsided", "phi3-mini on filler: 1.1% won, up to 6.8% lost"),
    ("Filler flatters it", "Crossover about 0.95 on filler and 0.37 on prose"),
    ("Guessing only up to T = 0.2 suits every model", "The limit that goinfer ships"),
)

Judged = tuple[str, str] | None  # our figure and the ruling, where it was measured


def _cost(run: Run, model: str) -> Judged:
    sizes = {name: facts.weight_bytes for name, facts in run.conditions.models.items()}
    times, shares = (
        find(share.estimates(run), name, concurrency=1) for name in ("sampler_microseconds", "sampler_share")
    )
    costs = [Row(**vars(a), microseconds=a.samples, share=b.samples) for a, b in zip(times, shares, strict=True)]
    found = rules.vocabulary_sets_cost(costs, model, sizes)
    if not found.by_vocabulary:
        return None
    ends = {cost.vocabulary: cost for cost in (found.by_vocabulary[0], found.by_vocabulary[-1])}
    text = words.listed([f"{cost.microseconds[0]:,.0f} µs at {size:,}" for size, cost in ends.items()])
    if found.by_model:
        told = [f"{c.microseconds[0]:,.0f} µs ({c.share[0]:.1%}) on {words.short(c.model)}" for c in found.by_model]
        text += f". At {found.by_model[0].vocabulary:,}: {words.listed(told)}"
    return text, found.ruling


def _temperatures(prose: Curve) -> Judged:
    low = [rung for rung in prose.rungs if rung.temperature <= rules.FIXED_GATE]
    shown = [max(low, key=lambda rung: rung.speedup.low, default=None), rules.warmest_up_to(prose, 0.7), prose.at(1.0)]
    parts = dict.fromkeys(f"{words.times(rung.speedup)} at T = {rung.temperature:g}" for rung in shown if rung)
    return ("; ".join(parts), rules.pays_low_loses_high(prose)) if parts else None


def _payoff(prose: Curve) -> Judged:
    found = rules.payoff_is_lopsided(prose)
    if found is None:
        return None
    win, loss = (show_estimate(estimate, words.PERCENT) for estimate in found[1:])
    return f"On prose: {win} won, up to {loss} lost", found[0]


def _filler(filler: Curve, prose: Curve) -> Judged:
    text = f"On {filler.prompt_set}: {wording.crossover(filler)}. On prose: {wording.crossover(prose)}"
    return text, rules.filler_flatters(filler, prose)


def gives_away(curve: Curve) -> str:
    """What the fixed gate loses at its worst rung."""
    rung, shortfall = max(rules.given_away(curve), key=lambda found: found[1].value)
    if shortfall.value <= 0:
        return "nothing at any temperature"
    points = Estimate(100 * shortfall.value, 100 * max(shortfall.low, 0), 100 * shortfall.high)
    return f"{show_estimate(points, '{:.1f}')} points at T = {rung.temperature:g}"


def judged(run: Run) -> list[tuple[int, str, str, str]]:
    """Each conclusion's number, a model, our figure and the ruling."""
    found = [(1, words.short(model), _cost(run, model)) for model in run.conditions.models]
    for curves in panels(run):
        by_set = {curve.prompt_set: curve for curve in curves if rules.is_headline(curve)}
        if prose := by_set.get("prose"):
            own = [(2, _temperatures(prose)), (3, _payoff(prose))]
            own += [(4, _filler(by_set[name], prose)) for name in FILLERS if name in by_set]
            own.append((5, (f"It gives away {gives_away(prose)}", rules.gate_suits(prose))))
            found += [(number, wording.model(prose), ours) for number, ours in own]
    return sorted(((number, model, *ours) for number, model, ours in found if ours), key=lambda row: row[0])


def section(run: Run) -> list[Element]:
    rows = [[_PUBLISHED[number - 1][0], *ours] for number, *ours in judged(run)]
    if not rows:
        return []
    baseline = "plain decoding" if run.gpu else "the reserved baseline"
    return [
        Heading("The original's five conclusions"),
        "Optimistic forward comes from the Go engine goinfer (townsendmerino/goinfer), which steps on a GPU and "
        "samples on the host. Its conclusions are judged here by rules fixed beforehand, on the closest "
        f"configuration: reference with temperature only, waiting on a miss, against {baseline}. goinfer "
        "also backs off when its hit rate drops, so its losses are smaller than those here.",
        Table(
            "published",
            "What goinfer found",
            [Column("conclusion", "Conclusion"), Column("published", "Published")],
            _PUBLISHED,
        ),
        Table(
            "conclusions",
            "Do they hold here, model by model?",
            [Column("conclusion", "Conclusion"), words.MODEL, Column("here", "Here"), words.VERDICT],
            rows,
        ),
    ]
