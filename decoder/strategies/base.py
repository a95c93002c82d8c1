"""What the decoding loop needs of a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from decoder._errors import InputError
from decoder._state import Asking, State
from decoder.models.base import Model
from decoder.sampling.base import Sampler

# Emits at least one token, and leaves nothing in flight.
Round = Callable[[], Asking]


class Strategy(ABC):
    """One strategy can serve many generations, so what belongs to one of them is made in `_start`."""

    def _check(self, model: Model, sampler: Sampler) -> None:  # noqa: B027
        """Refuse, before any work, what can't be done exactly."""

    @abstractmethod
    def _start(self, state: State) -> Round: ...

    def _require_rollback(self, model: Model, role: str = "model") -> None:
        if reason := model._capabilities.no_rollback:
            raise InputError(f"{type(self).__name__} must roll back the {role}, but {reason}: use Plain()")
