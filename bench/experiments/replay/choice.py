"""Which setting to use on each release of an engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bench.costs import StepCosts
from bench.experiments.replay.cautions import miscount
from bench.experiments.replay.counts import Part, Replayed
from bench.experiments.replay.spec import Setting
from bench.runs.run import grouped
from bench.stats.advice import Advice, decide
from bench.stats.compare import Comparison


def costing(share: float) -> StepCosts:
    """Costs at which each extra token takes this share of a step."""
    return StepCosts(step_seconds=1, extra_token_seconds=share)


@dataclass(frozen=True)
class Choice:
    """The fastest setting on one half of a log, with its figures on the other half, to avoid selection bias."""

    log: Replayed
    release: str
    candidates: Sequence[Setting]
    assumed_costs: StepCosts | None = None  # where the engine's own aren't known
    is_checked: bool = True  # the release is known to draft as the candidates do

    @property
    def chosen_on(self) -> Part:
        return self.log.halves[0]

    @property
    def held_out(self) -> Part:
        """With one candidate nothing is chosen, so the whole log can speak."""
        return self.log.halves[1] if len(self.candidates) > 1 else self.log.sound

    @cached_property
    def setting(self) -> Setting:
        return self.chosen_on.fastest(self.candidates, self.assumed_costs)

    @cached_property
    def gain(self) -> Comparison:
        found = self.held_out.compare(self.setting, self.assumed_costs)
        return replace(found, where=f"with {self.setting.name}, projected")

    def _doubts(self) -> Iterator[str]:
        if not self.log.is_realistic:
            yield f"{self.log.name} looks synthetic, so no advice is drawn from it. Replay a log of real traffic."
        if wrong := miscount(self.log):
            yield wrong
        if not self.held_out.requests:
            yield "Every answer ran away or repeated another."
        if self.assumed_costs:
            yield "Whether it pays depends on what an extra token costs your engine, which was not given."
        elif self.log.study.prices[self.setting.engine].is_unsure:
            yield "The run that timed the steps was cut short. Resume it, or give it more --minutes."
        if not self.is_checked:
            yield "That build is not known to draft as this simulator does."

    @property
    def advice(self) -> Advice:
        is_low = not self.assumed_costs and self.log.study.prices[self.setting.engine].is_low
        low = "Wide steps cost more than that run shows. Time real drafts, as the warning says."
        return decide([self.gain], doubts=[*self._doubts()], biases=[low] if is_low else [])


def choices(log: Replayed) -> Iterator[Choice]:
    """One for each release of an engine with costs, the newest first, or else for the build that was timed.

    Without costs there is one for each engine's newest release, by the steps that a drafter saves.
    """
    every = sorted(log.study.settings, key=lambda setting: setting.rule.endswith("-old"))
    priced = [setting for setting in every if log.is_priced(setting)]
    for engine, settings in grouped(priced or every, lambda setting: setting.engine).items():
        if priced and (build := log.study.prices[engine].build):
            # A build that was never checked gets only the drafters on which the checked builds agree.
            checked = [setting for setting in settings if build in setting.releases or len(setting.releases) > 1]
            yield Choice(log, build, checked or settings, is_checked=bool(checked))
            continue
        releases = list(dict.fromkeys(release for setting in settings for release in setting.releases))
        for release in releases if priced else releases[:1]:
            candidates = [setting for setting in settings if release in setting.releases]
            yield Choice(log, release, candidates, None if priced else costing(0))
