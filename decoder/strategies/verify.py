"""The verifier: the target scores a whole draft in one step, and its distribution is kept exactly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from decoder._logits import Logits
from decoder._state import Asking, State, Verification, Wanted
from decoder.sampling.base import Row
from decoder.strategies.costs import StepCosts, step_costs


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    # What each token was drawn from. Empty for a draft that is certain: a look-up, or a greedy one.
    distributions: list[Row] = field(default_factory=list)


def draw_from(weights: Row, noise: np.random.Generator) -> int:
    from decoder.sampling.fused.blocks import pick  # here, so that `import decoder` needs no numba

    return pick(weights, noise.random() * float(weights.sum(dtype=np.float64)))[0]


def accept_or_correct(token: int, drafted_from: Row, target: Row, noise: np.random.Generator) -> int:
    """`token` with probability min(1, target / draft); otherwise a draw from the positive part of target − draft."""
    if noise.random() * drafted_from[token] < target[token]:
        return token
    shortfall = np.maximum(target - drafted_from, 0)
    return draw_from(shortfall if shortfall.any() else target, noise)  # none if they differ only by rounding


class Drafter(ABC):
    """One generation's drafting. A subclass proposes, and `round` verifies."""

    def __init__(self, state: State) -> None:
        self.state = state
        # One stream, never rewound: so drafts, acceptances and corrections all get independent noise,
        # and none shares the sampler's.
        self.noise = np.random.default_rng([state.sampling.seed, 1])

    @property
    def costs(self) -> StepCosts:
        return step_costs(self.state.model, self.state.cache.threads, self.state.batch_size)

    @abstractmethod
    def propose(self, most: int) -> Draft:
        """At most `most` tokens to follow the sequence, with no end token before the last."""

    def learn(self, draft: Draft, accepted: int) -> None:  # noqa: B027
        """Called after each verification."""

    def _verify(self, logits: Logits, draft: Draft) -> Asking:
        """Against a certain draft, the rule comes down to drawing the target's own tokens and comparing."""
        state = self.state
        ends = bool(draft.tokens) and draft.tokens[-1] in state.eos  # then nothing can follow the draft
        for token in (yield state.draw(logits.part(0, len(logits) - ends), draft.tokens)):
            state.emit(token)

    def round(self) -> Asking:
        state = self.state
        if state.logits is not None:  # the prefill has already scored the first token
            yield from state.plain_round()
            return
        position, length = state.new_tokens, len(state.tokens)
        draft = self.propose(state.room - 1) if state.room > 1 else Draft()
        yield from self._verify((yield Wanted(draft.tokens, self.costs)), draft)
        accepted = sum(token == drafted for token, drafted in zip(state.tokens[length:], draft.tokens, strict=False))
        state.stats.drafted += len(draft.tokens)
        state.stats.accepted += accepted
        state.verifications.append(Verification(position, len(draft.tokens), accepted))
        self.learn(draft, accepted)
