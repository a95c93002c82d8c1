"""Which setting to use, and whether one log stands in for another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from statistics import median_low
from typing import Literal

from bench.costs import StepCosts
from bench.experiments.replay.analyse import Part, Replayed
from bench.experiments.replay.spec import Setting
from bench.runs.run import grouped
from bench.stats.advice import Advice, decide
from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison
from bench.stats.stand_in import TOLERANCE, Judgement, judge
from bench.stats.verdict import WORTH_HAVING

_SHARES = [percent / 100 for percent in range(101)]  # of a step, that an extra token may cost
_MISCOUNTED_SHARE, _MOST_EXTRA_TOKENS = 1 / 3, 4


def _line(share: float) -> StepCosts:
    return StepCosts(step_seconds=1, extra_token_seconds=share)


def miscount(log: Replayed) -> str | None:
    """The right tokenizer gives the server's own count for most answers, but for a few tokens that it always adds."""
    if not (recounts := log.labels("recounts")):
        return None
    usual = median_low(recounts) if abs(median_low(recounts)) <= _MOST_EXTRA_TOKENS else 0
    if (wrong := sum(abs(own - usual) > 1 for own in recounts)) <= _MISCOUNTED_SHARE * len(recounts):
        return None
    return (
        f"The tokenizer's count differs from the usage in {log.name} in {wrong:,} of {len(recounts):,} answers. "
        "Give --tokenizer the model that wrote them. If you did, it split their text otherwise, as it does under a "
        "schema: replay token ids, such as those of `server --save-log`."
    )


@dataclass(frozen=True)
class CostRange:
    """What is best while an extra token costs from `least` to `most` of a step."""

    least: float
    most: float
    setting: Setting | None  # None where nothing gains enough
    speedup: Estimate  # in the middle of the range


@dataclass(frozen=True)
class Choice:
    """The fastest setting of one release on one half of a log, with its figures on the other half."""

    release: str
    is_newest: bool  # of its engine's releases here
    line: StepCosts | None  # None at the engine's own costs
    candidates: Sequence[Setting]
    chosen_on: Part
    part: Part
    is_checked: bool = True  # the release is known to draft as the candidates do

    @cached_property
    def setting(self) -> Setting:
        return self.chosen_on.fastest(self.candidates, self.line)

    @cached_property
    def speedup(self) -> Estimate:
        return Estimate.of(self.part.speedup(self.setting, self.line))

    def _doubts(self) -> Iterator[str]:
        log = self.part.log
        if not log.is_realistic:
            yield f"{log.name} looks synthetic, so no advice is drawn from it. Replay a log of real traffic."
        if wrong := miscount(log):
            yield wrong
        if not self.part.requests:
            yield "Every answer ran away or repeated another."
        if self.line:
            yield "Whether it pays depends on what an extra token costs your engine, which was not given."
        elif log.study.prices[self.setting.engine].is_unsure:
            yield "The run that timed the steps was cut short. Resume it, or give it more --minutes."
        if not self.is_checked:
            yield "That build is not known to draft by this rule."

    @cached_property
    def advice(self) -> Advice:
        is_low = not self.line and self.part.log.study.prices[self.setting.engine].is_low
        low = "Wide steps cost more than that run shows. Time real drafts, as the warning says."
        gain = Comparison(self.speedup, self.part.draws, where=f"with {self.setting.name}, projected")
        return decide([gain], doubts=[*self._doubts()], biases=[low] * is_low)

    @cached_property
    def by_cost(self) -> list[CostRange]:
        def best(share: float) -> Setting | None:
            setting = self.chosen_on.fastest(self.candidates, _line(share))
            return setting if self.part.bare_speedup(setting, _line(share)) >= WORTH_HAVING else None

        ranges = []
        for setting, group in groupby(_SHARES, best):
            own = [*group]
            shares = own if setting else _SHARES[_SHARES.index(own[0]) :]
            middle = _line(shares[len(shares) // 2] if setting else shares[0])
            speedup = self.part.speedup(setting or self.chosen_on.fastest(self.candidates, middle), middle)
            ranges.append(CostRange(shares[0], shares[-1], setting, Estimate.of(speedup)))
            if setting is None:
                break
        return ranges


def choose(
    log: Replayed, release: str, candidates: Sequence[Setting], line: StepCosts | None, is_newest: bool = True
) -> Choice:
    # With one candidate nothing is chosen, so the whole log can speak.
    return Choice(
        release, is_newest, line, candidates, *(log.halves if len(candidates) > 1 else (log.sound, log.sound))
    )


def _for_build(log: Replayed, build: str, settings: Sequence[Setting]) -> Choice:
    """A build that was never checked gets only the rules on which the checked ones agree."""
    checked = [setting for setting in settings if build in setting.releases or len(setting.releases) > 1]
    return replace(choose(log, build, checked or settings, None), is_checked=bool(checked))


def choices(log: Replayed) -> list[Choice]:
    """One for each release of an engine with costs, or for the build that was timed. Without costs, for the newest."""
    settings, found = sorted(log.study.settings, key=lambda setting: setting.rule.endswith("-old")), list[Choice]()
    priced = [setting for setting in settings if log.is_priced(setting)]
    for engine, own in grouped(priced or settings, lambda setting: setting.engine).items():
        if priced and (build := log.study.prices[engine].build):
            found.append(_for_build(log, build, own))
            continue
        releases = list(dict.fromkeys(release for setting in own for release in setting.releases))
        # Without costs, logs are compared by the steps that a drafter saves.
        for release in releases if priced else releases[:1]:
            candidates = [setting for setting in own if release in setting.releases]
            found.append(choose(log, release, candidates, None if priced else _line(0), release == releases[0]))
    return found


@dataclass(frozen=True)
class StandIn:
    """What tuning on one log would have promised, and what the traffic gets from it."""

    promised: Choice
    traffic: Choice
    delivered: Estimate  # by the stand-in's setting, on the traffic
    gap: Estimate  # promised over delivered
    forgone: Estimate  # the traffic's own choice over the stand-in's, on the traffic

    @property
    def verdict(self) -> Judgement | Literal["picks a slower setting"]:
        draws = min(self.promised.part.draws, self.traffic.part.draws)
        gap, forgone = judge(self.gap, draws), judge(self.forgone, draws)
        if gap in ("fair", "unresolved") and forgone == "overstates":
            return "picks a slower setting"
        return "unresolved" if gap == "fair" and self.forgone.high > TOLERANCE else gap


def stand_ins(log: Replayed, traffic: Replayed) -> list[StandIn]:
    """For each engine's newest release."""
    found = []
    for real in choices(traffic):
        line = real.line
        candidates = [setting for setting in real.candidates if line is not None or log.is_priced(setting)]
        if real.is_newest and candidates:
            own = choose(log, real.release, candidates, line)
            delivered, best = (real.part.speedup(choice.setting, line) for choice in (own, real))
            gap = own.part.speedup(own.setting, line) / delivered
            found.append(StandIn(own, real, *map(Estimate.of, (delivered, gap, best / delivered))))
    return found
