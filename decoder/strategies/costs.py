"""What steps of each width cost on this machine, learnt from the steps that generations take anyway."""

from collections import deque
from collections.abc import Sequence
from statistics import median_low
from weakref import WeakKeyDictionary

from decoder.models.base import Model

MAX_DRAFT = 16

_SAMPLES = 7
# A width that once looked slow would never be tried again, so what is known of it expires.
_EXPIRY_STEPS = 600
# Assumed for one more token until it is measured. On the low side, so that it gets measured.
_UNTRIED_GROWTH = 1.06
_JITTER = 0.2  # of a step. No token costs more than a whole one, so anything further is a stall


class StepCosts:
    """`relative[n]` is the cost of verifying n drafted tokens, in single steps of `seconds` each.

    Ratios are kept and not times, because the machine's speed and the context's depth move all widths together.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.relative = [_UNTRIED_GROWTH**extra for extra in range(MAX_DRAFT + 1)]
        self._singles: deque[float] = deque(maxlen=_SAMPLES)
        self._ratios = [deque[float](maxlen=_SAMPLES) for _ in self.relative]
        self._last_seen = [0] * len(self.relative)
        self._steps = 0

    @property
    def needs_single_step(self) -> bool:
        """Whether the unit itself is unknown or stale."""
        return len(self._singles) < 2 or self._steps - self._last_seen[0] > _EXPIRY_STEPS // 10

    def record(self, width: int, seconds: float) -> None:
        self._steps += 1
        extra = width - 1
        if extra == 0:
            if self.needs_single_step and len(self._singles) > 2:
                self._singles = deque([self.seconds, *list(self._singles)[-1:]], _SAMPLES)
            self._singles.append(seconds)
            self.seconds, self._last_seen[0] = median_low(self._singles), self._steps
        elif extra <= MAX_DRAFT and self.seconds:
            self._ratios[extra].append(seconds / self.seconds)
            self._last_seen[extra] = self._steps
        if extra or self._steps % 32 == 0:
            self._refresh()

    def _refresh(self) -> None:
        relative = [1.0]
        for ratios, last_seen in zip(self._ratios[1:], self._last_seen[1:], strict=True):
            if self._steps - last_seen > _EXPIRY_STEPS:
                ratios.clear()
            known = len(ratios) >= 2  # one alone may be a spike
            relative.append(max(1.0, median_low(list(ratios))) if known else relative[-1] * _UNTRIED_GROWTH)
        self.relative = relative


class BatchCosts(StepCosts):
    """`relative[n]` is the cost when each of `size` sequences drafts n tokens, in plain steps of the whole batch.

    So each sequence pays its share. Their drafts differ in length and a step shows only the sum, so a line is fitted.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size, self._last_drafted = size, 0
        self._wider = deque[tuple[float, float]](maxlen=2 * _SAMPLES)  # a sequence's mean draft, and what it added
        self._refresh()

    def record(self, width: int, seconds: float) -> None:
        if width == self._size:
            super().record(1, seconds)
        elif self.seconds:
            self._steps = self._last_drafted = self._steps + 1
            drafted = width / self._size - 1
            self._wider.append((drafted, min(seconds / self.seconds - 1, drafted + _JITTER)))
            self._refresh()

    def _refresh(self) -> None:
        if self._steps - self._last_drafted > _EXPIRY_STEPS:
            self._wider.clear()
        # A ratio of totals, since a step with one drafted token is mostly noise. The assumption weighs as a short step.
        untried = self._size / (1 / (_UNTRIED_GROWTH - 1) + self._size - 1)
        steps = [(_JITTER, _JITTER * untried), *self._wider]
        drafted, added = sum(length for length, _ in steps), sum(cost for _, cost in steps)
        self.relative = [1 + max(0.0, added / drafted) * extra for extra in range(MAX_DRAFT + 1)]


class _FixedCosts(StepCosts):
    @property
    def needs_single_step(self) -> bool:
        return False

    def record(self, width: int, seconds: float) -> None:
        pass


_COSTS: WeakKeyDictionary[Model, dict[tuple[int, int], StepCosts]] = WeakKeyDictionary()


def step_costs(model: Model, threads: int, batch_size: int = 1) -> StepCosts:
    """Kept with the model, so that each generation needn't learn them again."""
    known = _COSTS.setdefault(model, {})
    if (threads, batch_size) not in known:
        known[threads, batch_size] = StepCosts() if batch_size == 1 else BatchCosts(batch_size)
    return known[threads, batch_size]


def fix_costs(model: Model, relative: Sequence[float]) -> None:
    """So that what is drafted for `model` depends on no clock."""
    costs = _COSTS.setdefault(model, {})[model.threads, 1] = _FixedCosts()
    costs.relative = list(relative)


def best_length(
    acceptance_rates: Sequence[float], step_costs: Sequence[float], draft_cost: float = 0.0
) -> tuple[int, float]:
    """The draft length with the most tokens for its cost, and that speed-up over plain decoding.

    `acceptance_rates[i]` is the probability of token i being accepted once those before it are.
    """
    best, best_speedup, tokens, reached = 0, 1.0, 1.0, 1.0
    for length, rate in enumerate(acceptance_rates, 1):
        reached *= rate
        tokens += reached
        speedup = tokens / (step_costs[length] + length * draft_cost)
        if speedup > best_speedup:
            best, best_speedup = length, speedup
    return best, best_speedup


class Rate:
    """A running rate of success that starts at a prior and forgets, so that it can recover."""

    def __init__(self, prior: float, weight: float = 3.0, memory: float = 0.97) -> None:
        self.value, self._weight, self._memory = prior, weight, memory

    def add(self, outcome: float) -> None:
        self._weight = self._weight * self._memory + 1
        self.value += (outcome - self.value) / self._weight
