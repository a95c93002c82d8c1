"""The one rule for whether to switch something on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scipy import special

from bench.stats.compare import Comparison
from bench.stats.verdict import BY_CHANCE, WORTH_HAVING


@dataclass(frozen=True)
class Advice:
    verdict: Literal["on", "off", "unresolved"]
    reasons: list[str]  # sentences, the deciding one first
    code: str = ""  # of the deciding reason, for programs


def _is_beyond_chance(wins: Sequence[Comparison], conditions: int, candidates: int) -> bool:
    """Given enough conditions, anything wins in one. So one win must survive Bonferroni's correction, or else their
    number must pass a binomial test.
    """
    if any(win.against(1, conditions * candidates) == "pays" for win in wins):
        return True
    return len(wins) > 1 and bool(special.bdtrc(len(wins) - 1, conditions, BY_CHANCE) < BY_CHANCE / candidates)


def decide(
    gains: Sequence[Comparison],
    others: Sequence[Comparison] = (),
    harms: Sequence[str] = (),
    doubts: Sequence[str] = (),
    biases: Sequence[str] = (),
    candidates: int = 1,
) -> Advice:
    """Only "on" needs everything to be in order.

    `gains` has one candidate's speed-up in each condition, and `candidates` counts those that the run could have
    advised. `others` are further things that a user feels, which can only count against it. The rest are sentences:
    `harms` rule it out, `doubts` allow no verdict either way, and `biases` in its favour allow only "off".
    """
    if harms:
        return Advice("off", [*harms], "harm")
    if doubts or not gains:
        return Advice("unresolved", [*doubts, *biases] or ["Nothing was measured."], "doubt")
    every = sorted([*gains, *others], key=lambda gain: gain.speedup.value)
    losses = [gain for gain in every if gain.speedup.high < 1]
    wins = [gain for gain in every if gain in gains and gain.verdict == "pays" and gain.speedup.value >= WORTH_HAVING]
    won = [f"It pays in {len(wins)} of the {len(gains)} cases that were timed, at best {wins[-1]}."] if wins else []
    if len(gains) == 1 and wins:
        won = [f"It gives {wins[0]}."]
    # The other measures are of the same requests, so only the conditions count as comparisons.
    if clear := [gain for gain in losses if gain.against(1, len(gains)) == "loses"]:
        return Advice("off", [f"It is slower: {clear[0]}.", *(() if biases else won)], "slower")
    best, least = max(gains, key=lambda gain: gain.speedup.high), f"{WORTH_HAVING - 1:.0%}"
    if best.speedup.high < WORTH_HAVING:
        return Advice("off", [f"It gains under {least}: at best {best}."], "too_small")
    if biases:
        return Advice("unresolved", [*biases], "bias")
    if losses:
        return Advice("unresolved", [f"It may be slower: {losses[0]}.", *won], "may_be_slower")
    if not wins:
        why = {
            "no_interval": "but it was timed too few times to be sure",
            "interval_includes_1": "which is no clear gain or loss",
            "within_noise": "but the baseline differs from itself by as much",
        }.get(best.reason, f"but a gain under {least} is too small to recommend")
        return Advice("unresolved", [f"It gives {best}, {why}."], "unclear")
    if not _is_beyond_chance(wins, len(gains), candidates):
        reason = f"Among {len(gains) * candidates} comparisons, a gain of {wins[-1]} could be chance."
        return Advice("unresolved", [reason], "chance")
    return Advice("on", won, "gain")
