"""Run the checks on a sampler."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from bench.sampler_check.binomial import Limits, Tally
from bench.sampler_check.case import Case, draw, seeded
from bench.sampler_check.checks import Check
from bench.sampler_check.diagnosis import Observed, likely_causes, tie_convention
from bench.sampler_check.rules import Rules
from decoder import InputError
from decoder.sampling.custom import Factory, SamplerError, reason_for

# The family-wise error rate: how often a whole run may fail a correct sampler. It is split evenly among the rows.
FALSE_ALARMS = 1 / 2000
_SEEDS_PER_ROW = 1000  # no row makes more samplers than this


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


def alpha_per_row(checks: Sequence[Check]) -> float:
    return FALSE_ALARMS / sum(len(check.cases) for check in checks)


def prepared(
    checks: Sequence[Check], seed: int = 0, temperature_last: bool = False, min_p_first: bool = False
) -> list[Check]:
    """The checks with the expected order of filters, and a different seed for each row."""
    numbers = count(_SEEDS_PER_ROW, _SEEDS_PER_ROW)

    def configured(case: Case) -> Case:
        sampling = replace(case.sampling, seed=seed * 100_003 % 2**31, temperature_last=temperature_last)
        sampling = replace(sampling, min_p_first=min_p_first and sampling.min_p > 0 and sampling.top_p < 1)
        return replace(case, sampling=seeded(sampling, next(numbers)))

    return [replace(check, cases=tuple(map(configured, check.cases))) for check in checks]


def examine(
    sampler: str | Factory,
    checks: Iterable[Check],
    alpha: float,
    max_vocabulary: int | None = None,
    device: str = "cpu",
) -> Examination:
    """`alpha` is each row's false-alarm rate. A check stops at its first failing row, which is the smallest."""
    result = Examination()
    fitting: list[Observed] = []
    unfitting: list[tuple[Failure, Observed]] = []

    def passes(check: Check, case: Case) -> bool:
        try:
            ids = draw(sampler, case, device)
        except SamplerError as error:
            result.failures.append(Failure(check.name, case, str(error)))
            return False
        except InputError as refusal:
            result.not_checked[check.name] = reason_for(refusal)
            return False
        result.sizes.append(len(case.logits))
        result.draws += case.draws
        tallies = Limits(Rules(case), alpha).tallies(ids)
        if not any(tally.is_wrong for tally in tallies):
            fitting.extend([] if check.has_edge_ties else [(case, ids)])
        elif check.has_edge_ties and (convention := tie_convention(case, ids, alpha)):
            result.differences.setdefault(check.name, convention)
        else:
            unfitting.append((Failure(check.name, case, check.hint, tallies), (case, ids)))
            return False
        return True

    for check in checks:
        cases = [case for case in check.cases if len(case.logits) <= (max_vocabulary or len(case.logits))]
        if len(cases) < len(check.cases):
            name = "the longer rows of other checks" if cases else check.name
            result.not_checked[name] = f"--max-vocabulary is {max_vocabulary:,}"
        if cases and all(passes(check, case) for case in cases):
            result.passed.append(check.name)
    causes = likely_causes([observed for _, observed in unfitting], fitting, alpha)
    for (failure, _), cause in zip(unfitting, causes, strict=True):
        result.failures.append(replace(failure, cause=cause or failure.cause))
    return result
