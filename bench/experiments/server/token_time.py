"""The answer to "What does my sampler cost?" for a server, from the rows of `sampling_costs`."""

import pandas as pd

from bench.engines import engine_named
from bench.engines.filters import GIVEN_SETTINGS
from bench.engines.records import Server
from bench.experiments.server.leaving_out import HOST_SAMPLER, SCHEMA
from bench.experiments.server.spec import GREEDY
from bench.experiments.server.speedups import Figures, conditions
from bench.experiments.server.tables import CONCURRENCY, table
from bench.render import words
from bench.render.charts import Panel, chart
from bench.render.document import Column, Element, Headline, Point
from bench.runs.run import grouped
from bench.stats.estimates import select

_MOST_NAMED = 3
_TOO_WIDE = 0.15  # of a token. An upper bound above this is no reassurance
_SHORT_ANSWERS = (
    "A cost is the time saved by leaving a setting out, or by moving the sampler from the host to the model's device. "
    "Below zero, that saved nothing. Each was timed on other short answers, so don't compare times between tables."
)
_NOTE = Column("note", "Note", read=lambda row: None if row.verdict == "measured" else "no clear cost")
_STEP_AND_SAMPLER = [
    Column("model_step_ms", "Model's step, ms", "{:.1f}"),
    Column("host_sampler_ms", "Sampler on the host, ms", "{:.2f}"),
    Column("host_sampler_share", "Sampler's share", "{:.0%}"),
]
_GRAMMAR = [
    Column("constrained_token_ms", "Whole token, ms", "{:.1f}"),
    Column("grammar_ms", "Grammar, ms", "{:.2f}"),
    Column("grammar_share", "Grammar's share", "{:.0%}"),
]
_PARTS = {
    "server-token-time": ("Where a token's time goes", _STEP_AND_SAMPLER),
    "server-grammar-time": ("Where a token's time goes under a JSON schema or grammar", _GRAMMAR),
}


def _name(cost: Figures) -> str:
    setting = str(cost["setting_share"].setting)
    return "your sampling settings" if setting == GIVEN_SETTINGS else setting


def _share_of_a_token(cost: Figures) -> str:
    share = cost["setting_share"]
    return f"{share.estimate.show('{:.0%}')} of a token at concurrency {share.concurrency}"


def _upper_bound(costs: list[Figures]) -> str:
    most = max(cost["setting_share"].high for cost in costs)
    return _name(costs[0]) + (f" (at most {most:.0%} of a token)" if 0 < most < 1 else "")


def _answer(costs: list[Figures]) -> Point:
    """Each setting at the load where its share is largest, the largest first."""
    ranked = sorted(filter(_is_clear, costs), key=lambda cost: -cost["setting_share"].value)
    clear = {name: at_loads[0] for name, at_loads in grouped(ranked, _name).items()}
    bounds = [_upper_bound(at_loads) for name, at_loads in grouped(costs, _name).items() if name not in clear]
    unclear = [f"No clear cost was found for {words.listed(bounds)}."] if bounds else []
    if not clear:
        is_too_wide = any(not cost["setting_share"].high < _TOO_WIDE for cost in costs)
        return Point("Too noisy to tell." if is_too_wide else "No large cost.", unclear[0], "unresolved")
    largest, *others = [*clear.values()][:_MOST_NAMED]
    before, after = largest["token_ms_without"].value, largest["token_ms_with"].value
    sentences = [f"A token takes {after:.1f} ms with it, and {before:.1f} ms without."]
    sentences += [f"Next is {_name(cost)}, with {_share_of_a_token(cost)}." for cost in others]
    lead = f"The largest cost is {_name(largest)}: {_share_of_a_token(largest)}."
    return Point(lead, " ".join([*sentences, *unclear]), "measured")


def _is_clear(cost: Figures) -> bool:
    return bool(cost["setting_share"].verdict == "measured")


def _unmeasured(server: Server, costs: list[Figures]) -> list[str]:
    if HOST_SAMPLER in map(_name, costs):
        return []
    engine = engine_named(server.engine)
    why = "that needs a comparison with sampling on the GPU, which this run didn't make"
    if not engine.how_to_sample_on_device:
        why = f"{engine.label} can't switch its sampler for a single request"
    elif server.has_a_drafter:
        why = "a server that drafts may ignore the switch between host and device"
    return [f"Each setting was timed on and off. The sampler's whole time was not measured, because {why}."]


def _actions(server: Server, costs: list[Figures]) -> list[str]:
    clear, actions = {_name(cost) for cost in costs if _is_clear(cost)}, []
    if SCHEMA in clear:
        actions.append(
            "Send a schema or a grammar only with the requests that need one, and keep it simple. Its time can "
            "also delay the other requests in the same batch."
        )
    if HOST_SAMPLER in clear:
        actions.append(engine_named(server.engine).how_to_sample_on_device)
    if others := sorted(clear - {SCHEMA, HOST_SAMPLER}):
        actions.append(f"Check whether your requests need {words.listed(others)}.")
    return actions


def headline(estimates: pd.DataFrame, server: Server) -> list[Headline]:
    """It covers what the user's own requests use. There is none where nothing was timed."""
    every = conditions(estimates, "setting_share")
    costs = [c for c in every if c["setting_share"].baseline != GREEDY or c["setting_share"].setting == GIVEN_SETTINGS]
    if not costs:
        return []
    shown: list[Element] = [*_unmeasured(server, costs)]
    parts = [table(name, title, estimates, [CONCURRENCY, *columns, _NOTE]) for name, (title, columns) in _PARTS.items()]
    if parts := [part for part in parts if part.rows]:
        shown += [_SHORT_ANSWERS, *parts]
    shares = select(estimates, "setting_share", setting=[cost["setting_share"].setting for cost in costs])
    panel = Panel(
        "", shares, CONCURRENCY, Column("value", "Share of a token's time", "{:.0%}"), [Column("setting", "Setting")], 0
    )
    shown += chart("server-token-time", "What each part of sampling costs", [panel])
    return [Headline(words.SAMPLER_QUESTION, _answer(costs), _actions(server, costs), shown)]
