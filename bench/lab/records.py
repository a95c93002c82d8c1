"""Parts of a block that several experiments store."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from bench.fields import Amount, Count, Record, Seconds, Share, Size
from bench.runs.records import Block
from bench.runs.run import grouped

_LOOPING_SHARE = 0.25  # of a cell's answers
MOST_GUESSES = 16  # whose hit rate is kept
LOOPS_ABOVE = 0.5  # an answer loops when more than this share of it is repetition


class Timing(Record, kw_only=True, omit_defaults=True):
    """One arm's generation. Most fields are those of `decoder.Stats`."""

    seconds: Seconds
    tokens: Size
    threads: Size
    step_seconds: Amount
    sampler_seconds: Amount
    copy_seconds: Amount = 0.0  # the part of that which went to fetching logits from a GPU
    sampled_on_gpu: bool = False
    steps: Count
    guesses: Count
    hits: Count
    drafted: Count
    accepted: Count
    cut_off: bool
    drafts: list[tuple[Count, Count, Count]] = []  # each one's place in the answer, length, and tokens accepted


class DraftSteps(Record):
    """What a drafter would do along an answer, after its first token."""

    tokens: Count
    by_draft: list[Amount]  # how many steps verify a draft of each length, from 0


class Text(Record, kw_only=True, omit_defaults=True):
    """What is stored of an answer. None of it needs a clock, and none of it gives the text away."""

    tokens: Size
    repetition: Share
    copied: Share
    hit_rate: Share = math.nan
    hit_rate_so_far: list[tuple[Size, Share]] = []  # over the first so many tokens, which may pass `tokens`
    hit_rate_by_guesses: list[Share] = []  # for 2, 3, ... guesses: the mass of that many of the likeliest tokens
    entropy_bits: float = math.nan
    cut_off: bool | None = None
    cut_off_thinking: bool = False
    lookup_runs: list[int] = []  # at each place, how many looked-up tokens would be accepted; -1 for no match
    draft_acceptance: list[Share] = []  # at each place, the chance that a draft model's token would be
    drafts: dict[str, DraftSteps] = {}  # by timed study and arm, whose costs set the drafts' lengths

    def __post_init__(self) -> None:
        if not {len(self.lookup_runs), len(self.draft_acceptance)} <= {0, self.tokens}:
            raise ValueError("a list has not one entry for each token")

    @property
    def loops(self) -> bool:
        return self.repetition > LOOPS_ABOVE

    def hit_rate_of(self, guesses: int) -> float:
        """Not a number where it wasn't counted."""
        rates = [self.hit_rate, *self.hit_rate_by_guesses]
        return rates[guesses - 1] if guesses <= len(rates) else math.nan

    def hit_rate_within(self, length: int, guesses: int = 1) -> tuple[int, float]:
        """The tokens that count toward an answer of about this length, and their hit rate."""
        if guesses > 1:
            return self.tokens, self.hit_rate_of(guesses)
        marks = self.hit_rate_so_far or [(self.tokens, self.hit_rate)]
        return next((mark for mark in marks if mark[0] >= length), marks[-1])


class AnswerBlock(Block, kw_only=True):
    """One prompt of a set, answered at one temperature."""

    set: str
    temperature: Amount
    category: str | None
    text: Text


A = TypeVar("A", bound=AnswerBlock)


def by_category(blocks: Sequence[A]) -> dict[str, list[A]]:
    return dict(sorted(grouped((block for block in blocks if block.category), lambda block: block.category).items()))


def often_loops(texts: Iterable[Text]) -> bool:
    loops = [text.loops for text in texts]
    return sum(loops) >= _LOOPING_SHARE * len(loops)
