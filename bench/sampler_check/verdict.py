"""Run the checks on a sampler."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from bench.sampler_check import ties
from bench.sampler_check.case import Case, draw, seeded
from bench.sampler_check.checks import Check
from bench.sampler_check.judge import Limits, Tally
from bench.sampler_check.rules import Rules
from bench.sampler_check.suspects import Observed, likely_causes
from decoder import InputError
from decoder.sampling.custom import Factory, SamplerError, reason_for

# The most that a whole run risks of failing a right sampler. It is shared out among the rows, and then their tests.
FALSE_ALARMS = 1 / 2000
_SEEDS_A_ROW = 1000  # more than any row makes samplers


@dataclass(frozen=True)
class Failure:
    check: str
    case: Case
    cause: str
    tallies: Sequence[Tally] = ()  # none where the sampler gave no ids to count


@dataclass
class Examination:
    passed: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)  # each check's reason
    differences: dict[str, str] = field(default_factory=dict)  # each check's convention for ties
    sizes: list[int] = field(default_factory=list)  # of each row that was drawn from
    draws: int = 0


def risk_a_row(checks: Sequence[Check]) -> float:
    return FALSE_ALARMS / sum(len(check.cases) for check in checks)


def prepared(
    checks: Sequence[Check], seed: int = 0, temperature_last: bool = False, min_p_first: bool = False
) -> list[Check]:
    """With a seed of its own for each row."""
    numbers = iter(range(_SEEDS_A_ROW, 2**63, _SEEDS_A_ROW))

    def settled(case: Case) -> Case:
        sampling = replace(case.sampling, seed=seed * 100_003 % 2**31, temperature_last=temperature_last)
        sampling = replace(sampling, min_p_first=min_p_first and sampling.min_p > 0 and sampling.top_p < 1)
        return replace(case, sampling=seeded(sampling, next(numbers)))

    return [replace(check, cases=tuple(map(settled, check.cases))) for check in checks]


class _Examination:
    def __init__(self, sampler: str | Factory, risk: float, max_vocabulary: int | None, device: str) -> None:
        self._sampler, self._risk, self._max_vocabulary, self._device = sampler, risk, max_vocabulary, device
        self._verdict = Examination()
        self._fitting: list[Observed] = []
        self._unfitting: list[tuple[Failure, Observed]] = []

    def _passes(self, check: Check, case: Case) -> bool:
        verdict = self._verdict
        try:
            ids = draw(self._sampler, case, self._device)
        except SamplerError as error:
            verdict.failures.append(Failure(check.name, case, str(error)))
            return False
        except InputError as refusal:
            verdict.not_checked[check.name] = reason_for(refusal)
            return False
        verdict.sizes.append(len(case.logits))
        verdict.draws += case.draws
        tallies = Limits(Rules(case), self._risk).tallies(ids)
        if not any(tally.is_wrong for tally in tallies):
            self._fitting += [] if check.has_edge_ties else [(case, ids)]
        elif check.has_edge_ties and (convention := ties.convention(case, ids, self._risk)):
            verdict.differences.setdefault(check.name, convention)
        else:
            self._unfitting.append((Failure(check.name, case, check.hint, tallies), (case, ids)))
            return False
        return True

    def add(self, check: Check) -> None:
        """Stops at the first row that fails, which is the smallest."""
        cases = [case for case in check.cases if len(case.logits) <= (self._max_vocabulary or len(case.logits))]
        if len(cases) < len(check.cases):
            name = "the longer rows of other checks" if cases else check.name
            self._verdict.not_checked[name] = f"--max-vocabulary is {self._max_vocabulary:,}"
        if cases and all(self._passes(check, case) for case in cases):
            self._verdict.passed.append(check.name)

    def concluded(self) -> Examination:
        causes = likely_causes([observed for _, observed in self._unfitting], self._fitting, self._risk)
        for (failure, _), cause in zip(self._unfitting, causes, strict=True):
            self._verdict.failures.append(replace(failure, cause=cause or failure.cause))
        return self._verdict


def examine(
    sampler: str | Factory, checks: Iterable[Check], risk: float, max_vocabulary: int | None = None, device: str = "cpu"
) -> Examination:
    """`risk` is each row's chance of a false alarm."""
    examination = _Examination(sampler, risk, max_vocabulary, device)
    for check in checks:
        examination.add(check)
    return examination.concluded()
