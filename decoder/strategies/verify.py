"""The verifier: the target scores a whole draft in one step, and its distribution is kept exactly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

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

    def _choose(self, row: Row, draft: Draft, index: int) -> int:
        state = self.state
        if index >= len(draft.distributions):
            # Against a certain draft the rule comes down to drawing the target's own token and comparing.
            return state.sample(row)
        started = perf_counter()
        target = state.sampler._distribution(row, state.history)
        token = accept_or_correct(draft.tokens[index], draft.distributions[index], target, self.noise)
        state.stats.sampler_seconds += perf_counter() - started
        return token

    def round(self) -> Asking:
        state = self.state
        if state.row is not None:  # the prefill has already scored the first token
            state.plain_token()
            return
        position = state.new_tokens
        draft = self.propose(state.room - 1) if state.room > 1 else Draft()
        rows = yield Wanted(draft.tokens, self.costs)
        accepted = 0
        for index, row in enumerate(rows):
            token = self._choose(row, draft, index)
            state.emit(token)
            if index == len(draft.tokens) or token != draft.tokens[index]:
                break
            accepted += 1
            if state.stop_reason:
                break
        state.stats.drafted += len(draft.tokens)
        state.stats.accepted += accepted
        state.verifications.append(Verification(position, len(draft.tokens), accepted))
        self.learn(draft, accepted)
