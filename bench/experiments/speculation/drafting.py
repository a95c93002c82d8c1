"""What each drafter would have done along an answer. No clock is needed, once the costs are known."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

import decoder
from bench.costs import StepCosts
from bench.engines.local.strategies import Strategy
from bench.experiments.speculation.counted.analyse import replay_draft
from bench.experiments.speculation.projection import drafts_key, step_costs_for
from bench.experiments.speculation.spec import Timed
from bench.lab.records import DraftSteps, Text
from bench.runs.records import Study
from bench.runs.run import Run
from decoder import _harness

_USUAL_ACCEPTANCE = 0.7


def _by_a_model(text: Text, costs: StepCosts, relative: list[float]) -> list[float]:
    """Its real lengths follow its confidence, which isn't kept. One fixed length projects them well enough."""
    draft_cost = (costs.draft_step_seconds or 0) / costs.step_seconds
    length = _harness.best_length([_USUAL_ACCEPTANCE] * _harness.MAX_DRAFT, relative, draft_cost)[0]
    return [0.0] * length + [round(float(replay_draft(text.draft_acceptance, length).steps), 3)]


def _drafters(run: Run, like: Study[Any]) -> Iterator[tuple[str, Strategy, StepCosts]]:
    for study in run.planned(Timed):
        is_alike = (study.model, study.sampling, study.max_new_tokens) == (
            like.model,
            like.sampling,
            like.max_new_tokens,
        )
        if (
            is_alike
            and (like.name == study.name or not isinstance(like, Timed))
            and (costs := step_costs_for(run, study))
        ):
            yield from (
                (drafts_key(study, arm.name), arm.traits, costs)
                for arm in study.arms
                if arm.traits.drafts and not arm.traits.remembers
            )


def drafts_of(
    run: Run, study: Study[Any], model: decoder.Model, prompt: Sequence[int], answer: Sequence[int], text: Text
) -> dict[str, DraftSteps]:
    """For each timed arm that drafts under `study`'s settings."""
    found = {}
    for key, way, costs in _drafters(run, study):
        relative = (costs.by_draft() / costs.step_seconds).tolist()
        if not way.needs_draft_model:
            lengths = _harness.drafts_along(way.build(), prompt, answer, study.max_new_tokens, model.eos, relative)
            found[key] = DraftSteps(len(answer) - 1, np.bincount(lengths, minlength=1).tolist())
        elif text.draft_acceptance:
            found[key] = DraftSteps(len(answer) - 1, _by_a_model(text, costs, relative))
    return found


def added_up(members: Sequence[dict[str, DraftSteps]]) -> dict[str, DraftSteps]:
    """A batch's, from those of its answers."""
    return {
        key: DraftSteps(
            sum(own[key].tokens for own in members),
            [sum(steps) for steps in zip_longest(*(own[key].by_draft for own in members), fillvalue=0)],
        )
        for key in members[0]
    }
