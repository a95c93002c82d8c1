"""A user's sampler. It is called once for each token, in order, so it may keep state and its own random numbers."""

import operator
import reprlib
import traceback
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from decoder._errors import InputError
from decoder.sampling.base import History, Row, Sampler
from decoder.sampling.settings import Sampling

# Returns a callable `(logits, step, history=(), *, prompt_length=0) -> id`, or raises ValueError to decline.
Factory = Callable[[Sampling], Callable[..., Any]]

# C and torch ignore a row's read-only flag. Comparing it with a copy would show in the sampler's time, so few calls do.
_COMPARED_CALLS = 4


class SamplerError(InputError):
    """A user's sampler is broken. Any other InputError from making one means that it declines the settings."""


class _Declined(InputError):
    """Raised from the user's own ValueError."""


def reason_for(refusal: ValueError) -> str:
    """Why a sampler declined, in its own words."""
    return str(refusal.__cause__ if isinstance(refusal, _Declined) else refusal)


@dataclass(frozen=True)
class Benchmarked:
    """A factory under the name that its user gave. A spare sampler from it is tried first, off the clock."""

    name: str
    make: Factory

    def __call__(self, sampling: Sampling) -> Callable[..., Any]:
        return self.make(sampling)


@dataclass(frozen=True)
class TakesTensors:
    """What a factory under `decoder.on_device` returns."""

    sample: Callable[..., Any]

    def __call__(self, logits: Any, step: int) -> Any:
        return self.sample(logits, step)


def described(error: BaseException) -> str:
    """With the last line that it passed, unless that is the one that caught it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def from_factory(make: Factory, sampling: Sampling) -> Sampler:
    name = make.name if isinstance(make, Benchmarked) else getattr(make, "__qualname__", None) or reprlib.repr(make)
    try:
        made = (make.make if isinstance(make, Benchmarked) else make)(sampling)
    except ValueError as error:
        raise _Declined(f"sampler {name!r} declines these settings: {error}") from error
    except (Exception, SystemExit) as error:
        raise SamplerError(f"sampler {name!r}, given its settings, raised {described(error)}") from error
    if isinstance(made, Sampler) and made._sampling == sampling:
        return made
    if not callable(made):
        raise SamplerError(f"sampler {name!r} must return a function of (logits, step, ...), not {reprlib.repr(made)}")
    if isinstance(made, TakesTensors):
        from decoder.sampling.tensors import CustomTensorSampler

        return CustomTensorSampler(sampling, name, make, made.sample)
    return CustomSampler(sampling, name, make, made)


class CustomSampler(Sampler):
    _has_distribution = False

    def __init__(self, sampling: Sampling, name: str, make: Factory, function: Callable[..., Any]) -> None:
        super().__init__(sampling)
        self._name, self._make, self._function = name, make, function
        self._calls_to_compare = _COMPARED_CALLS

    def _spare(self) -> Sampler | None:
        if not isinstance(self._make, Benchmarked):
            return None
        self._calls_to_compare = 0  # the spare's calls are compared
        return from_factory(self._make, self._sampling)

    def _draw(self, row: Row, step: int, history: History) -> int:
        if not self._calls_to_compare:
            return self._call(row, step, history)
        self._calls_to_compare -= 1
        lent = row.copy()
        token = self._call(lent, step, history)
        if not np.array_equal(lent.view(np.uint32), row.view(np.uint32)):
            raise SamplerError(f"sampler {self._name!r} wrote into its row of logits at step {step}: copy it first")
        return token

    def _call(self, row: Row, step: int, history: History) -> int:
        logits = row.view()
        logits.setflags(write=False)
        result = self._called(step, logits, step, array("q", history.tokens), prompt_length=history.prompt_length)
        return self._valid_id(result, step, len(row))

    def _called(self, step: int, *arguments: Any, **options: Any) -> Any:
        try:
            return self._function(*arguments, **options)
        except (Exception, SystemExit) as error:
            fault = f"raised {described(error)}"
            if any(sign in str(error) for sign in ("read-only", "readonly", "not writable")):
                fault += ". It must not write into its row of logits, or ask to: copy it first"
            raise SamplerError(f"sampler {self._name!r}, at step {step}, {fault}") from error

    def _valid_id(self, result: Any, step: int, vocab_size: int) -> int:
        try:
            token = operator.index(result)
        except TypeError:
            token = -1
        if not 0 <= token < vocab_size or isinstance(result, bool):
            raise SamplerError(
                f"sampler {self._name!r}, at step {step}, returned {reprlib.repr(result)}, which is no valid id: "
                f"ids are whole numbers from 0 to {vocab_size - 1}"
            )
        return token

    def _distribution(self, row: Row, history: History) -> NoReturn:
        raise NotImplementedError("a user's sampler gives a token only; strategies check `_has_distribution`")
