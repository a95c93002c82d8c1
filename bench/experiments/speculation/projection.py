"""Counts × costs: what an arm should take on any answer, as a share of its baseline's time."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np
from msgspec.structs import replace

from bench.costs import GuessCosts, StepCosts, widths_of
from bench.engines.local.samplers import BUILT_IN
from bench.experiments.speculation.counted.spec import Curves
from bench.experiments.speculation.pairs import all_blocks, having, speedup_samples
from bench.experiments.speculation.spec import StepTimes, Timed, TimedBlock
from bench.lab.records import AnswerBlock, Text
from bench.render import words
from bench.runs.resampler import Resampler
from bench.runs.run import Run


def guess_costs(run: Run, study: Timed, candidate: str, baseline: str) -> GuessCosts | None:
    """With their resamples, from the pairs in which every guess was forced right and forced wrong."""
    arms = [f"{candidate}, all {way}" for way in ("right", "wrong")]
    blocks = [block for own in run.planned(Timed) if own.calibrates == study.name for block in run.blocks_of(own)]
    if not (blocks := having(blocks, baseline, *arms)):
        return None
    return GuessCosts(*(1 / speedup_samples(Resampler(blocks, study.name), blocks, arm, baseline) for arm in arms))


def _step_costs(run: Run, study: StepTimes) -> StepCosts:
    blocks, facts = run.blocks_of(study), run.conditions.models[study.model]
    rounds = {
        (study.name, b.pair): {int(name): own.seconds for name, own in b.arms.items() if name != "draft"}
        for b in blocks
    }
    return StepCosts(
        step_seconds=mean(own[1] for own in rounds.values()),
        widths=widths_of(rounds, study.name),
        # A draft model serves a batch's sequences one after another.
        draft_step_seconds=study.batch * mean(b.arms["draft"].seconds for b in blocks) if study.draft_model else None,
        load=study.batch,
        engine="decoder",
        model=f"{words.short(study.model)}, {facts.dtype} on {facts.backend}",
    )


def step_costs(run: Run) -> list[StepCosts]:
    return [_step_costs(run, study) for study in run.measured(StepTimes)]


def step_costs_for(run: Run, study: Timed) -> StepCosts | None:
    return next((_step_costs(run, own) for own in run.measured(StepTimes) if own.name == f"{study.name} steps"), None)


def drafts_key(study: Timed, arm: str) -> str:
    return f"{study.name}/{arm}"


@dataclass(frozen=True)
class Projector:
    study: Timed
    candidate: str
    costs: GuessCosts | StepCosts
    doubt: float = 0.0  # the standard error of what a miss costs beyond a hit, as a share of it

    def of_text(self, text: Text) -> tuple[int, float] | None:
        """Its tokens, and the time that each takes. None if the text lacks the counts."""
        if isinstance(self.costs, GuessCosts):
            tokens, hit_rate = text.hit_rate_within(self.study.max_new_tokens)
            return (tokens, 1 / self.costs.speedup(hit_rate)) if np.isfinite(hit_rate) else None
        if not ((steps := text.drafts.get(drafts_key(self.study, self.candidate))) and steps.tokens):
            return None
        by_a_model, lengths = self.study.arm(self.candidate).traits.needs_draft_model, np.arange(len(steps.by_draft))
        seconds = self.costs.by_draft()[lengths] @ steps.by_draft
        seconds += self.costs.drafting_seconds(steps.tokens, 0, lengths @ steps.by_draft, by_a_model)
        return steps.tokens, float(seconds / (steps.tokens * self.costs.token_seconds))

    def of_pair(self, block: TimedBlock) -> float | None:
        """A pair's own hits leave less noise than its text's hit rate. A user's sampler may not follow that rate."""
        arm = block.arms[self.candidate]
        if isinstance(self.costs, GuessCosts) and self.study.arm(self.candidate).sampler in BUILT_IN:
            return float(1 / self.costs.speedup(arm.hits / arm.guesses)) if arm.guesses else None
        return found[1] if (found := self.of_text(block.text)) else None

    def answers(self, run: Run) -> list[AnswerBlock]:
        """Those that were counted under the study's own settings, and to its own length."""
        study = self.study
        return [
            block
            for own in run.planned(Curves)
            if (own.model, own.sampling) == (study.model, study.sampling) and own.max_new_tokens >= study.max_new_tokens
            for block in run.blocks_of(own)
            if block.set in study.sets and (block.temperature > 0 or isinstance(self.costs, StepCosts))
            if (block.text.hit_rate_so_far or own.max_new_tokens == study.max_new_tokens) and self.of_text(block.text)
            if not (own.for_drafts and study.purpose == "curve" and isinstance(self.costs, GuessCosts))
            if study.is_sparse or block.temperature in study.temperatures
        ]


def _sampler_share(blocks: Sequence[TimedBlock], arm: str) -> float:
    return sum(block.arms[arm].sampler_seconds for block in blocks) / sum(block.arms[arm].seconds for block in blocks)


def projector_for(run: Run, study: Timed, candidate: str, baseline: str) -> Projector | None:
    """None for an arm that only changes the sampler or that remembers, and where the costs weren't timed."""
    way = study.arm(candidate).traits
    if way.is_optimistic and (guesses := guess_costs(run, study, candidate, baseline)):
        gaps = np.log(guesses.miss / guesses.hit)
        doubt = float(np.nan_to_num(gaps[1:].std() / max(abs(gaps[0]), 0.01), nan=1.0))
        return Projector(study, candidate, GuessCosts(float(guesses.hit[0]), float(guesses.miss[0])), doubt)
    if way.remembers or not (way.drafts and (steps := step_costs_for(run, study))):
        return None
    share = _sampler_share(blocks, baseline) if (blocks := having(all_blocks(run, study), baseline)) else 0.0
    return Projector(study, candidate, replace(steps, sampler_seconds=steps.step_seconds * share / (1 - share)))
