"""What every sampler offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from decoder._checks import logits_row, token_ids, whole_number
from decoder._errors import InputError
from decoder.sampling.settings import Sampling, has_penalties

if TYPE_CHECKING:
    from torch import Tensor

    from decoder._device import Device, Stopwatch

Row = NDArray[np.float32]


class History(NamedTuple):
    """The sequence so far. Presence and frequency penalties skip its first `prompt_length` tokens."""

    tokens: Sequence[int] = ()
    prompt_length: int = 0


def checked_history(tokens: Any, prompt_length: int, vocab_size: int) -> History:
    if isinstance(tokens, tuple) and not tokens and not prompt_length:
        return History()
    ids = token_ids("history", tokens, vocab_size)
    return History(ids, whole_number("prompt_length", prompt_length, 0, len(ids)))


def refuse_row(row: Row) -> NoReturn:
    for fault, where in (("NaN", np.isnan(row)), ("+inf", np.isposinf(row))):
        if where.any():
            raise InputError(f"logits has {fault} at id {where.argmax()}: each must be a finite float32 or -inf")
    raise InputError("logits are all -inf, so there is no valid token: at least one must be finite")


class Sampler(ABC):
    """Calling it is public. The underscored methods are for strategies, and take a writable float32 row."""

    _has_distribution = True

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._penalties = None
        if has_penalties(sampling):
            from decoder.sampling.penalties import Penalties  # here, so that `import decoder` needs no numba

            self._penalties = Penalties(sampling)

    def __call__(self, logits: Any, step: int, history: Any = (), *, prompt_length: int = 0) -> int:
        row = self._as_row(logits_row(logits))
        return self._draw(row, whole_number("step", step, 0), checked_history(history, prompt_length, len(row)))

    def _as_row(self, logits: NDArray[Any]) -> Row:
        with np.errstate(over="ignore"):  # refused later, by name
            return np.require(logits, np.float32, ("C", "A", "W"))

    def _penalised(self, row: Row, history: History) -> Row:
        return row if self._penalties is None else self._penalties.apply(row, *history)

    def _guess(self, row: Row, history: History) -> int:
        """The likeliest token. No filter or temperature changes which that is, but penalties do."""
        return int(self._penalised(row, history).argmax())

    def _guesses(self, row: Row, history: History, count: int) -> list[int]:
        """The `count` likeliest tokens, as `_guess` finds the first."""
        if count == 1:
            return [self._guess(row, history)]
        from decoder.sampling.likeliest import likeliest  # here, so that `import decoder` needs no numba

        return likeliest(self._penalised(row, history), count)

    def _spare(self) -> "Sampler | None":
        """One to warm up with: itself, unless that would move its state on."""
        return self

    def _runs_on(self, device: "Device | None") -> bool:
        """Whether it draws on this accelerator, so that the logits never come to the host."""
        return False

    @abstractmethod
    def _draw(self, row: Row, step: int, history: History) -> int: ...

    @abstractmethod
    def _distribution(self, row: Row, history: History) -> Row:
        """A new array of the probabilities that `_draw` follows, in id order."""


class TensorRow(NamedTuple):
    """What goes with one row of a batch of logits."""

    sampling: Sampling
    step: int
    history: History


class TensorSampler(Sampler):
    """It can also draw from a batch of rows as one tensor, on the device where they are."""

    _is_stateless = True  # so that it may draw from rows that turn out not to be needed

    @abstractmethod
    def _takes_tensors_from(self, device: "Device | None") -> bool:
        """None is the host."""

    def _runs_on(self, device: "Device | None") -> bool:
        return device is not None and self._takes_tensors_from(device)

    @abstractmethod
    def _batch_key(self, step: int) -> Hashable:
        """Sequences with equal keys share a call."""

    def _lent(self, logits: "Tensor") -> "Tensor":
        """What `_draw_tensor` is given. Making it is not the sampler's time."""
        return logits

    @abstractmethod
    def _draw_tensor(
        self, logits: "Tensor", rows: Sequence[TensorRow], device: "Device", stopwatch: "Stopwatch"
    ) -> list[int]:
        """An id for each row, fetched through `stopwatch`. It is negative where the row has no valid token."""
