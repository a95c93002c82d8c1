"""Optimistic forward: start the next step on the likeliest tokens while the sampler is still choosing."""

from dataclasses import dataclass

from decoder._checks import one_of, real_number, whole_number
from decoder._cores import usable_cores
from decoder._errors import InputError
from decoder._logits import Logits
from decoder._state import Asking, State
from decoder.models.base import Model
from decoder.models.step import MAX_RIVALS, Overlap, Step, keep_row
from decoder.sampling.base import Sampler
from decoder.strategies.base import Round, Strategy


@dataclass(frozen=True)
class Optimistic(Strategy):
    """Gives plain decoding's tokens. The gate is open for 0 < temperature ≤ `max_temperature`.

    It steps on the `guesses` likeliest tokens together, and keeps the one that the sampler draws.

    "cancel" stops a wrong step. On a hit it gives the step the sampler's core, and drops the other guesses if it can.
    "wait" lets every step finish whole, and keeps one core for the sampler throughout, as beside an accelerator.
    It is also what happens where a step can't be stopped.

    In a batch that shares its steps the gate stays shut, since one miss would spoil the step for all.
    It also stays shut for a sampler that runs on the model's GPU, where it could only queue behind the step.
    """

    max_temperature: float = 0.2
    on_miss: str = "cancel"
    guesses: int = 1

    def __post_init__(self) -> None:
        real_number("max_temperature", self.max_temperature, "a number of at least 0", lambda value: value >= 0)
        one_of("on_miss", self.on_miss, ("cancel", "wait"))
        whole_number("guesses", self.guesses, 1, MAX_RIVALS)

    def _is_open(self, model: Model, sampler: Sampler) -> bool:
        return 0 < sampler._sampling.temperature <= self.max_temperature and not sampler._runs_on(model._device)

    def _check(self, model: Model, sampler: Sampler) -> None:
        if self._is_open(model, sampler):
            self._require_rollback(model)
            if self.guesses > 1 and (reason := model._why_no_rivals()):
                raise InputError(
                    f"this model can't step on {self.guesses} guesses at once, since {reason}: use guesses=1"
                )
            if not model._capabilities.queues_steps:
                require_two_cores(model.threads)

    def _start(self, state: State) -> Round:
        if not self._is_open(state.model, state.sampler) or state.batch_size > 1:
            return state.plain_round
        overlap: Overlap = "cancel" if self.on_miss == "cancel" and state.model._capabilities.cancels else "wait"
        if self.guesses > 1:  # load code and buffers now, off the decoding clock
            state.cache.reserve_rivals(self.guesses)
            state.sampler._guesses(state.prefill.logits.to_host()[0][0], state.history, self.guesses)

        def one_token() -> Asking:
            _optimistic_token(state, overlap, self.guesses)
            yield from ()  # it takes its own steps, beside the sampler

        return one_token


def require_two_cores(threads: int) -> None:
    if min(threads, usable_cores()) < 2:
        cause = "this process has a single core" if usable_cores() < 2 else f"threads is {threads}"
        raise InputError(f"optimistic forward needs two cores, one for the step and one for the sampler, but {cause}")


def _step_alone(state: State, overlap: Overlap) -> Logits:
    """The step that a miss has left to do. Under "wait", the sampler's core stays out of that too."""
    reserved = int(overlap == "wait" and not state.model._capabilities.queues_steps)
    state.cache.threads -= reserved
    try:
        pending = state.model._launch([state.step()])
    finally:
        state.cache.threads += reserved
    (logits,) = pending.wait()
    state.on_host(logits)  # queued behind the step, before the wait for its time
    state.count_step(pending.seconds)
    return logits


def _optimistic_token(state: State, overlap: Overlap, count: int) -> None:
    logits = _step_alone(state, overlap) if state.logits is None else state.logits
    guesses = state.sampler._guesses(state.on_host(logits)[0], state.history, count)
    if state.controls.guesses:
        guesses = state.controls.guesses(guesses)
    tokens = [guess for guess in guesses if guess not in state.eos]
    if state.room == 1 or not tokens:  # a hit would need no further step
        state.emit(state.sample(logits))
        return
    step = Step(state.cache, tokens, len(state.tokens), len(tokens), rivals=len(tokens) > 1)
    pending = state.model._launch([step], overlap)
    try:
        state.emit(token := state.sample(logits))
        if token in tokens:
            state.logits = keep_row(pending, step, tokens.index(token))
    finally:
        pending.cancel()
    state.count_step(pending.seconds)
    state.stats.guesses += 1
    state.stats.hits += token in guesses
