"""What a drafter would have done along an answer, and what one that remembers knows at the start of a pair."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

import decoder
from bench.costs import StepCosts
from bench.engines.local.strategies import Arm
from bench.experiments.speculation.counts import replay_draft
from bench.experiments.speculation.projection import drafts_key, step_costs
from bench.experiments.speculation.spec import Timed
from bench.lab.records import DraftSteps, Text
from bench.runs.records import Study
from bench.runs.run import Run
from decoder import _harness

_USUAL_ACCEPTANCE = 0.7

Prompts = Sequence[list[int]]


def _by_a_model(text: Text, costs: StepCosts, relative: list[float]) -> list[float]:
    """Its real lengths follow its confidence, which isn't kept. One fixed length projects them well enough."""
    draft_cost = (costs.draft_step_seconds or 0) / costs.step_seconds
    length = _harness.best_length([_USUAL_ACCEPTANCE] * _harness.MAX_DRAFT, relative, draft_cost)[0]
    return [0.0] * length + [round(float(replay_draft(text.draft_acceptance, length).steps), 3)]


def _drafters(run: Run, like: Study[Any]) -> Iterator[tuple[str, Arm, StepCosts]]:
    """A timed study's own, or those of every timed study with a counted one's settings."""
    for study in [like] if isinstance(like, Timed) else run.planned(Timed):
        if (study.model, study.sampling, study.max_new_tokens) == (like.model, like.sampling, like.max_new_tokens):
            arms = [arm for arm in study.arms if arm.traits.drafts and not arm.traits.remembers]
            yield from ((drafts_key(study, arm.name), arm, costs) for costs in step_costs(run, study) for arm in arms)


def drafts_of(
    run: Run, study: Study[Any], model: decoder.Model, prompt: Sequence[int], answer: Sequence[int], text: Text
) -> dict[str, DraftSteps]:
    """For each timed arm that drafts under `study`'s settings. No clock is needed, once the costs are known."""
    found = {}
    for key, arm, costs in _drafters(run, study):
        relative = (costs.by_draft() / costs.step_seconds).tolist()
        if not arm.traits.needs_draft_model:
            lengths = _harness.drafts_along(arm.build(), prompt, answer, study.max_new_tokens, model.eos, relative)
            found[key] = DraftSteps(len(answer) - 1, np.bincount(lengths, minlength=1).tolist())
        elif text.draft_acceptance:
            found[key] = DraftSteps(len(answer) - 1, _by_a_model(text, costs, relative))
    return found


def added_up(members: Sequence[dict[str, DraftSteps]]) -> dict[str, DraftSteps]:
    """A batch's, from those of its answers."""
    return {
        key: DraftSteps(
            sum(member[key].tokens for member in members),
            [sum(steps) for steps in zip_longest(*(member[key].by_draft for member in members), fillvalue=0)],
        )
        for key in members[0]
    }


def drafter_after(
    arm: Arm,
    earlier: Sequence[int],
    prompts_of: Callable[[int], Prompts],
    answers_of: Callable[[int], Prompts],
    pair: int,
) -> Any:
    """It has seen the `earlier` pairs' answers, but starts again rather than meet a prompt a second time.

    That follows from the stored pairs alone, so it is the same when a block is repeated or a run is resumed.
    """
    known: list[int] = []
    answered: set[tuple[int, ...]] = set()
    for number in (*earlier, pair):
        coming = {tuple(prompt) for prompt in prompts_of(number)}
        if answered & coming:
            known, answered = [], set()
        known.append(number)
        answered |= coming
    drafter = arm.build()
    for number in known[:-1]:
        for prompt, answer in zip(prompts_of(number), answers_of(number), strict=True):
            _harness.teach(drafter, prompt, answer)
    return drafter
