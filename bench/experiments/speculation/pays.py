"""Does speculative decoding pay at my temperature? The case that is quoted is fixed beforehand, and is not the best."""

import math
from collections.abc import Iterable, Iterator

import pandas as pd

from bench.experiments.speculation import wording
from bench.experiments.speculation.spec import GPU_BASELINE
from bench.render import words
from bench.render.charts import Panel, chart
from bench.render.document import Column, Element, Heading, Headline, Point, Table
from bench.render.tables import tabulate, without_empty_columns
from bench.runs.run import Run, grouped
from bench.stats.crossover import Crossover
from bench.stats.estimates import Row, find, groups, keys_of, rows_of, select, table_of
from bench.stats.verdict import WORTH_HAVING, last_win, lasting_loss

_LEADS = {"pays": "Yes", "loses": "No", "unresolved": "Too close to call"}
_FEW_ANSWERS = 5
_OPTIMISTIC_FORWARD = (
    "Optimistic forward starts the model's next step on a guess, the likeliest token, while the sampler is still "
    "choosing. A right guess hides the sampler's time, and a wrong one wastes a step. Right guesses get rarer as the "
    "temperature rises, so above some temperature, its crossover, it stops paying."
)
WHEN_WORTH_IT = (
    "is worth having only for a slow sampler that must stay on the CPU, such as a grammar or Python code. A fast "
    "sampler leaves nothing to hide, and then it never pays."
)


def with_the_same_keys(estimates: pd.DataFrame, quantity: str, row: Row) -> list[Row]:
    """The rows of `quantity` for the same strategy, model and prompt set as `row`."""
    return find(estimates, quantity, **{key: value for key, value in keys_of(row).items() if key != "temperature"})


def on_the_quoted_set(run: Run, rows: list[Row]) -> list[Row]:
    """The user's own prompts, or else `chat`, or else the last realistic set. Synthetic ones decide nothing."""
    names = [row.prompt_set for row in rows if run.is_realistic(row.prompt_set)]
    best = max(reversed(names), key=lambda name: (run.sets[name].origin == "file", name == "chat"), default=None)
    return [row for row in rows if row.prompt_set == best]


def at_the_usual_temperature(speedups: Iterable[Row]) -> Row:
    return min(speedups, key=lambda row: abs(row.temperature - words.USUAL_TEMPERATURE))


def outcome(crossover: Row) -> str:
    """What the strategy does, as in "stops paying at T = 0.23 (0.21 to 0.25)"."""
    found: Crossover = crossover.found
    if found.outcome == "unresolved":
        return "shows no clear crossover"
    if found.outcome in ("never pays", "pays throughout"):
        pays = "never pays" if found.outcome == "never pays" else "pays at every temperature"
        return f"{pays} from T = {found.swept[0]:g} to {found.swept[1]:g}"
    where = f"T = {found.show()}" if math.isfinite(found.value) else f"a temperature {found.show()}"
    return f"stops paying at {where}" + (", if it pays at all" if found.low == 0 else "")


def answer(speedup: Row, more: str = "") -> Point:
    at, load = f"at temperature {speedup.temperature:g}:", speedup.concurrency
    where = f"on {wording.model(speedup)} with {speedup.prompt_set} prompts" + (f", {load} at once" if load > 1 else "")
    if speedup.warning == "loops":
        return Point(
            f"No figure {at}", f"{where}, many answers repeat themselves, and any guess wins on those.", "loops"
        )
    name = wording.strategy(speedup) if speedup.strategy == "optimistic" else wording.traits(speedup).explained
    figure = f"{words.times(speedup.estimate)} the speed of plain decoding"
    text = f"{name or wording.strategy(speedup)} runs at {figure}, {where}."
    if speedup.reason == "within_noise":
        text += f" But plain decoding, timed twice, differed from itself by about ±{speedup.noise_floor:.1%}."
    elif speedup.reason == "chance":
        text += " But among this many comparisons, that could be chance."
    if speedup.strategy != "optimistic" and 0 < speedup.pairs < _FEW_ANSWERS:
        more += f" It was timed on only {words.counted(speedup.pairs, 'answer')}, so take it as a first look."
    return Point(f"{_LEADS[speedup.verdict]} {at}", text + more, speedup.verdict)


def _is_off(advice: list[Row]) -> bool:
    return all(row.value is None and row.verdict != "unresolved" for row in advice)


def _leave_off(advice: Iterable[Row]) -> Iterator[str]:
    """Models with the same strategies to leave off share a sentence."""
    by_model = {model: tuple(map(wording.strategy, rows)) for model, rows in grouped(advice, wording.model).items()}
    for names, models in grouped(by_model, by_model.__getitem__).items():
        yield f"On {words.listed(models)}, leave {words.listed(names)} off."


def _action(estimates: pd.DataFrame, advice: list[Row]) -> str:
    """For one strategy that isn't ruled out on one model, from its advice on each prompt set."""
    model, name = wording.model(advice[0]), wording.strategy(advice[0])
    if not (paying := [row for row in advice if row.value is not None]):
        unresolved = next(row for row in advice if row.verdict == "unresolved")
        return f"On {model}, {name} is not advised yet. {unresolved.found.reasons[0]}"
    parts, limits = [], []
    for row in paying:
        # It surely pays up to the lower bound of its crossover, which may lie past the last temperature that did.
        bounds = [found.low for found in with_the_same_keys(estimates, "crossover", row) if math.isfinite(found.low)]
        limits.append(max([row.value, *(round(low, 2) for low in bounds if row.strategy == "optimistic")]))
        is_swept = len(with_the_same_keys(estimates, "speedup", row)) > 1
        parts.append(f"on {row.prompt_set} prompts {'at least up to' if is_swept else 'at'} T = {limits[-1]:g}")
    first = paying[0]
    python = wording.traits(first).as_python(min(limits), first.draft_model, first.guesses or 1)
    action = f"switch on {name}, which pays {words.listed(parts)}. In this library, pass {python} as the strategy."
    if first.strategy != "optimistic":
        return f"On {model}, {action}"
    place = {GPU_BASELINE: " on the host", "reserved": ", and it has a CPU core to itself"}.get(first.baseline, "")
    return (
        f"On {model}, a faster sampler saves more than optimistic forward. If you must keep this one{place}, {action}"
    )


def _actions(estimates: pd.DataFrame, by_strategy: list[list[Row]]) -> list[str]:
    actions = [_action(estimates, advice) for advice in by_strategy if not _is_off(advice)]
    return [*actions, *_leave_off(advice[0] for advice in by_strategy if _is_off(advice))]


def main_configuration(estimates: pd.DataFrame) -> pd.DataFrame:
    """Optimistic forward's rows, with each model's first kind of miss and baseline."""
    rows: list[Row] = []
    timed = select(estimates, on_miss=["wait", "cancel"], check=None)
    for of_the_model in groups(timed, "model", "vocabulary").values():
        design = "on_miss", "baseline", "sampler", "filters"
        rows += rows_of(next(iter(groups(of_the_model, *design).values())))
    return table_of(rows)


def best_guesses(run: Run, optimistic: pd.DataFrame) -> dict[tuple[str, int], int]:
    """For each model and vocabulary: the number of guesses that surely pays up to the highest temperature.

    Where no crossover tells them apart, it is the one with the highest lower bound on its speed-up.
    """
    best = {}
    for place, rows in groups(select(optimistic, "advice"), "model", "vocabulary").items():

        def merit(advice: Row) -> tuple[float, float]:
            crossovers = [row.low for row in with_the_same_keys(optimistic, "crossover", advice)]
            speedup = at_the_usual_temperature(with_the_same_keys(optimistic, "speedup", advice))
            return max(crossovers, default=0), speedup.low

        best[place] = max(on_the_quoted_set(run, rows_of(rows)) or rows_of(rows), key=merit).guesses
    return best


def _crossovers_table(crossovers: list[Row]) -> Table:
    sets = list(dict.fromkeys(row.prompt_set for row in crossovers))
    named = [wording.MODEL, wording.GUESSES]
    lines = [
        [*(column.of(rows[0]) for column in named), *map({row.prompt_set: row.estimate for row in rows}.get, sets)]
        for rows in grouped(crossovers, lambda row: (row.model, row.vocabulary, row.guesses)).values()
    ]
    columns = [*named, *(Column(f"on_{name}", f"On {name}", words.RATE) for name in sets)]
    return Table("model-crossovers", "The temperature at which optimistic forward stops paying", columns, lines)


def _by_guesses(optimistic: pd.DataFrame) -> Iterator[Element]:
    """Its crossovers, and where some lie beyond the sweep, its speed-ups."""
    places = groups(optimistic, "model", "vocabulary", "prompt_set").values()
    rows = [row for place in places if len(groups(select(place, "advice"), "guesses")) > 1 for row in rows_of(place)]
    tried = table_of(sorted(rows, key=lambda row: row.guesses))
    crossovers = find(tried, "crossover")
    for row in crossovers:  # these rows are copies
        if row.verdict == "never pays":
            row.value = row.low = row.high = 0.0
    height = Column("crossover", "Crossover (0 = never pays)", words.RATE)
    axes = Column("guesses", "Guesses in each step"), height
    panels = [
        Panel(wording.model(rows_of(points)[0]), points, *axes, [words.PROMPT_SET], log_x=True)
        for points in groups(table_of(crossovers), "model", "vocabulary").values()
    ]
    yield from chart("guesses", "Where optimistic forward stops paying, by the number of guesses", panels)
    if rows and not (crossovers and all(math.isfinite(row.value) for row in crossovers)):
        shown = select(tried, temperature=at_the_usual_temperature(find(tried, "speedup")).temperature)
        columns = [words.PROMPT_SET, wording.GUESSES, words.TEMPERATURE, words.SPEEDUP, words.VERDICT]
        columns.append(Column("speedup_over_one_guess", "Over one guess", words.TIMES))
        yield without_empty_columns(tabulate("guesses", "Speed-up by the number of guesses", shown, columns))


def _optimistic_forward(optimistic: pd.DataFrame, best: dict[tuple[str, int], int]) -> Iterator[Element]:
    """The original's one guess, and the best number beside it."""
    if not best:
        return
    shown = table_of(row for row in rows_of(optimistic) if row.guesses in (1, best.get((row.model, row.vocabulary))))
    crossovers = find(optimistic if len(best) == 1 else shown, "crossover")
    order = [*best]
    crossovers.sort(key=lambda row: (order.index((row.model, row.vocabulary)), row.guesses))
    yield from (Heading("Optimistic forward", 3), _OPTIMISTIC_FORWARD)
    yield _crossovers_table(crossovers)
    may_never_pay = " An interval from 0.00 means that it may never pay." if any(r.low == 0 for r in crossovers) else ""
    yield wording.setting(find(optimistic, "advice")[0]) + may_never_pay
    does_cross = any(row.verdict != "never pays" for row in crossovers)
    hit = min((row.value for row in find(optimistic, "hit_cost")), default=0)
    if hit > WORTH_HAVING and not does_cross:
        yield f"Here its overhead outweighs what it hides: even with a right guess, a token took {hit:.2f}× as long."
    title = "Where optimistic forward stops paying" if does_cross else "The speed-up of optimistic forward"
    yield from chart("crossover", title, wording.speedup_panels(shown if crossovers else optimistic))
    if find(shown, "speedup", warning="loops"):
        yield (
            "A point marked × includes answers that repeat themselves, which is how padded prompts mislead. Points "
            "for real prompts leave such answers out."
        )
    if len(groups(optimistic, "guesses")) > 1:
        yield "Optimistic forward can also try several guesses at once. It then hits more often, but steps are slower."
        yield from _by_guesses(optimistic)
    yield f"Optimistic forward {WHEN_WORTH_IT}"


def _drafts(drafts: pd.DataFrame) -> Iterator[Element]:
    figure = Column(
        "speedup", "Speed-up", words.TIMES, read=lambda row: None if row.warning == "loops" else row.estimate
    )
    verdict = Column(
        "verdict", "Verdict", read=lambda row: "many answers loop" if row.warning == "loops" else row.verdict
    )
    columns = [wording.STRATEGY, wording.MODEL, words.PROMPT_SET, words.TEMPERATURE, figure, verdict]
    yield tabulate("drafts", "Drafts against plain decoding", select(drafts, "speedup"), columns)
    if not select(drafts, "crossover").empty:
        names = dict.fromkeys(map(wording.strategy, rows_of(drafts)))
        yield from chart("drafts", f"The speed-up of {words.listed([*names])}", wording.speedup_panels(drafts))


def by_temperature(run: Run, estimates: pd.DataFrame, drafts: pd.DataFrame) -> list[Headline]:
    optimistic = main_configuration(estimates)
    best = best_guesses(run, optimistic)
    guessing = [
        row for row in find(optimistic, "advice", resized=False) if row.guesses == best[row.model, row.vocabulary]
    ]
    drafting = [row for row in find(drafts, "advice") if run.is_realistic(row.prompt_set)]
    on_drafts = [*grouped(drafting, lambda row: (row.model, row.strategy)).values()]
    on_guesses = [*grouped(on_the_quoted_set(run, guessing), lambda row: row.model).values()]
    shown = [*_drafts(drafts), *_optimistic_forward(optimistic, best)]
    if on_drafts and on_guesses:  # drafts lead, and the advice on optimistic forward follows its explanation
        shown.append(Point("What to do about it:", " ".join(_actions(estimates, on_guesses))))
    if not (by_strategy := on_drafts or on_guesses):
        return unanswered(shown) if best or not drafts.empty else []
    quoted = on_the_quoted_set(run, by_strategy[0])[0]
    more = "".join(f" It {outcome(row)}." for row in with_the_same_keys(estimates, "crossover", quoted))
    speedup = at_the_usual_temperature(with_the_same_keys(estimates, "speedup", quoted))
    return [Headline(words.SPECULATION_QUESTION, answer(speedup, more), _actions(estimates, by_strategy), shown)]


def unanswered(shown: Iterable[Element]) -> list[Headline]:
    why = Point(
        "These prompts can't tell.", "They look synthetic, and any speculation wins on repeated text.", "synthetic"
    )
    return [Headline(words.SPECULATION_QUESTION, why, ["Run it again on prompts from real traffic."], [*shown])]


def _where_it_ends(speedups: list[Row]) -> str:
    verdicts = {row.concurrency: row.verdict for row in speedups}
    paying, losing = last_win(verdicts), lasting_loss(verdicts)
    if paying is None:
        return f"loses from a batch of {losing}" if losing else "shows no clear gain at any size"
    if paying == max(verdicts):
        return f"still pays with a batch of {paying}"
    return f"pays up to a batch of {paying}, and " + (f"loses from {losing}" if losing else "is unresolved above")


def by_batch(run: Run, estimates: pd.DataFrame) -> list[Headline]:
    lines = groups(select(estimates, "speedup"), "strategy", "prompt_set", "temperature").values()
    ordered = table_of(row for line in lines for row in rows_of(line))
    actions = [
        f"On {rows[0].prompt_set} at T = {rows[0].temperature:g}, {wording.strategy(rows[0])} {_where_it_ends(rows)}."
        for rows in map(rows_of, lines)
        if run.is_realistic(rows[0].prompt_set)
    ]
    load, temperature = Column("concurrency", "Requests decoded together"), Column("temperature", "T", "T = {:g}")
    panels = [
        Panel(
            wording.strategy(rows_of(rows)[0]),
            rows,
            load,
            wording.SPEEDUP_AXIS,
            [words.PROMPT_SET, temperature],
            1,
            log_x=True,
        )
        for rows in groups(ordered, "strategy").values()
    ]
    columns = [wording.STRATEGY, words.MODEL, words.PROMPT_SET, words.TEMPERATURE, words.BATCH, words.PAIRS]
    columns += [words.SPEEDUP, words.VERDICT]
    columns.append(
        Column("baseline_tokens_a_second", "Baseline, tokens a second", "{:.0f}", "baseline_tokens_per_second")
    )
    table = table_of([*rows_of(ordered), *find(estimates, "baseline_tokens_per_second")])
    shown: list[Element] = [
        "A batch shares each step, which uses up the idle arithmetic that drafts rely on. Drafts shorten as a wider "
        "step gets dearer, so their gain fades and rarely turns into a loss.",
        tabulate("batches", "Speed-up by batch size", table, columns),
        *chart("batches", "Speed-up by batch size", panels),
    ]
    real = on_the_quoted_set(run, rows_of(ordered))
    if not (real := [row for row in real if row.strategy != "plain"] or real):
        return unanswered(shown) if len(ordered) else []
    largest = [row for row in real if row.concurrency == max(other.concurrency for other in real)]
    return [Headline(words.SPECULATION_QUESTION, answer(at_the_usual_temperature(largest)), actions, shown)]
