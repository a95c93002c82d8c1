"""What a strategy should take on any answer, from counts and costs, and how timed pairs correct that.

    speed-up = projected on all the prompts × (timed ÷ projected, on the prompts that were also timed)

Times here are relative: a candidate's time over its baseline's.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np
import pandas as pd
from msgspec.structs import replace

from bench.costs import GuessCosts, StepCosts, widths_of
from bench.engines.local.samplers import BUILT_IN
from bench.engines.local.strategies import Arm
from bench.experiments.speculation.spec import Counted, StepTimes, Timed, forced_name
from bench.lab.records import AnswerBlock, Text
from bench.render import words
from bench.runs.measurements import measurements
from bench.runs.run import Run
from bench.stats.bootstrap import Bootstrap, Samples, Unit
from bench.stats.compare import compare, paired
from bench.stats.correction import Correction

# The priors of the correction: a quarter of what is projected to be gained or lost, and a tenth for each 1.0 of T.
_OF_THE_PROJECTION, _BY_TEMPERATURE = 0.25, 0.1
# And between groups of pairs. What a guess costs hardly depends on the text, but how a drafter adapts does.
_BETWEEN_SETS, _BETWEEN_SETS_AND_TEMPERATURES = 0.005, 0.015


def guess_costs(run: Run, study: Timed, candidate: str, baseline: str) -> GuessCosts | None:
    """With their resamples, from the pairs in which every guess was forced right and forced wrong."""
    if not (calibrations := [other for other in run.planned(Timed) if other.calibrates == study.name]):
        return None
    forced = measurements(run, calibrations)
    hits, misses = (paired(forced, forced_name(candidate, outcome), baseline) for outcome in ("right", "wrong"))
    if hits.empty:
        return None
    bootstrap = Bootstrap(hits["unit"], study.name)
    return GuessCosts(1 / compare(hits, bootstrap).samples, 1 / compare(misses, bootstrap).samples)


def _step_costs(run: Run, study: StepTimes) -> StepCosts:
    blocks, facts = run.blocks_of(study), run.conditions.models[study.model]
    rounds = {
        (study.name, block.pair): {int(width): step.seconds for width, step in block.arms.items() if width != "draft"}
        for block in blocks
    }
    return StepCosts(
        step_seconds=mean(seconds[1] for seconds in rounds.values()),
        widths=widths_of(rounds, study.name),
        # A draft model serves a batch's sequences one after another.
        draft_step_seconds=study.batch * mean(b.arms["draft"].seconds for b in blocks) if study.draft_model else None,
        load=study.batch,
        engine="decoder",
        model=f"{words.short(study.model)}, {facts.dtype} on {facts.backend}",
    )


def step_costs(run: Run, of: Timed | None = None) -> list[StepCosts]:
    studies = [steps for steps in run.measured(StepTimes) if of is None or steps.name == f"{of.name} steps"]
    return [_step_costs(run, steps) for steps in studies]


def drafts_key(study: Timed, arm: str) -> str:
    return f"{study.name}/{arm}"


@dataclass(frozen=True)
class CostModel:
    study: Timed
    arm: Arm
    costs: GuessCosts | StepCosts
    relative_error: float = 0.0  # the standard error of what a miss costs beyond a hit, as a share of it

    def of_text(self, text: Text) -> tuple[int, float] | None:
        """Its tokens, and the relative time of each. None if the text lacks the counts."""
        if isinstance(self.costs, GuessCosts):
            # Advice is about whole answers, though a few tokens are enough to time a guess.
            length = text.tokens if self.study.purpose == "advice" else self.study.max_new_tokens
            tokens, hit_rate = text.hit_rate_within(length, self.arm.guesses)
            return (tokens, 1 / self.costs.speedup(hit_rate)) if np.isfinite(hit_rate) else None
        if not ((steps := text.drafts.get(drafts_key(self.study, self.arm.name))) and steps.tokens):
            return None
        lengths, by_a_model = np.arange(len(steps.by_draft)), self.arm.traits.needs_draft_model
        seconds = self.costs.by_draft()[lengths] @ steps.by_draft
        seconds += self.costs.drafting_seconds(steps.tokens, 0, lengths @ steps.by_draft, by_a_model)
        return steps.tokens, float(seconds / (steps.tokens * self.costs.token_seconds))

    def of_pairs(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Those that can be projected, each with its `projected` relative time.

        A pair's own hits leave less noise than its text's hit rate, but a user's sampler may not follow that rate.
        """
        if isinstance(self.costs, GuessCosts) and self.arm.sampler in BUILT_IN:
            with np.errstate(invalid="ignore"):
                times = 1 / self.costs.speedup(pairs["hits"].to_numpy(float) / pairs["guesses"].to_numpy(float))
        else:
            times = np.array([found[1] if (found := self.of_text(text)) else np.nan for text in pairs["text"]])
        projected: pd.DataFrame = pairs.assign(projected=times)[np.isfinite(times)]
        return projected

    def _serves(self, counted: Counted) -> bool:
        study, guesses = self.study, isinstance(self.costs, GuessCosts)
        has_same_settings = (counted.model, counted.sampling) == (study.model, study.sampling)
        is_for_others = counted.for_drafts and guesses and study.purpose == "curve"
        return has_same_settings and counted.max_new_tokens >= study.max_new_tokens and not is_for_others

    def answers(self, run: Run) -> list[AnswerBlock]:
        """The counted ones that it can project."""
        study = self.study
        return [
            block
            for counted in filter(self._serves, run.planned(Counted))
            for block in run.blocks_of(counted)
            if block.set in study.sets and (study.is_sparse or block.temperature in study.temperatures)
            if block.temperature > 0 or not self.arm.traits.is_optimistic
            if block.text.hit_rate_so_far or counted.max_new_tokens == study.max_new_tokens
            if self.of_text(block.text)
        ]


def cost_model(run: Run, study: Timed, candidate: str, baseline: str, pairs: pd.DataFrame) -> CostModel | None:
    """None for an arm that only changes the sampler or keeps state across requests, or with no timed costs."""
    arm = study.arm(candidate)
    if arm.traits.is_optimistic and (guesses := guess_costs(run, study, candidate, baseline)):
        gaps = np.log(guesses.miss / guesses.hit)
        error = float(np.nan_to_num(gaps[1:].std() / max(abs(gaps[0]), 0.01), nan=1.0))
        return CostModel(study, arm, GuessCosts(float(guesses.hit[0]), float(guesses.miss[0])), error)
    if arm.traits.remembers or not arm.traits.drafts or pairs.empty or not (steps := step_costs(run, study)):
        return None
    share = pairs["sampler_seconds_of_baseline"].sum() / pairs["seconds_of_baseline"].sum()
    return CostModel(study, arm, replace(steps[0], sampler_seconds=steps[0].step_seconds * share / (1 - share)))


class CorrectedProjection:
    def __init__(self, run: Run, model: CostModel, baseline: str, pairs: pd.DataFrame) -> None:
        """`pairs` come from `model.of_pairs`, in the order of their timing."""
        self._run, self.model, self.pairs, self.answers = run, model, len(pairs), model.answers(run)
        self._is_optimistic = model.arm.traits.is_optimistic
        timed, projected = pairs["seconds"].to_numpy(), (pairs["projected"] * pairs["baseline_seconds"]).to_numpy()
        self.timed_over_projected = timed / projected
        self.correction = Correction(
            timed,
            projected,
            np.column_stack([np.log(pairs["projected"]), pairs["temperature"]]),
            (math.hypot(_OF_THE_PROJECTION, model.relative_error), _BY_TEMPERATURE),
            [*map(self._group, pairs["prompt_set"], pairs["temperature"])],
            _BETWEEN_SETS if self._is_optimistic else _BETWEEN_SETS_AND_TEMPERATURES,
            f"{model.study.name} {model.arm.name} {baseline}",
        )
        self._bootstraps = {
            name: Bootstrap(units, name)
            for name in model.study.sets
            if (units := [self._prompt(block) for block in self.answers if block.set == name])
        }

    def _group(self, prompt_set: str, temperature: float) -> Hashable:
        return prompt_set if self._is_optimistic else (prompt_set, temperature)

    def _prompt(self, block: AnswerBlock) -> Unit:
        """All the answers to one prompt are resampled together. A set of one prompt has only its seeds to go by."""
        prompts = self._run.sets[block.set].prompts
        return "", block.pair % prompts if prompts > 1 else block.pair

    def prompts_in(self, answers: Sequence[AnswerBlock]) -> int:
        return len({*map(self._prompt, answers)})

    def speedup(self, answers: Sequence[AnswerBlock]) -> Samples:
        """`answers` are from one prompt set at one temperature."""
        prompt_set, temperature = answers[0].set, answers[0].temperature
        tokens, times = np.array([self.model.of_text(block.text) for block in answers]).T
        projected = self._bootstraps[prompt_set].mean([*map(self._prompt, answers)], times, tokens)
        projected = projected[0] * np.exp(projected / projected[0] - 1)  # so that no resample falls below 0
        features = float(np.average(np.log(times), weights=tokens * times)), temperature
        return np.asarray(1 / (projected * self.correction.at(features, self._group(prompt_set, temperature))), float)

    def when_every_guess_hits(self, prompt_set: str) -> Samples | None:
        """Which is what the speed-up tends to as the temperature falls to 0."""
        if not isinstance(costs := self.model.costs, GuessCosts):
            return None
        return np.asarray(1 / (costs.hit * self.correction.at((np.log(costs.hit), 0.0), prompt_set)), float)
