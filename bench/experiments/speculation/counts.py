"""What the counted answers show with no clock: how predictable they are, and whether one set stands in for another."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bench.engines.local.strategies import STRATEGIES, scored_drafters
from bench.experiments.speculation.spec import Counted, Timed
from bench.render import words
from bench.runs.measurements import measurements
from bench.runs.records import Study
from bench.runs.run import Run
from bench.stats.bootstrap import Bootstrap, Estimate, Samples
from bench.stats.estimates import Row, estimate, find, groups, keys_of, table_of
from bench.stats.stand_in import biases

DRAFT_LENGTH = 8  # at which prompt sets are compared
_RARE = 0.1  # hit rates under this are all alike to speculation
_LEAST_TOKENS = DRAFT_LENGTH + 2  # a shorter answer has no room for a whole draft


class DraftTotals(NamedTuple):
    """For one answer under drafts of a fixed length, or as arrays for several. The first token is the prefill's."""

    tokens: Any
    steps: Any
    drafted: Any
    accepted: Any


def replay_lookup(runs: Sequence[int], length: int) -> DraftTotals:
    place, steps, drafted, accepted = 1, 0, 0, 0
    while place < len(runs):
        draft = 0 if runs[place] < 0 else min(length, len(runs) - place - 1)
        taken = min(max(runs[place], 0), draft)
        place, steps, drafted, accepted = place + taken + 1, steps + 1, drafted + draft, accepted + taken
    return DraftTotals(len(runs) - 1, steps, drafted, accepted)


def replay_draft(chances: Sequence[float], length: int) -> DraftTotals:
    """Expected totals, where `chances[i]` is that of token i having been an accepted draft."""
    starts = np.zeros(len(chances) + 1)  # the chance that a step starts at each place
    starts[1] = 1
    steps = drafted = accepted = 0.0
    for place in range(1, len(chances)):
        draft, reached = min(length, len(chances) - place - 1), starts[place]
        steps, drafted = steps + reached, drafted + reached * draft
        for index in range(draft):
            starts[place + index + 1] += reached * (1 - chances[place + index])
            reached *= chances[place + index]
            accepted += reached
        starts[place + draft + 1] += reached
    return DraftTotals(len(chances) - 1, steps, drafted, accepted)


@dataclass(frozen=True)
class Answers:
    """To one prompt set at one temperature. A set's temperatures share a bootstrap, as they share their prompts."""

    rows: pd.DataFrame
    bootstrap: Bootstrap
    about: dict[str, Any]

    def ratio(self, above: ArrayLike, below: ArrayLike, most: float | None = None) -> Samples:
        return self.bootstrap.ratio(self.rows["unit"], above, below, most)

    def mean(self, values: ArrayLike, most: float = 1.0) -> Samples:
        """Weighted by each answer's length."""
        return self.ratio(np.multiply(values, self.rows["text_tokens"]), self.rows["text_tokens"], most)

    def hit_rate(self, guesses: int = 1) -> Samples:
        return self.mean([text.hit_rate_of(guesses) for text in self.rows["text"]])

    def replayed(self, strategy: str, length: int) -> DraftTotals:
        traits = STRATEGIES[strategy]
        replay = replay_draft if traits.needs_draft_model else replay_lookup
        return DraftTotals(*np.array([replay(scores, length) for scores in self.rows[f"text_{traits.scored_as}"]]).T)


def by_set_and_temperature(study: Study[Any], rows: pd.DataFrame, **keys: Any) -> Iterator[Answers]:
    about = {"model": study.model, "filters": words.filters(study.sampling), "max_new_tokens": study.max_new_tokens}
    for name in study.sets:
        of_the_set = rows[rows["prompt_set"] == name]
        bootstrap = Bootstrap(of_the_set["unit"], f"{study.name} {name}")
        for temperature, cell in sorted(groups(of_the_set, "temperature").items()):
            yield Answers(cell, bootstrap, about | keys | {"prompt_set": name, "temperature": temperature})


def _predictability(answers: Answers, drafters: Sequence[str], prefix: str = "") -> Iterator[Row]:
    def row(quantity: str, found: Any, **more: Any) -> Row:
        return estimate(prefix + quantity, found, "counted", answers=len(answers.rows), **answers.about, **more)

    yield row("hit_rate", answers.hit_rate())
    is_short = answers.rows["text_tokens"].median() < _LEAST_TOKENS
    for drafter in drafters:
        totals = answers.replayed(drafter, DRAFT_LENGTH)
        yield row(f"{drafter}_acceptance", answers.ratio(totals.accepted, totals.drafted, 1))
        samples, warning = answers.ratio(totals.tokens, totals.steps), "too_short" if is_short else None
        bounded = Estimate.of(samples).within(1, DRAFT_LENGTH + 1)
        yield row(f"{drafter}_tokens_per_step", bounded, samples=samples, warning=warning)
    for name in ("entropy_bits", "repetition", "copied"):
        yield row(name, float(answers.mean(answers.rows[f"text_{name}"], math.inf)[0]))


def _by_guesses(run: Run, cells: Sequence[Answers]) -> Iterator[Row]:
    """For each number of guesses that the run times or projects, if there are several."""
    numbers = {arm.guesses for study in run.studies for arm in study.decodes_with}
    numbers |= {number for study in run.planned(Counted) for number in study.guesses}
    for answers in cells if len(numbers) > 1 else ():
        for number in sorted(numbers):
            about = answers.about | {"guesses": number, "answers": len(answers.rows)}
            yield estimate("hit_rate_by_guesses", answers.hit_rate(number), "counted", **about)


def _by_category(cells: Sequence[Answers], drafters: Sequence[str]) -> Iterator[Row]:
    parts = [
        Answers(rows, Bootstrap(rows["unit"], name), answers.about | {"category": name})
        for answers in cells
        for name, rows in groups(answers.rows[answers.rows["category"].notna()], "category").items()
    ]
    for part in sorted(parts, key=lambda part: (part.about["prompt_set"], part.about["category"])):
        yield from _predictability(part, drafters, "category_")


def stand_ins(run: Run) -> tuple[str, list[str]]:
    """The real set, and those to judge against it. Unless the user named them, those are the synthetic ones."""
    studies: list[Study[Any]] = [*run.planned(Counted), *run.planned(Timed)]
    names = studies[0].sets if studies else ()
    if any(study.compares for study in run.planned(Counted)):
        return names[-1], [*names[:-1]]
    if not (realistic := [name for name in names if run.is_realistic(name)]):
        return "", []
    return "prose" if "prose" in realistic else realistic[-1], [name for name in names if name not in realistic]


def _biases(run: Run, counted: pd.DataFrame) -> Iterator[Row]:
    real, names = stand_ins(run)
    sets = [real, *names]
    strategies = {f"{name}_tokens_per_step": name for name in scored_drafters()}
    rows = [row for row in find(counted, "hit_rate", prompt_set=sets) if row.temperature > 0]
    rows += [row for quantity in strategies for row in find(counted, quantity, prompt_set=sets)]
    measured = {(row.quantity, row.prompt_set, row.temperature): row for row in rows}
    for bias in biases(table_of(rows), real, least=_RARE):
        ours, theirs = (measured[bias.measure, name, bias.temperature] for name in (bias.prompt_set, real))
        bias.strategy = strategies.get(bias.measure, "optimistic")
        gap = bias.estimate.within(1 / (DRAFT_LENGTH + 1), DRAFT_LENGTH + 1)
        if bias.measure == "hit_rate":
            gap = Estimate.of(ours.samples - theirs.samples)
        elif ours.warning or theirs.warning:
            gap, bias.verdict, bias.reason = Estimate(gap.value, -np.inf, np.inf), "unresolved", "too_short"
        yield bias
        yield estimate("gap", gap, "counted", verdict=bias.verdict, **keys_of(bias))


def counts(run: Run, study: Counted) -> Iterator[Row]:
    drafters = scored_drafters(bool(study.draft_model))
    cells = list(by_set_and_temperature(study, measurements(run, [study])))
    rows = [row for answers in cells for row in _predictability(answers, drafters)]
    yield from rows
    yield from _by_guesses(run, cells)
    yield from _by_category(cells, drafters)
    yield from _biases(run, table_of(rows))
