"""Check the instrument on this machine's clock. Exits 1 if a check fails, and 3 if it is too noisy to say."""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.options import (
    InProcess,
    Quantising,
    Temperatures,
    WithSampler,
)
from bench.experiments.speculation.analyse import all_curves
from bench.experiments.speculation.selfcheck import spec
from bench.experiments.speculation.selfcheck.analyse import self_checks


@dataclass(frozen=True, kw_only=True)
class SelfcheckOptions(InProcess, Quantising, WithSampler, Temperatures):
    first = "model", "minutes", "threads", "preset", "name"


def selfcheck(options: SelfcheckOptions) -> int:
    options.one_model()
    statuses = [
        check.status for check in self_checks(all_curves(measuring.measure(options, spec.checks(options.one_cell()))))
    ]
    return 1 if "failed" in statuses else 0 if statuses == ["passed"] * 3 else 3
