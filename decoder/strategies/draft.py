"""A smaller model drafts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from decoder._checks import refuse, whole_number
from decoder._errors import InputError
from decoder._logits import Logits
from decoder._state import Asking, State
from decoder.models.base import Model
from decoder.models.step import Step
from decoder.sampling import make_sampler
from decoder.sampling.base import History, Row, Sampler
from decoder.strategies.base import Round, Strategy
from decoder.strategies.costs import MAX_DRAFT, Rate, best_length, step_costs
from decoder.strategies.verify import Draft, Drafter, accept_or_correct, draw_from

_CONFIDENCE_BANDS = 5
_LONGEST_REST = 64  # steps without a draft before one is tried again


@dataclass(frozen=True)
class DraftModel(Strategy):
    """Samples from exactly the target's distribution. `length` is the draft's; None adapts it."""

    draft_model: Model
    length: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.draft_model, Model):
            refuse("draft_model", self.draft_model, "a model from decoder.load, a BigramModel or a FunctionModel")
        if self.length is not None:
            whole_number("length", self.length, 1)

    def _check(self, model: Model, sampler: Sampler) -> None:
        self._require_rollback(model)
        self._require_rollback(self.draft_model, "draft model")
        if sampler._sampling.temperature > 0 and not sampler._has_distribution:
            raise InputError(
                "a sampled DraftModel needs the sampler's distribution: use sampler 'fused' or 'reference'"
            )
        ours, theirs = model._tokenizer, self.draft_model._tokenizer
        if ours is not None and theirs is not None and ours.pieces != theirs.pieces:
            # One may merely have added tokens at the end.
            for token, (piece, drafted) in enumerate(zip(ours.pieces, theirs.pieces, strict=False)):
                if piece != drafted:
                    raise InputError(
                        f"draft_model must share the model's tokenizer, but id {token} is {piece!r} "
                        f"in the model and {drafted!r} in the draft"
                    )

    def _start(self, state: State) -> Round:
        if len(state.tokens) >= (self.draft_model.context_length or np.inf):
            return state.plain_round
        return _ModelDrafter(state, self.draft_model, self.length).round


def readable(draft: Model, tokens: Sequence[int]) -> list[int]:
    """An id that only the target has gets a stand-in. That can spoil a draft, but never the output."""
    size = draft.vocab_size or np.inf
    return [token if token < size else 0 for token in tokens]


def fitted_row(row: Row, size: int) -> Row:
    """A draft's logits, cut or padded to the target's vocabulary."""
    return row[:size] if len(row) >= size else np.pad(row, (0, size - len(row)), constant_values=-np.inf)


class _AdaptiveLength:
    """Drafts on while the next token is expected to add more than it costs.

    The draft's own confidence in a token tells how likely it is to be accepted. That decides only whether
    to draft another, never whether to keep this one, so the output's distribution is untouched.
    """

    def __init__(self) -> None:
        self._overall = Rate(0.7, weight=6.0)
        self._by_confidence = [Rate(0.4 + 0.55 * band / (_CONFIDENCE_BANDS - 1)) for band in range(_CONFIDENCE_BANDS)]
        self._bands: list[int] = []
        self._rest, self._rested = 2, 0
        self._speedup = self._reached = 1.0

    def begins(self, costs: list[float], draft_cost: float) -> bool:
        self._bands, self._reached = [], 1.0
        length, self._speedup = best_length([self._overall.value] * MAX_DRAFT, costs, draft_cost)
        if length:
            self._rest, self._rested = 2, 0
            return True
        # Drafting doesn't pay. Try it again after ever longer rests, or it could never recover.
        self._rested += 1
        if self._rested < self._rest * max(1.0, draft_cost):
            return False
        self._rest, self._rested = min(2 * self._rest, _LONGEST_REST), 0
        return True

    def goes_on(self, confidence: float, costs: list[float], draft_cost: float) -> bool:
        self._bands.append(min(int(confidence * _CONFIDENCE_BANDS), _CONFIDENCE_BANDS - 1))
        self._reached *= self._by_confidence[self._bands[-1]].value
        drafted, gain, reached = len(self._bands), 0.0, self._reached
        for more in range(1, min(3, MAX_DRAFT - drafted) + 1):  # costs rise unevenly, so look a little ahead
            reached *= self._overall.value
            gain += reached
            if gain > self._speedup * (more * draft_cost + costs[drafted + more] - costs[drafted]):
                return True
        return False

    def learn(self, accepted: int) -> None:
        probing = self._speedup == 1
        for index, band in enumerate(self._bands[: accepted + 1]):
            self._by_confidence[band].add(index < accepted)
            for _ in range(4 if probing else 1):  # a probe speaks for the rest before it
                self._overall.add(index < accepted)
        self._bands = []


class _ModelDrafter(Drafter):
    def __init__(self, state: State, model: Model, length: int | None) -> None:
        super().__init__(state)
        self._model, self._length, self._policy = model, length, _AdaptiveLength()
        if model.vocab_size is None:  # a function's is known only once it has been called
            model._launch([Step(model._new_cache(), [0], 0)]).wait()
        self._cache = state.prefill.through(model, readable(model, state.tokens)).cache()
        self._cache.threads = min(model.threads, state.cache.threads)
        self._cached = len(state.tokens)  # how much of the sequence its cache holds
        self._draft_costs = step_costs(model, self._cache.threads)
        self._greedy = state.sampling.temperature == 0
        self._races = not (length or self._greedy)
        # A greedy distribution is all on one token, so confidence is read at temperature 1.
        self._confidence = make_sampler(
            "fused-host", replace(state.sampling, temperature=1.0, top_k=8, top_p=1.0, min_p=0)
        )
        # Load these kernels now, off the decoding clock.
        first = self._confidence._distribution(state.prefill.logits.to_host()[0][0], state.history)
        draw_from(first, np.random.default_rng(0))
        self._winner(first, 0)

    def _winner(self, distribution: Row, position: int) -> int:
        from decoder.strategies.race import winner  # here, so that `import decoder` needs no numba

        return winner(distribution, self.state.sampling.seed, position)

    def _next_row(self, tokens: list[int]) -> Row:
        pending = self._model._launch([Step(self._cache, readable(self._model, tokens), self._cached)])
        row = self.state.on_host(pending.wait()[0])[0]
        self._cached += len(tokens)
        self._draft_costs.record(len(tokens), pending.seconds)
        self.state.stats.step_seconds += pending.seconds
        return fitted_row(row, self.state.prefill.logits.vocab_size)

    def _add_token(self, draft: Draft, row: Row) -> float:
        """Draft one token, and return the draft's confidence in it."""
        state, started = self.state, perf_counter()
        history = History(state.tokens[:], state.prompt_length)
        history.tokens.extend(draft.tokens)  # type: ignore[attr-defined]
        if self._greedy:
            distribution = self._confidence._distribution(row, history)
            draft.tokens.append(state.sampler._guess(row, history))
        elif self._races:
            distribution = state.sampler._distribution(row, history)
            draft.tokens.append(self._winner(distribution, len(history.tokens)))
        else:
            distribution = state.sampler._distribution(row, history)
            draft.tokens.append(draw_from(distribution, self.noise))
            draft.distributions.append(distribution)
        state.stats.sampler_seconds += perf_counter() - started
        return float(distribution[draft.tokens[-1]])

    def _target_token(self, row: Row, draft: Draft, index: int) -> int:
        state, started = self.state, perf_counter()
        target = state.sampler._distribution(row, state.history)
        if self._races:
            token = self._winner(target, len(state.tokens))
        else:
            token = accept_or_correct(draft.tokens[index], draft.distributions[index], target, self.noise)
        state.stats.sampler_seconds += perf_counter() - started
        return token

    def _verify(self, logits: Logits, draft: Draft) -> Asking:
        """A sampled draft is judged by whole distributions, which are worked out on the host."""
        state = self.state
        if self._greedy:
            yield from super()._verify(logits, draft)
            return
        for index, row in enumerate(state.on_host(logits)):
            follows_the_draft = index == len(draft.tokens)
            if follows_the_draft and not self._races:
                state.emit(state.sample(logits.part(index, 1)))
            else:
                state.emit(self._target_token(row, draft, index))
            if state.stop_reason or follows_the_draft or state.tokens[-1] != draft.tokens[index]:
                return

    def propose(self, most: int) -> Draft:
        state, draft, costs = self.state, Draft(), self.costs
        if self._model.context_length:
            most = min(most, self._model.context_length - len(state.tokens) + 1)
        draft_cost = self._draft_costs.seconds / costs.seconds if costs.seconds else 0.0
        if not self._length and (costs.needs_single_step or not self._policy.begins(costs.relative, draft_cost)):
            return draft
        unseen = list(state.tokens[self._cached :])
        while len(draft.tokens) < min(most, self._length or MAX_DRAFT):
            confidence = self._add_token(draft, self._next_row(unseen))
            unseen = draft.tokens[-1:]
            goes_on = self._length or self._policy.goes_on(confidence, costs.relative, draft_cost)
            if not goes_on or unseen[0] in state.eos:
                break
        return draft

    def learn(self, draft: Draft, accepted: int) -> None:
        # Its cache agrees with the sequence up to the first rejection, and never holds the last token.
        self._cached = min(self._cached, len(self.state.tokens) - 1)
        self._policy.learn(accepted)
